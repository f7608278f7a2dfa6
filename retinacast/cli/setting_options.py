"""The flags that choose settings."""

from pathlib import Path
from typing import Annotated

import typer

Preset = Annotated[str | None, typer.Option(help="default, paper or small.", show_default="default")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]
