"""`retinacast demo`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite


def demo(
    out: Annotated[Path, typer.Option(help="The folder for all that it makes.")] = Path("runs/demo"),
    overwrite: Overwrite = False,
    seed: Annotated[int, typer.Option(help="Deals the forecaster's split and starts its weights.")] = 0,
) -> None:
    """Simulate a cohort, then train, score, forecast and describe. It takes a few minutes."""
    from retinacast.commands import demo as experiment

    experiment.demo(out, seed=seed, overwrite=overwrite)
