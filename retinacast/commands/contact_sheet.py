"""Pages that show each photograph, with the disc marked, beside its polar image."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.photographs.reading import read_photograph
from retinacast.files import write_text
from retinacast.reporting.pages import embed_image, render

PHOTOGRAPHS_ON_A_PAGE = 240
_THUMBNAIL_SIDE = 224
_PAGE_NAME = re.compile(r"contact-sheet-\d+\.html")


def write_contact_sheet(folder: Path, prepared: Sequence[Prepared]) -> None:
    """Write contact-sheet.html, and further pages if need be. Flagged photographs come first."""
    ordered = sorted(prepared, key=lambda view: not view.flags)
    starts = range(0, len(ordered), PHOTOGRAPHS_ON_A_PAGE)
    names = ["contact-sheet.html", *(f"contact-sheet-{number + 1}.html" for number in range(1, len(starts)))]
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
    for path in folder.glob("contact-sheet-*.html"):
        if _PAGE_NAME.fullmatch(path.name) and path.name not in names:
            path.unlink()


def _tile(view: Prepared) -> dict[str, object]:
    path = view.photograph.path
    return {
        "name": os.fsencode(f"{path.parent.name}/{path.name}").decode(errors="replace"),
        "view": view,
        "photograph": embed_image(read_photograph(path, _THUMBNAIL_SIDE)),
        "polar": embed_image(view.pixels(), 160),
    }
