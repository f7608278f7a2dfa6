"""The flags that choose settings."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.errors import InputError

Preset = Annotated[
    str | None, typer.Option(help="default, paper, small or tumor-cifar.", show_default="default")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]


def whole_numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas between them, but got '{text}'.") from None
