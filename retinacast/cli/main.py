"""The `retinacast` program."""

import importlib.util
import sys

import typer

from retinacast.console import remark
from retinacast.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Forecast glaucoma and describe retinal photographs. Research software, not a medical device."""


for _name in ("demo", "check", "prepare", "train", "forecast", "caption", "evaluate", "summary"):
    if importlib.util.find_spec(f"retinacast.cli.{_name}"):
        app.command()(getattr(importlib.import_module(f"retinacast.cli.{_name}"), _name))


def main() -> None:
    try:
        app(prog_name="retinacast")
    except InputError as error:
        remark(f"Error: {error}")
        sys.exit(2)
