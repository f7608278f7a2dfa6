"""`retinacast prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.console import print_table, say
from retinacast.data.tables.options import TableOptions

_FLAGS_SHOWN = 10


@with_table_options
def prepare(
    photographs: Annotated[
        list[Path],
        typer.Argument(
            metavar="PHOTO_OR_FOLDER...",
            help="Photographs, folders of them, or tables, whose columns on the disc are then used.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    options: TableOptions,
    overwrite: Overwrite = False,
) -> None:
    """Write polar images, disc positions and a contact sheet to check them on."""
    from retinacast.commands import prepare as preparing
    from retinacast.data.tables.table import counted

    results = preparing.prepare(photographs, out, options=options, overwrite=overwrite)
    flagged = [(result.image.name, "; ".join(result.flags)) for result in results if result.flags]
    if flagged:
        title = "Flagged" if len(flagged) <= _FLAGS_SHOWN else f"The first {_FLAGS_SHOWN} flagged"
        print_table(title, ("photograph", "why"), flagged[:_FLAGS_SHOWN])
        say()
    say(f"Wrote {counted(len(results), 'polar image')} ({len(flagged):,} flagged) and discs.csv to {out}.")
    say(f"Check them in {out / 'contact-sheet.html'}.")
