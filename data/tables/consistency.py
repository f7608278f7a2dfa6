"""Checks that go beyond one cell: the photographs themselves, their tags, and leaks between splits."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from retinacast.data.photographs.inspection import inspect_photographs
from retinacast.data.records import Photograph, Split
from retinacast.data.tables.dicom import is_dicom, read_tags
from retinacast.data.tables.ids import loose_form
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.rows import RowReader
from retinacast.data.tables.table import Table, TableRow, abridged, counted, places, quoted, some

# A smaller diameter is in millimetres, or is a share of the picture.
_SMALLEST_DISC_PX = 4
_CODE_LIKE_ID = re.compile(r"0{4,}|9{4,}|-[19]")


@dataclass(kw_only=True)
class Entry:
    """What rows of both kinds of table have. `check_entries` fills `digest` and `flags`."""

    row: TableRow
    patient_id: str | None
    eye: str | None
    split: Split | None
    photograph: Photograph | None
    date: datetime.date | None = None
    digest: str = ""
    flags: tuple[str, ...] = ()


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def grouped(entries: Iterable[AnyEntry], key: Callable[[AnyEntry], Hashable]) -> list[list[AnyEntry]]:
    """Entries with equal keys, in row order. Those with an empty key are left out."""
    groups = defaultdict(list)
    for entry in entries:
        if value := key(entry):
            groups[value].append(entry)
    return list(groups.values())


def check_entries(
    reader: RowReader, entries: Sequence[Entry], options: TableOptions
) -> dict[Path, tuple[str, ...]]:
    """Add problems and notes to the table, and return the flags of photographs that look unusable."""
    table = reader.table
    if moved := reader.images.moved:
        table.notes.append(
            f"Found {counted(len(moved), 'absolute path')} under {reader.images.folder} instead, "
            f"such as {quoted(moved[0], 200)}."
        )
    _inspect(reader, entries, options)
    _check_splits(table, entries)
    _note_ids(table, entries)
    _note_joined_ids(reader, entries)
    if flagged := [entry for entry in entries if entry.flags]:
        listed = "; ".join(
            f"{places([entry.row for entry in alike])} ({', '.join(alike[0].flags)})"
            for alike in grouped(flagged, lambda entry: entry.flags)
        )
        table.notes.append(f"Kept {counted(len(flagged), 'photograph')} that may be unusable: {listed}.")
    return {entry.photograph.path: entry.flags for entry in flagged if entry.photograph}


def _note_ids(table: Table, entries: Sequence[Entry]) -> None:
    alike = (
        sorted({entry.patient_id or "" for entry in spellings})
        for spellings in grouped(entries, lambda entry: loose_form(entry.patient_id or ""))
    )
    notes = (
        f"The ids {some(map(quoted, ids))} are taken to be different patients."
        for ids in alike
        if len(ids) > 1
    )
    table.notes += abridged(notes)
    for own in grouped(
        entries, lambda entry: _CODE_LIKE_ID.fullmatch(entry.patient_id or "") and entry.patient_id
    ):
        table.notes.append(
            f"The id {quoted(own[0].patient_id or '')} is taken to be one patient, and not a code for a "
            f"missing id: {places([entry.row for entry in own])}."
        )


def _note_joined_ids(reader: RowReader, entries: Sequence[Entry]) -> None:
    spellings = (
        sorted({reader.text(entry.row, "patient_id") for entry in own})
        for own in grouped(entries, lambda entry: entry.patient_id)
    )
    if joined := [" and ".join(map(quoted, texts)) for texts in spellings if len(texts) > 1]:
        reader.table.notes.append(f"Took these spellings for one patient each: {some(joined)}.")


def _inspect(reader: RowReader, entries: Sequence[Entry], options: TableOptions) -> None:
    paths = list({entry.photograph.path: None for entry in entries if entry.photograph})
    inspections = dict(zip(paths, inspect_photographs(paths), strict=True))
    for entry in entries:
        if entry.photograph is None:
            continue
        path, disc = entry.photograph.path, entry.photograph.disc
        seen, name = inspections[path], quoted(reader.text(entry.row, "image"), 200)
        if seen.problem:
            reader.table.refuse(f"The photograph {name} {seen.problem.rstrip('.')}.", entry.row)
            continue
        entry.digest, entry.flags = seen.digest, seen.flags
        entry.photograph = replace(entry.photograph, digest=seen.digest, flags=seen.flags)
        if disc and not (0 <= disc[0] <= seen.width and 0 <= disc[1] <= seen.height):
            reader.table.refuse(
                f"The disc at ({disc[0]:g}, {disc[1]:g}) is outside {name}, which is {seen.width} by "
                f"{seen.height} pixels.",
                entry.row,
            )
        diameter = entry.photograph.disc_diameter_px
        if diameter is not None and not _SMALLEST_DISC_PX <= diameter <= max(seen.width, seen.height):
            reader.table.refuse(
                f"A disc_diameter_px of {diameter:g} can't be right for {name}, which is {seen.width} by "
                f"{seen.height} pixels. Give it in pixels, or leave it blank.",
                entry.row,
            )
        if not options.ignore_dicom_tags and is_dicom(path) and (found := _contradictions(entry, path)):
            reader.table.refuse(
                f"The DICOM tags of {name} give {' and '.join(found)}. If the table is right, pass "
                "--ignore-dicom-tags.",
                entry.row,
            )


def _contradictions(entry: Entry, path: Path) -> list[str]:
    tags, found = read_tags(path), []
    if tags is None:
        return []
    if entry.patient_id and tags.patient_id and entry.patient_id != tags.patient_id:
        # The table's id may be a pseudonym for this one, so it is not shown.
        found.append("another patient id")
    if entry.eye and tags.eye and entry.eye != tags.eye:
        found.append(f"the eye {tags.eye}")
    months = [date.replace(day=1) for date in tags.dates]
    if entry.date and tags.dates and entry.date not in (*tags.dates, *months):
        found.append(f"the date {tags.dates[0]}")
    return found


def _check_splits(table: Table, entries: Sequence[Entry]) -> None:
    """A patient's split, given in any row, becomes that of all their rows."""
    for own in grouped(entries, lambda entry: entry.patient_id):
        splits = sorted({entry.split for entry in own if entry.split})
        if len(splits) > 1:
            table.refuse(
                f"Patient {quoted(own[0].patient_id or '')} is in more than one split ({', '.join(splits)}). "
                "Keep each patient in one, or let us split with --column split=",
                *(entry.row for entry in own),
            )
        elif splits:
            for entry in own:
                entry.split = splits[0]
    shared, placeholders = [], []
    for copies in grouped(entries, lambda entry: entry.digest):
        rows = [entry.row for entry in copies]
        splits = sorted({entry.split for entry in copies if entry.split})
        name = quoted(copies[0].photograph.path.name) if copies[0].photograph else ""
        patients = len({entry.patient_id for entry in copies})
        if len(splits) > 1:
            table.refuse(
                f"The same photograph is in more than one split ({', '.join(splits)}): {name}.", *rows
            )
        elif patients > 2:
            placeholders.append(f"{name} ({patients:,} patients: {places(rows, 3)})")
        elif patients > 1:
            shared.append(f"({places(rows)})")
    if placeholders:
        table.notes.append(
            f"Many patients have the same photograph, so they stay in one split: {some(placeholders)}. If it "
            "only stands for a missing photograph, leave those cells blank."
        )
    if shared:
        table.notes.append(f"Patients who have the same photograph stay in one split: {some(shared)}.")
    unsplit = [entry.row for entry in entries if not entry.split]
    if 0 < len(unsplit) < len(entries):
        table.notes.append(f"Rows with no split count as training rows: {places(unsplit)}.")
