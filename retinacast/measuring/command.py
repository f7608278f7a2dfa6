"""From photographs to measurements.csv and the pages that show the outlines."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retinacast.console import remark
from retinacast.data.photograph_lists import absolute, as_sources, is_table, list_photographs
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.data.sources import Source, kind_of, path_of, read_visits, source_name, source_path
from retinacast.data.tables.dicom import is_dicom
from retinacast.data.tables.image_paths import relative_name
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import announce
from retinacast.data.tables.table import some
from retinacast.errors import InputError
from retinacast.files import write_csv, write_text
from retinacast.measuring.pages import eye_names, pages, sheet_names
from retinacast.measuring.photographs import matched_to_first, measure_photographs
from retinacast.measuring.results import SHIPPED_WEIGHTS, Measurement
from retinacast.outputs import Outputs
from retinacast.runs.provenance import is_simulated

TABLE = "measurements.csv"
_SIZES = [f"{part}_{size}" for part in ("disc", "cup") for size in ("x", "y", "height", "width")]
_COLUMNS = ("image", "vcdr", "vcdr_low", "vcdr_high", *_SIZES, "flags")
_VISIT_COLUMNS = ("patient_id", "eye", "date", "months")


def measure(
    photographs: Source | Sequence[Source],
    out: Path | str | None = None,
    *,
    one_eye: bool = False,
    weights: Path | str | None = None,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> list[Measurement]:
    """Measure the disc and cup of image files, folders of them, or the photographs of tables.

    With `out`, write measurements.csv, index.html and a page for each eye to that folder. Eyes are known
    from a visit table or from DICOM tags; `one_eye` says that all the photographs show one eye, in order.
    `weights` is an outliner fitted on your own outlines.
    """
    sources = as_sources(photographs)
    options, weights = options or TableOptions(), source_path(weights or SHIPPED_WEIGHTS)
    inputs = filter(None, [*map(path_of, sources), weights])
    if outputs := None if out is None else Outputs(source_path(out), "measure", inputs, overwrite):
        outputs.add(TABLE)
    reading = list_photographs(sources, options)
    announce(reading, outputs)
    listed = list(reading.records)
    eyes = [eye for source in sources for eye in _eyes(source, listed, options) if eye.photographs]
    if one_eye and eyes:
        raise InputError("--one-eye is for plain photographs. These have a table or tags that name the eyes.")
    visits = {visit.photograph: _visit_cells(eye, visit) for eye in eyes for visit in eye.visits}
    in_order = EyeHistory("", "", tuple(Visit(number, each) for number, each in enumerate(listed)))
    eyes = [in_order] if one_eye else eyes
    if outputs:
        outputs.add(*sheet_names(len(listed)), *eye_names(len(eyes)))
    measured = dict(zip(listed, measure_photographs(listed, weights, options.trust_photographs), strict=True))
    series = [[measured[each] for each in eye.photographs] for eye in eyes]
    for eye, own in zip(eyes, map_in_parallel(matched_to_first, series, "Matching vessels"), strict=True):
        measured.update(zip(eye.photographs, own, strict=True))
    if outputs is None:
        return [each.measurement for each in measured.values()]

    further = [name for name in _VISIT_COLUMNS if any(name in cells for cells in visits.values())]
    rows = [
        _cells(each.measurement, outputs.folder.resolve()) | visits.get(photograph, {})
        for photograph, each in measured.items()
    ]
    data = some(path.resolve().name if (path := path_of(each)) else source_name(each) for each in sources)
    data = os.fsencode(data).decode(errors="replace")
    with outputs.writing(last=TABLE) as staging:
        for name, page in pages(measured, eyes, data, is_simulated([in_order])):
            write_text(staging / name, page)
        write_csv(staging / TABLE, [*_COLUMNS, *further], rows)
    return [each.measurement for each in measured.values()]


def _eyes(source: Source, listed: Sequence[Photograph], options: TableOptions) -> list[EyeHistory]:
    """The eyes of a visit table or a DICOM folder, with their photographs as `listed` has them."""
    path = path_of(source)
    if path is None or is_table(source):
        eyes = read_visits(source, options).records if kind_of(source, options) == "visits" else ()
    elif path.is_dir() and any(
        each.path.is_relative_to(absolute(path)) and is_dicom(each.path) for each in listed
    ):
        try:
            eyes = read_visits(path, options).records
        except InputError as problem:
            remark(f"Note: there are no pages for single eyes, since the DICOM tags can't be used. {problem}")
            return []
    else:
        return []
    by_path, known = {each.path: each for each in listed}, set(listed)

    def as_listed(photograph: Photograph) -> Photograph | None:
        own = replace(photograph, path=absolute(photograph.path))
        return own if own in known else by_path.get(own.path)

    def one_for_each_photograph(visits: Sequence[Visit]) -> tuple[Visit, ...]:
        return tuple(replace(v, photograph=as_listed(each)) for v in visits for each in v.all_photographs)

    return [replace(eye, visits=one_for_each_photograph(eye.visits)) for eye in eyes]


def _visit_cells(eye: EyeHistory, visit: Visit) -> dict[str, object]:
    when = {"date": visit.date} if visit.date else {"months": round(visit.months, 2)}
    return {"patient_id": eye.patient_id, "eye": eye.eye, **when}


def _cells(found: Measurement, folder: Path) -> dict[str, object]:
    image = relative_name(found.image, folder)
    ratios = dict(zip(("vcdr_low", "vcdr_high"), found.interval or (), strict=False), vcdr=found.vcdr)
    ellipses = {"disc": found.disc, "cup": found.cup}.items()
    sizes = {
        f"{part}_{size}": round(n, 1) for part, own in ellipses if own for size, n in own._asdict().items()
    }
    return {"image": image, **ratios, **sizes, "flags": "; ".join(found.flags)}
