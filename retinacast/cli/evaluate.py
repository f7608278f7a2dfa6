"""`retinacast evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.forecast import AcceptColumns
from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.data.tables.options import TableOptions

NewPatients = Annotated[
    bool,
    typer.Option("--new-patients", help="An id that the run was trained on is another person in this table."),
]


@with_table_options
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder from `train`.")],
    table: Annotated[
        Path | None, typer.Argument(help="Another table to score. Without it, the run's own test split.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder for metrics.json, predictions.csv and report.html.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give results by this column, such as camera. Repeatable."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=2, help="For a forecaster: cross-validate its settings by patient, training anew."),
    ] = None,
    months: Annotated[
        str | None,
        typer.Option(
            metavar="24,60",
            help="For glim-survival and c-glim: the horizons to score.",
            show_default="12,24,60",
        ),
    ] = None,
    beams: Annotated[int, typer.Option(min=1, help="For a captioner: the width of the beam search.")] = 3,
    measure: Annotated[
        bool,
        typer.Option("--measure", help="For a forecaster: add the measured cup-to-disc ratio as a control."),
    ] = False,
    new_patients: NewPatients = False,
    accept_columns: AcceptColumns = None,
    overwrite: Overwrite = False,
    options: TableOptions,
) -> None:
    """Score a run beside simple controls, with 95% intervals, and write a report."""
    from retinacast.commands import evaluate as evaluation
    from retinacast.data.objectives import parse_months

    evaluation.evaluate(
        run,
        table,
        out=out,
        by=by or (),
        folds=folds,
        months=parse_months(months),
        beams=beams,
        measure=measure,
        new_patients=new_patients,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )
