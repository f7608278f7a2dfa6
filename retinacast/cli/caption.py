"""`retinacast caption`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.table_options import with_table_options
from retinacast.console import print_table, remark, say
from retinacast.data.tables.options import TableOptions

_ROWS_SHOWN = 5


def _for_one(placeholder: str, text: str) -> Any:
    return typer.Option(metavar=placeholder, help=text, rich_help_panel="For one photograph")


@with_table_options
def caption(
    run: Annotated[Path, typer.Argument(help="A run folder from `train --model captioner`.")],
    source: Annotated[
        Path, typer.Argument(help="A photograph, or a caption table. It needs no descriptions.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write. Without it, every caption is printed.")
    ] = None,
    beams: Annotated[int, typer.Option(help="Beams of the search.")] = 3,
    require_keywords: Annotated[
        bool,
        typer.Option("--require-keywords", help="Write every keyword as typed, the learnt ones too."),
    ] = False,
    keywords: Annotated[str | None, _for_one("TEXT", "Such as 'drusen, macula'.")] = None,
    age: Annotated[str | None, _for_one("YEARS", "Fills the blank for the patient's age.")] = None,
    sex: Annotated[str | None, _for_one("female|male", "Fills the blank for the patient's sex.")] = None,
    eye: Annotated[str | None, _for_one("OD|OS", "Fills the blank for the side.")] = None,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Draft a description from a photograph and its keywords."""
    from retinacast import captioning

    captions = captioning.caption(
        run,
        source,
        out,
        keywords=keywords,
        age=age,
        sex=sex,
        eye=eye,
        beams=beams,
        require_keywords=require_keywords,
        options=options,
        overwrite=overwrite,
    )
    if len(captions) == 1:
        (only,) = captions
        if only.text:
            say(only.text)
            remark(f"Confidence {only.confidence:.2f}.")
        for flag in only.flags:
            remark(f"Flag: {flag}")
    else:
        shown = captions if out is None else captions[:_ROWS_SHOWN]
        print_table(
            "Draft descriptions" if len(shown) == len(captions) else "The first draft descriptions",
            ("image", "caption", "confidence", "flags"),
            ((c.image, c.text, f"{c.confidence:.2f}" if c.text else "", "; ".join(c.flags)) for c in shown),
        )
    if out is not None:
        flagged = sum(bool(row.flags) for row in captions)
        drafted = sum(bool(row.text) for row in captions)
        say(f"\nWrote {out}. Rows: {len(captions)}; with a draft: {drafted}; with flags: {flagged}.")
