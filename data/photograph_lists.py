"""The photographs that a user names: files, folders of them, and the image column of tables."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from natsort import natsorted, ns

from retinacast.data.photographs.inspection import inspect_photographs
from retinacast.data.photographs.reading import is_picture
from retinacast.data.records import Photograph
from retinacast.data.sources import (
    Source,
    kind_of,
    path_of,
    read_captions,
    read_visits,
    source_name,
    source_path,
)
from retinacast.data.tables.dicom import choose_photographs, is_dicom
from retinacast.data.tables.image_paths import files_under
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading, SkippedRow
from retinacast.data.tables.table import counted, some
from retinacast.errors import InputError

POLAR_SUFFIX = ".polar.png"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".json")


def as_sources(named: Source | Sequence[Source]) -> list[Source]:
    """One source, or several, as a list."""
    is_several = isinstance(named, Sequence | Iterator) and not isinstance(named, str)
    return list(cast(Sequence[Source], named)) if is_several else [cast(Source, named)]


def list_photographs(sources: Sequence[Source], options: TableOptions) -> Reading[Photograph]:
    """Each readable photograph once, in the order named. One `InputError` lists a source's problems."""
    if not sources:
        raise InputError("Name at least one photograph, folder or table.")
    readings = [(_from_table if is_table(each) else _from_files)(each, options) for each in sources]
    photographs = {replace(each, path=absolute(each.path)): None for own in readings for each in own.records}
    problems = [problem for reading in readings for problem in reading.problems]
    skipped = [row for reading in readings for row in reading.skipped]
    if not photographs:
        problems += [row.reason for row in skipped]
    name = some(map(source_name, sources))
    notes = [note for reading in readings for note in reading.notes]
    if not photographs and not problems:
        raise InputError(" ".join([f"There are no photographs in {name}.", *notes]))
    return Reading(
        tuple(photographs),
        tuple(skipped),
        tuple(notes),
        tuple(problems),
        skippable=bool(photographs),
        columns={"image": "image"},
    ).require_no_problems(name)


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (keeps links)


def is_table(source: Source) -> bool:
    """Whether a source is a DataFrame or a table's file, and not a photograph or a folder."""
    path = path_of(source)
    return path is None or (path.suffix.lower() in _TABLE_SUFFIXES and not path.is_dir())


def short_name(path: Path) -> str:
    """A file's name under its folder's, as text that can be written even if the name is not UTF-8."""
    return os.fsencode(Path(path.parent.name, path.name).as_posix()).decode(errors="replace")


def _from_table(table: Source, options: TableOptions) -> Reading[Photograph]:
    if kind_of(table, options) == "captions":
        examples = read_captions(table, options, need_descriptions=False)
        return Reading(tuple(each.photograph for each in examples.records), examples.skipped, examples.notes)
    # Each photograph is taken alone here, so neither a repeated one nor its split matters.
    options = replace(options, columns={**options.columns, "split": ""}, trust_photographs=True)
    eyes = read_visits(table, options)
    photographs = (each for eye in eyes.records for visit in eye.visits for each in visit.all_photographs)
    return Reading(tuple(photographs), eyes.skipped, eyes.notes)


def _from_files(named: Source, options: TableOptions) -> Reading[Photograph]:
    source = source_path(source_name(named))
    paths, notes = [source], []
    if source.is_dir():
        wanted = {path: _is_photograph(path) for path in files_under(source)}
        # In natural order, so that 10.jpg comes after 2.jpg.
        paths = natsorted(filter(wanted.get, wanted), alg=ns.PATH | ns.IGNORECASE)
        if others := [path.relative_to(source).as_posix() for path in wanted if not wanted[path]]:
            notes.append(f"Passed over {counted(len(others), 'other file')} in {source}: {some(others)}.")
    dicom = {path: is_dicom(path) for path in paths}
    folder = source if source.is_dir() else source.parent
    chosen, dicom_notes = choose_photographs((path for path in paths if dicom[path]), folder, options)
    paths = [path for path in paths if path in chosen or not dicom[path]]
    notes += dicom_notes
    photographs, bad = [], []
    for path, seen in zip(paths, inspect_photographs(paths), strict=True):
        if seen.problem:
            bad.append(SkippedRow(str(path), f"{path} {seen.problem}.", {"image": str(path)}))
        else:
            photographs.append(Photograph(path, digest=seen.digest, flags=seen.flags))
    if options.skip_bad_rows:
        return Reading(tuple(photographs), tuple(bad), tuple(notes))
    return Reading(tuple(photographs), notes=tuple(notes), problems=tuple(row.reason for row in bad))


def _is_photograph(path: Path) -> bool:
    if path.name.endswith(POLAR_SUFFIX) or path.name.upper() == "DICOMDIR":
        return False
    return is_picture(path) or is_dicom(path)
