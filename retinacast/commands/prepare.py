"""Polar images, disc positions and a contact sheet for a person to check."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from retinacast.data.photograph_lists import POLAR_SUFFIX, as_sources, list_photographs, short_name
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import NO_CLEAR_DISC, STEREO_PAIR, Prepared, prepare_photographs
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.sources import Source, path_of, source_path
from retinacast.data.tables.image_paths import folded, relative_name
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import announce
from retinacast.files import write_csv, write_text
from retinacast.outputs import Outputs
from retinacast.reporting.pages import embed_image, render

_SIZE = 224
_MAX_STEM_BYTES = 200
PHOTOGRAPHS_ON_A_PAGE = 240
_THUMBNAIL_SIDE = 224
_FIRST_PAGE = "contact-sheet.html"


@dataclass(frozen=True)
class PolarImage:
    """A photograph, the file of its polar image, and the disc in the upright original's pixels.

    `disc_source` is "found", or "table" where the table gave the position. `image_kind` is "whole" or
    "crop", as found or stated. `disc_diameter_px` is the table's, since the disc is not measured here.
    A position or kind that is only a guess is left blank, since a table that states it is believed.
    """

    image: Path
    disc_x: float | None
    disc_y: float | None
    disc_source: str
    polar: Path
    flags: tuple[str, ...]
    image_kind: str = ""
    disc_diameter_px: float | None = None


def prepare(
    photographs: Source | Sequence[Source],
    out: Path | str,
    *,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> list[PolarImage]:
    """Write `<stem>.polar.png` for each photograph, discs.csv and contact-sheet.html to the folder `out`.

    `photographs` are image files, folders of them, tables or DataFrames. What a table says of a disc is used.
    A file in `out` that `prepare` did not write is replaced only with `overwrite`.
    """
    sources = as_sources(photographs)
    out = source_path(out)
    outputs = Outputs(out, "prepare", filter(None, map(path_of, sources)), overwrite)
    outputs.add("discs.csv")
    reading = list_photographs(sources, options or TableOptions())
    announce(reading, outputs)
    names = list(_polar_names([photograph.path for photograph in reading.records]))
    outputs.add(*names, *_page_names(len(names)))
    prepared = prepare_photographs(reading.records, "polar", _SIZE)

    with outputs.writing(last="discs.csv") as staging:

        def write(pair: tuple[Prepared, str]) -> PolarImage:
            view, name = pair
            Image.fromarray(view.pixels()).save(staging / name, compress_level=1)
            return _polar_image(view, out / name)

        results = map_in_parallel(write, list(zip(prepared, names, strict=True)), "Writing polar images")
        _write_contact_sheet(staging, prepared)
        rows = [_row(result, out.resolve()) for result in results]
        write_csv(staging / "discs.csv", list(rows[0]), rows)
    return results


def _polar_image(view: Prepared, polar: Path) -> PolarImage:
    photograph, doubts = view.photograph, set(view.flags) - {STEREO_PAIR}
    # A wrong kind gives a wrong position too.
    source = "table" if photograph.disc else "" if doubts else "found"
    kind = photograph.kind or ("" if doubts - {NO_CLEAR_DISC} else view.kind)
    x, y = (round(view.window.x, 2), round(view.window.y, 2)) if source else (None, None)
    return PolarImage(photograph.path, x, y, source, polar, view.flags, kind, photograph.disc_diameter_px)


def _polar_names(paths: Sequence[Path]) -> Iterator[str]:
    """A file name for each. Stems that a file system could take for the same get -2, -3 and so on."""
    stems = [os.fsencode(path.stem)[:_MAX_STEM_BYTES].decode(errors="ignore") for path in paths]
    taken, copies = set(map(folded, stems)), dict[str, int]()
    for stem in stems:
        key, name = folded(stem), stem
        if key in copies:
            while folded(name) in taken:
                copies[key] += 1
                name = f"{stem}-{copies[key]}"
            taken.add(folded(name))
        copies.setdefault(key, 1)
        yield name + POLAR_SUFFIX


def _row(result: PolarImage, folder: Path) -> dict[str, object]:
    name = relative_name(result.image, folder)
    return {**vars(result), "image": name, "polar": result.polar.name, "flags": "; ".join(result.flags)}


def _page_names(photographs: int) -> list[str]:
    pages = math.ceil(photographs / PHOTOGRAPHS_ON_A_PAGE)
    return [_FIRST_PAGE, *(f"contact-sheet-{number}.html" for number in range(2, pages + 1))]


def _write_contact_sheet(folder: Path, prepared: Sequence[Prepared]) -> None:
    """Write contact-sheet.html, and further pages if need be. Flagged photographs come first."""
    views, names = sorted(prepared, key=lambda view: not view.flags), _page_names(len(prepared))
    for name, start in zip(names, range(0, len(views), PHOTOGRAPHS_ON_A_PAGE), strict=True):
        tiles = map_in_parallel(_tile, views[start : start + PHOTOGRAPHS_ON_A_PAGE], f"Drawing {name}")
        write_text(
            folder / name, render("contact_sheet.html", views=views, tiles=tiles, pages=names, page=name)
        )


def _tile(view: Prepared) -> tuple[Prepared, str, str, str]:
    """A view with its name, and the addresses of its photograph and its polar image."""
    path = view.photograph.path
    thumbnail = embed_image(read_photograph(path, _THUMBNAIL_SIDE))
    return view, short_name(path), thumbnail, embed_image(view.pixels(), 160)
