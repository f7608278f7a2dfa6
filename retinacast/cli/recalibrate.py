"""`retinacast recalibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.evaluate import NewPatients
from retinacast.cli.forecast import AcceptColumns
from retinacast.cli.table_options import with_table_options
from retinacast.console import say
from retinacast.data.tables.options import TableOptions


@with_table_options
def recalibrate(
    run: Annotated[Path, typer.Argument(help="A forecaster's run folder. It is left as it is.")],
    table: Annotated[Path, typer.Argument(help="A labelled visit table from the clinic that will use it.")],
    *,
    out: Annotated[Path, typer.Option(help="The new run folder.")],
    test_share: Annotated[
        float, typer.Option(help="The patients kept back to score before and after.")
    ] = 0.5,
    new_patients: NewPatients = False,
    accept_columns: AcceptColumns = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    options: TableOptions,
) -> None:
    """Fit a run's calibration and thresholds to another clinic, and save that as a new run."""
    from retinacast.commands import recalibrate as recalibration

    new = recalibration.recalibrate(
        run,
        table,
        out,
        test_share=test_share,
        new_patients=new_patients,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )
    say(f"\nThe run is in {new.folder}.")
