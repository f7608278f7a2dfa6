"""The `retinacast` program."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from retinacast.cli import inputs, runs
from retinacast.cli.options import with_shared_flags
from retinacast.console import exit_on_mistake, say
from retinacast.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _command in (
    *(inputs.measure, runs.demo, inputs.check, inputs.prepare),
    *(runs.train, runs.forecast, runs.caption, runs.evaluate, runs.recalibrate),
    *(runs.summary, runs.sweep, runs.reproduce, runs.runs, runs.pack, runs.export, inputs.tumor_cifar),
):
    app.command()(with_shared_flags(_command))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"retinacast {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure, forecast and describe from retinal photographs. Research software, not a medical device."""


def main() -> None:
    gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects, which are all kept.
    if sys.argv[1:2] == ["caption"]:  # It makes next to no garbage, and each search for some takes a second.
        gc.disable()
    atexit.register(gc.freeze)  # Python would search TensorFlow's objects again as it ends.
    with exit_on_mistake():
        app(prog_name="retinacast")
