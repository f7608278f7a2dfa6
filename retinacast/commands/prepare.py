"""Polar images, disc positions and a contact sheet for a person to check."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from PIL import Image

from retinacast.commands.contact_sheet import declare_contact_sheet, write_contact_sheet
from retinacast.data.photograph_lists import POLAR_SUFFIX, list_photographs, relative_name
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Prepared, prepare_photographs
from retinacast.data.sources import Source, path_of, source_path
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.skipped import announce
from retinacast.errors import InputError
from retinacast.files import write_csv
from retinacast.outputs import Outputs

_SIZE = 224
_COLUMNS = ("image", "disc_x", "disc_y", "disc_source", "polar", "flags", "image_kind", "disc_diameter_px")
_MAX_STEM_BYTES = 200


@dataclass(frozen=True)
class PolarImage:
    """A photograph, the file of its polar image, and the disc in the upright original's pixels.

    `disc_source` is "found", or "table" where the table gave the position. `image_kind` is "whole" or
    "crop", as found or stated. `disc_diameter_px` is the table's, since the disc is not measured here.
    """

    image: Path
    disc_x: float
    disc_y: float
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
    is_several = isinstance(photographs, Sequence | Iterator) and not isinstance(photographs, str)
    sources: list[Source] = (
        list(cast(Sequence[Source], photographs)) if is_several else [cast(Source, photographs)]
    )
    out = source_path(out)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder to write to.")
    outputs = Outputs(out, "prepare", filter(None, map(path_of, sources)), overwrite)
    outputs.add("discs.csv")
    reading = list_photographs(sources, options or TableOptions())
    announce(reading, outputs)
    names = list(_polar_names([photograph.path for photograph in reading.records]))
    outputs.add(*names)
    declare_contact_sheet(outputs, len(names))
    prepared = prepare_photographs(reading.records, "polar", _SIZE)

    with outputs.writing(last="discs.csv") as staging:

        def write(pair: tuple[Prepared, str]) -> PolarImage:
            view, name = pair
            Image.fromarray(view.pixels()).save(staging / name, compress_level=1)
            photograph, x, y = view.photograph, round(view.window.x, 2), round(view.window.y, 2)
            source = "table" if photograph.disc else "found"
            return PolarImage(
                photograph.path, x, y, source, out / name, view.flags, view.kind, photograph.disc_diameter_px
            )

        results = map_in_parallel(write, list(zip(prepared, names, strict=True)), "Writing polar images")
        write_contact_sheet(staging, prepared)
        write_csv(staging / "discs.csv", _COLUMNS, (_row(result, out.resolve()) for result in results))
    return results


def _polar_names(paths: Sequence[Path]) -> Iterator[str]:
    """A file name for each. Stems that a file system could take for the same get -2, -3 and so on."""

    def folded(stem: str) -> str:
        return unicodedata.normalize("NFC", stem).casefold()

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
