"""`retinacast export`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.console import say


def export(
    run: Annotated[Path, typer.Argument(help="A forecaster's run folder.")],
    out: Annotated[Path, typer.Option(help="A folder for a SavedModel, or a file that ends in .onnx.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a forecaster, with its calibration, for use without retinacast."""
    from retinacast.forecasting import export as exporting

    note = exporting.export(run, out, overwrite=overwrite)
    say(f"{out} gives the run's risks. {note} says which inputs it expects.")
