"""Pages that show each photograph, with the disc marked, beside its polar image."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.photographs.reading import read_photograph
from retinacast.files import write_text
from retinacast.outputs import Outputs
from retinacast.reporting.pages import embed_image, render

PHOTOGRAPHS_ON_A_PAGE = 240
_THUMBNAIL_SIDE = 224
_FIRST_PAGE = "contact-sheet.html"


def declare_contact_sheet(outputs: Outputs, photographs: int) -> None:
    outputs.add(*_page_names(photographs))


def _page_names(photographs: int) -> list[str]:
    pages = math.ceil(photographs / PHOTOGRAPHS_ON_A_PAGE)
    return [_FIRST_PAGE, *(f"contact-sheet-{number}.html" for number in range(2, pages + 1))]


def write_contact_sheet(folder: Path, prepared: Sequence[Prepared]) -> None:
    """Write contact-sheet.html, and further pages if need be. Flagged photographs come first."""
    ordered = sorted(prepared, key=lambda view: not view.flags)
    starts = range(0, len(ordered), PHOTOGRAPHS_ON_A_PAGE)
    names = _page_names(len(ordered))
    summary = {
        "total": len(ordered),
        "flagged": sum(bool(view.flags) for view in ordered),
        "given": sum(view.photograph.disc is not None for view in ordered),
    }
    for name, start in zip(names, starts, strict=True):
        tiles = map_in_parallel(_tile, ordered[start : start + PHOTOGRAPHS_ON_A_PAGE], f"Drawing {name}")
        write_text(
            folder / name, render("contact_sheet.html", tiles=tiles, pages=names, page=name, **summary)
        )


def _tile(view: Prepared) -> dict[str, object]:
    path = view.photograph.path
    return {
        "name": os.fsencode(f"{path.parent.name}/{path.name}").decode(errors="replace"),
        "view": view,
        "photograph": embed_image(read_photograph(path, _THUMBNAIL_SIDE)),
        "polar": embed_image(view.pixels(), 160),
    }
