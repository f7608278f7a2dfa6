"""`retinacast measure`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.console import print_table, say
from retinacast.data.tables.options import TableOptions

_ROWS_SHOWN = 12


@with_table_options
def measure(
    photographs: Annotated[
        list[Path],
        typer.Argument(
            metavar="PHOTO_FOLDER_OR_TABLE...",
            help="Photographs, folders of them, or tables. A visit table or DICOM gives a page for each eye.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    options: TableOptions,
    one_eye: Annotated[
        bool, typer.Option("--one-eye", help="The photographs show one eye, earliest first: compare them.")
    ] = False,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An outliner.keras fitted on your own outlines.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Outline the optic disc and cup, and give their vertical ratio. It needs no training."""
    from retinacast.data.photograph_lists import short_name
    from retinacast.data.tables.table import counted
    from retinacast.measuring import command

    results = command.measure(
        photographs, out, one_eye=one_eye, weights=weights, options=options, overwrite=overwrite
    )
    rows = [
        (
            short_name(each.image),
            "" if each.vcdr is None else f"{each.vcdr:.2f}",
            "{:.2f}-{:.2f}".format(*each.interval) if each.interval else "",
            "; ".join(each.flags),
        )
        for each in results[:_ROWS_SHOWN]
    ]
    title = "Vertical cup-to-disc ratios" + (f", the first {len(rows)}" if len(results) > len(rows) else "")
    print_table(title, ("photograph", "ratio", "90% of readers", "flags"), rows)
    blank = sum(each.vcdr is None for each in results)
    counts = f"{counted(len(results), 'photograph')}, {blank:,} without a ratio"
    say(f"\nWrote {out / command.TABLE}: {counts}.")
    say(f"Check the outlines in {out / 'index.html'}. The ratio is no diagnosis.")
