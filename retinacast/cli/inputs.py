"""The commands that measure, check, prepare or make data, and need no run."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

import retinacast
from retinacast.cli.options import Overwrite, whole_numbers
from retinacast.console import print_table, say
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted, quoted

# A set that is not retinal, such as MedPix, has thousands.
_FLAGGED_SHOWN = 50
_LABEL_NAMES = {1: "positive (glaucoma)", 0: "negative (no glaucoma)", None: "ungraded"}


def check(
    table: Annotated[
        Path,
        typer.Argument(
            help="A CSV or TSV table, a workbook, a folder of DICOM files, or a published data set."
        ),
    ],
    options: TableOptions,
    out: Annotated[Path | None, typer.Option(metavar="CLEAN.csv", help="Write the clean table here.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show what was understood of a table, and every problem with it."""
    result = retinacast.check(table, out, options=options, overwrite=overwrite)
    reading = result.reading
    print_table(
        f"Columns of {table}, a table of {result.kind}",
        ("column", "read as"),
        [(quoted(header), name) for name, header in reading.columns.items()]
        + [(quoted(name), f"({use})") for name, use in reading.further_columns.items()],
    )
    if reading.label_words:
        print_table(
            "Labels",
            ("cell", "read as", "rows"),
            [
                (quoted(word.text) if word.text else "(blank)", _LABEL_NAMES[word.label], f"{word.rows:,}")
                for word in reading.label_words
            ],
        )
    print_table(
        "In the rows that have no problem" if result.problems else "Understood",
        ("what", "value"),
        [_summary_row(name, value) for name, value in result.summary.items()],
    )
    if reading.flagged:
        flags = [(path, "; ".join(reasons)) for path, reasons in reading.flagged.items()]
        part = f" (the first {_FLAGGED_SHOWN} of {len(flags):,})" if len(flags) > _FLAGGED_SHOWN else ""
        print_table(f"Flagged photographs{part}", ("photograph", "why"), flags[:_FLAGGED_SHOWN])
    say()
    reading.require_no_problems(str(table))
    say("No problems in the rows that were kept." if reading.skipped else "No problems.")
    if result.training_obstacle:
        command = "forecast" if result.kind == "visits" else "caption"
        say(f"`{command}` can use this table, but `train` can't. {result.training_obstacle}")
    if out:
        say(f"Wrote {out}.")


def _summary_row(name: str, value: float | str) -> tuple[str, str]:
    words = re.sub(r"_(months|words)$", r" (\1)", name).replace("_", " ")
    if isinstance(value, str):
        return words, value
    return words, f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"


_FLAGS_SHOWN = 10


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
    results = retinacast.prepare(photographs, out, options=options, overwrite=overwrite)
    flagged = [(result.image.name, "; ".join(result.flags)) for result in results if result.flags]
    if flagged:
        title = "Flagged" if len(flagged) <= _FLAGS_SHOWN else f"The first {_FLAGS_SHOWN} flagged"
        print_table(title, ("photograph", "why"), flagged[:_FLAGS_SHOWN])
        say()
    say(f"Wrote {counted(len(results), 'polar image')} ({len(flagged):,} flagged) and discs.csv to {out}.")
    say(f"Check them in {out / 'contact-sheet.html'}.")


def tumor_cifar(
    out: Annotated[Path, typer.Option(help="The folder for the set.")],
    cifar: Annotated[
        Path | None,
        typer.Option(help="A folder or zip of CIFAR-10's images.", show_default="Keras's download"),
    ] = None,
    samples: Annotated[
        str, typer.Option(help="Training, validation and test samples.")
    ] = "40000,10000,10000",
    version: Annotated[int, typer.Option(help="1: the same times for both classes. 2: the same sizes.")] = 1,
    jpeg_quality: Annotated[int, typer.Option(help="75 is the authors'. 0 compresses nothing.")] = 75,
    seed: int = 0,
    overwrite: Overwrite = False,
) -> None:
    """Grow simulated nodules on CIFAR-10's images, as the data set of GLIM-Net's Table III."""
    from retinacast.data.tumor_cifar import description, tumor_cifar

    counts = whole_numbers("--samples", samples)
    tumor_cifar(
        out, cifar, samples=counts, version=version, jpeg_quality=jpeg_quality, seed=seed, overwrite=overwrite
    )
    say(f"{out} has {description(out)}. Its nodules are simulated.")
    say(f"To train on it: {shlex.join(['retinacast', 'train', str(out), '--preset', 'tumor-cifar'])}")


_RATIOS_SHOWN = 12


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
        for each in results[:_RATIOS_SHOWN]
    ]
    title = "Vertical cup-to-disc ratios" + (f", the first {len(rows)}" if len(results) > len(rows) else "")
    print_table(title, ("photograph", "ratio", "90% of readers", "flags"), rows)
    blank = sum(each.vcdr is None for each in results)
    counts = f"{counted(len(results), 'photograph')}, {blank:,} without a ratio"
    say(f"\nWrote {out / command.TABLE}: {counts}.")
    say(f"Check the outlines in {out / 'index.html'}. The ratio is no diagnosis.")
