"""`retinacast forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.console import say
from retinacast.data.tables.options import TableOptions

_ROWS_SHOWN = 10

AcceptColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--accept-column",
        metavar="NAME",
        help="A covariate whose values are right, though unlike those in training. Repeatable.",
    ),
]


@with_table_options
def forecast(
    run: Annotated[Path, typer.Argument(help="A run folder from `train`.")],
    table: Annotated[Path, typer.Argument(help="A visit table. Labels may be blank or absent.")],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write. Without it, every row is printed.")
    ] = None,
    months: Annotated[
        str | None,
        typer.Option(
            metavar="12,24",
            help="For glim-survival and c-glim: months after the latest visit.",
            show_default="12,24,60; for c-glim, 12",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="A folder for a page on each eye, with an index.")
    ] = None,
    measure: Annotated[
        bool, typer.Option(help="Show each eye's measured discs and cups on its page.")
    ] = True,
    accept_columns: AcceptColumns = None,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Give each eye a risk, from all its visits."""
    from retinacast.data.objectives import parse_months
    from retinacast.forecasting import forecasts

    rows = forecasts.forecast(
        run,
        table,
        out,
        months=parse_months(months),
        report=report,
        measure=measure,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )
    forecasts.print_forecasts(rows, None if out is None else _ROWS_SHOWN)
    if out is not None:
        blank = sum(row.risk is None for row in rows)
        say(f"\nWrote {len(rows) - blank:,} risks to {out}, and {blank:,} rows that say why there is none.")
    if report is not None:
        say(f"Pages for each eye: {report / 'index.html'}")
