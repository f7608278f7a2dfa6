"""Polar images, disc positions and a contact sheet for a person to check."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from retinacast.commands.contact_sheet import write_contact_sheet
from retinacast.data.photograph_lists import POLAR_SUFFIX, list_photographs
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Prepared, prepare_photographs
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.files import refuse_to_replace, replacing, write_csv

_SIZE = 224
_COLUMNS = ("image", "disc_x", "disc_y", "disc_source", "polar", "flags")
_MAX_STEM_BYTES = 200


@dataclass(frozen=True)
class PolarImage:
    """A photograph, the file of its polar image, and the disc in the upright original's pixels.

    `disc_source` is "found", or "table" where the table gave the position.
    """

    image: Path
    disc_x: float
    disc_y: float
    disc_source: str
    polar: Path
    flags: tuple[str, ...]


def prepare(
    photographs: Path | str | Sequence[Path | str], out: Path | str, *, options: TableOptions | None = None
) -> list[PolarImage]:
    """Write `<stem>.polar.png` for each photograph, discs.csv and contact-sheet.html to the folder `out`.

    `photographs` are image files, folders of them, or tables, whose `disc_x` and `disc_y` are then used.
    """
    named = [photographs] if isinstance(photographs, Path | str) else photographs
    sources = [Path(os.path.expanduser(source)) for source in named]  # noqa: PTH111 (Path's raises for "~$a".)
    out = Path(out)
    _check_destination(out, sources)
    reading = list_photographs(sources, options or TableOptions())
    reading.announce(out / "skipped.csv")
    prepared = prepare_photographs(reading.records, "polar", _SIZE)

    def write(pair: tuple[Prepared, str]) -> PolarImage:
        view, name = pair
        with replacing(out / name, durable=False) as temporary:
            Image.fromarray(view.pixels()).save(temporary, compress_level=1)
        source = "table" if view.photograph.disc else "found"
        x, y = round(view.window.x, 2), round(view.window.y, 2)
        return PolarImage(view.photograph.path, x, y, source, out / name, view.flags)

    names = _polar_names([photograph.path for photograph in reading.records])
    results = map_in_parallel(write, list(zip(prepared, names, strict=True)), "Writing polar images")
    write_contact_sheet(out, prepared)
    write_csv(out / "discs.csv", _COLUMNS, (_row(result, out.resolve()) for result in results))
    return results


def _check_destination(out: Path, sources: Sequence[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder to write to.")
    table = out / "discs.csv"
    for source in sources:
        refuse_to_replace(table, source)
        refuse_to_replace(out / "skipped.csv", source)
    if table.is_file():
        with table.open("rb") as file:
            if file.readline(200).strip() != ",".join(_COLUMNS).encode():
                raise InputError(f"{table} was not written by `prepare`. Name another folder to write to.")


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
    """Image paths are relative to the table, so that it can be corrected and read back."""
    try:
        image = Path(os.path.relpath(result.image, folder))
    except ValueError:  # On Windows, another drive.
        image = result.image
    name = os.fsencode(image.as_posix()).decode(errors="replace")
    return {**vars(result), "image": name, "polar": result.polar.name, "flags": "; ".join(result.flags)}
