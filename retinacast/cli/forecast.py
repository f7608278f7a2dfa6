"""`retinacast forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.console import say
from retinacast.data.tables.options import TableOptions

_ROWS_SHOWN = 10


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
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Give each eye a risk, from all its visits."""
    from retinacast.forecasting import forecasts
    from retinacast.forecasting.months import parse_months

    rows = forecasts.forecast(
        run,
        table,
        out,
        months=parse_months(months),
        report=report,
        measure=measure,
        options=options,
        overwrite=overwrite,
    )
    ranked = sorted(rows, key=lambda row: -(row.risk or 0))
    if out is None:
        forecasts.print_forecasts("Forecasts, highest risk first", ranked)
    else:
        forecasts.print_forecasts("Highest risks", ranked[:_ROWS_SHOWN])
        flagged = sum(bool(row.flags) for row in rows)
        say(f"\nWrote {len(rows)} forecasts to {out}, {flagged} of them with flags.")
    if report is not None:
        say(f"Pages for each eye: {report / 'index.html'}")
