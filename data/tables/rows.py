"""What tables of visits and of captions share: reading cells, and checking ids, photographs and splits.

Every fault of every row is found in one pass, and is added to the table's problems.
"""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from retinacast.data.photographs.inspection import Inspection, inspect_photographs
from retinacast.data.records import Photograph, Split
from retinacast.data.tables import cells
from retinacast.data.tables.cells import CellError, is_missing
from retinacast.data.tables.columns import covariate_columns, further_columns, match_columns
from retinacast.data.tables.dicom import Tags, is_dicom, read_tags
from retinacast.data.tables.image_paths import ImageFinder
from retinacast.data.tables.numbers import Numbers, quantity
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Table, TableRow, counted, places, quoted, some

Value = TypeVar("Value")
_NUMERIC = ("months", "disc_x", "disc_y", "disc_diameter_px")
# A smaller diameter is in millimetres, or is a share of the picture.
_SMALLEST_DISC_PX = 4
_CODE_LIKE_ID = re.compile(r"0{4,18}|9{4,18}|-[19]")


@dataclass(kw_only=True, slots=True)
class Entry:
    """What rows of both kinds of table have."""

    row: TableRow
    patient_id: str | None
    eye: str | None
    split: Split | None
    photograph: Photograph | None
    date: datetime.date | None = None

    @property
    def digest(self) -> str:
        return self.photograph.digest if self.photograph else ""

    @property
    def flags(self) -> tuple[str, ...]:
        return self.photograph.flags if self.photograph else ()


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def grouped(entries: Iterable[AnyEntry], key: Callable[[AnyEntry], Hashable]) -> list[list[AnyEntry]]:
    """Entries with equal keys, in row order. Those with an empty key are left out."""
    groups = defaultdict(list)
    for entry in entries:
        if value := key(entry):
            groups[value].append(entry)
    return list(groups.values())


class RowReader:
    """A cell that can't be understood reads as None, and its row is refused in the table."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        required: Sequence[tuple[str, ...]],
        options: TableOptions,
        covariates: Sequence[str] = (),
    ) -> None:
        self.table, self.options = table, options
        self.columns = match_columns(table, names, required, options)
        self.further = further_columns(table, self.columns, names, options)
        self.inputs = covariate_columns(table, self.further, covariates)
        numeric = [self.columns[name] for name in _NUMERIC if name in self.columns]
        self.numbers = Numbers(table, [*numeric, *self.further.values()], options)
        self.images, self.labels = (
            ImageFinder(table.folder),
            cells.Labels(self.columns.get("label", ""), options),
        )
        self._meanings: dict[tuple[str, str], Any] = {}
        ids = {self.text(row, "patient_id") for row in table.rows}
        self._three_decimals = cells.has_three_decimals(ids)
        self._merged_ids: dict[tuple[str, ...], str] = {}
        for text in sorted(ids, key=lambda text: (-len(text), text)) if options.merge_ids else ():
            with suppress(CellError):
                patient = cells.patient_id(text, self._three_decimals)
                self._merged_ids.setdefault(cells.loose_id(patient), patient)
        self._check_short_rows()
        broken = table.refused_rows()
        self.rows = [row for row in table.rows if row not in broken]

    def text(self, row: TableRow, name: str) -> str:
        return row.cells.get(self.columns.get(name, ""), "")

    def read(self, row: TableRow, name: str, parse: Callable[[str], Value | None]) -> Value | None:
        """Each distinct cell of a column is parsed once."""
        key = name, row.cells.get(self.columns.get(name, ""), "")
        if key not in self._meanings:
            try:
                self._meanings[key] = parse(key[1])
            except CellError as error:
                self.table.refuse(str(error), row)
                return None
        return self._meanings[key]

    def patient_id(self, row: TableRow) -> str | None:
        return self.read(row, "patient_id", self.parse_id)

    def parse_id(self, text: str) -> str:
        patient = cells.patient_id(text, self._three_decimals)
        return self._merged_ids[cells.loose_id(patient)] if self._merged_ids else patient

    def number_and_unit(self, text: str, name: str) -> tuple[float, str]:
        if not (parts := quantity(text)) or parts.bound:
            fault = "is missing" if is_missing(text) else f"is {quoted(text)}, which is not a number"
            raise CellError(f"The {name} value {fault}.")
        return self.numbers.value(parts, self.columns[name]), parts.unit

    def _pixels(self, row: TableRow, name: str) -> float | None:
        def parse(text: str) -> float:
            value, unit = self.number_and_unit(text, name)
            if unit.casefold() not in ("", "px", "pixels"):
                raise CellError(f"The {name} value {quoted(text)} is not in pixels.")
            return value

        return self.read(row, name, parse)

    def photograph(self, row: TableRow, needed: bool = True) -> Photograph | None:
        """A file that is not `needed` may be absent."""
        if is_missing(name := self.text(row, "image")):
            return None
        try:
            path = self.images.find(name)
        except CellError as error:
            if needed:
                self.table.refuse(str(error), row)
            return None
        x = y = None
        if not (is_missing(self.text(row, "disc_x")) and is_missing(self.text(row, "disc_y"))):
            x, y = self._pixels(row, "disc_x"), self._pixels(row, "disc_y")
        disc = None if x is None or y is None else (x, y)
        kind = self.read(row, "image_kind", cells.image_kind)
        stated = not is_missing(self.text(row, "disc_diameter_px"))
        diameter = self._pixels(row, "disc_diameter_px") if stated else None
        return Photograph(path, disc, self.table.origin(row), kind=kind, disc_diameter_px=diameter)

    def _check_short_rows(self) -> None:
        """Some programs leave out blank cells at a line's end, but a line that lost a cell looks the same."""
        rows, read = self.table.rows, {*self.columns.values(), *map(self.further.get, self.inputs)}
        short = [row for row in rows if row.lacks]
        harmless = []
        for row in short:
            is_doubtful = read & set(row.lacks) or (short == [rows[-1]] and len(rows) > 1)
            if is_doubtful and not self.options.trust_short_rows:
                self.table.refuse(
                    f"It ends before {some(map(quoted, row.lacks))}, and may be cut off or lack a cell. If "
                    "the last cells are meant to be blank, pass --trust-short-rows.",
                    row,
                )
            else:
                harmless.append(row)
        if harmless:
            self.table.notes.append(
                f"Rows that end early count as blank in the last columns: {places(harmless)}."
            )


def check_ids(reader: RowReader, entries: Sequence[Entry]) -> None:
    """Refuse ids that may be one patient's, or nobody's."""
    table, patients = reader.table, grouped(entries, lambda entry: entry.patient_id)
    spellings = (sorted({reader.text(entry.row, "patient_id") for entry in own}) for own in patients)
    if joined := [" and ".join(map(quoted, texts)) for texts in spellings if len(texts) > 1]:
        table.notes.append(f"Took these spellings for one patient each: {some(joined)}.")
    if reader.options.trust_ids:
        return
    rows = {own[0].patient_id or "": [entry.row for entry in own] for own in patients}
    alike = defaultdict(list)
    for patient in sorted(rows):
        alike[cells.loose_id(patient)].append(patient)
    for ids in alike.values():
        if len(ids) > 1:
            table.refuse(
                f"The ids {some(map(quoted, ids))} may be one patient's. Pass --merge-ids if they are, or "
                "--trust-ids if they are different patients'.",
                *(row for patient in ids for row in rows[patient]),
            )
    numbers = [int(patient) for patient in rows if re.fullmatch(r"[0-9]{1,18}", patient)]
    for patient in filter(_CODE_LIKE_ID.fullmatch, rows):
        # Among ids that count up, 9999 is one like any other.
        if not any(0 < abs(int(patient) - number) <= max(1, int(patient) // 100) for number in numbers):
            table.refuse(
                f"The id {quoted(patient)} may be a code for a missing id. If it is one patient's, pass "
                "--trust-ids.",
                *rows[patient],
            )


def check_photographs(reader: RowReader, entries: Sequence[Entry], needed: bool = True) -> None:
    """Give each entry's photograph its digest and flags. One that is not `needed` is dropped for a fault."""
    table, options = reader.table, reader.options
    if moved := reader.images.moved:
        table.notes.append(
            f"Found {counted(len(moved), 'absolute path')} under {reader.images.folder} instead, "
            f"such as {quoted(str(min(moved)), 200)}."
        )
    pictured = [(entry, entry.photograph) for entry in entries if entry.photograph]
    inspections = inspect_photographs([photograph.path for _, photograph in pictured])
    for (entry, photograph), seen in zip(pictured, inspections, strict=True):
        name, flags = quoted(reader.text(entry.row, "image"), 200), seen.flags
        faults = _faults(photograph, seen, name)
        has_tags = not (seen.problem or options.ignore_dicom_tags) and is_dicom(photograph.path)
        if has_tags and (tags := read_tags(photograph.path)):
            if found := _contradictions(entry, tags, reader.text(entry.row, "patient_id")):
                faults.append(
                    f"The DICOM tags of {name} give {' and '.join(found)}. If the table is right, pass "
                    "--ignore-dicom-tags."
                )
            if not (flags or (tags.is_photograph and tags.is_colour)):
                flags = ("not a colour fundus photograph, by its DICOM tags",)
        for fault in faults if needed else ():
            table.refuse(fault, entry.row)
        entry.photograph = None if faults else replace(photograph, digest=seen.digest, flags=flags)
    flagged = grouped(entries, lambda entry: entry.flags)
    if listed := [f"{places([e.row for e in own])} ({', '.join(own[0].flags)})" for own in flagged]:
        number = counted(sum(map(len, flagged)), "photograph")
        table.notes.append(f"Found {number} that may be unusable: {'; '.join(listed)}.")


def _faults(photograph: Photograph, seen: Inspection, name: str) -> list[str]:
    if seen.problem:
        return [f"The photograph {name} {seen.problem.rstrip('.')}."]
    faults, size = [], f"{name}, which is {seen.width} by {seen.height} pixels"
    disc, diameter = photograph.disc, photograph.disc_diameter_px
    if disc and not (0 <= disc[0] <= seen.width and 0 <= disc[1] <= seen.height):
        faults.append(f"The disc at ({disc[0]:g}, {disc[1]:g}) is outside {size}.")
    if diameter is not None and not _SMALLEST_DISC_PX <= diameter <= max(seen.width, seen.height):
        faults.append(
            f"A disc_diameter_px of {diameter:g} can't be right for {size}. Give it in pixels, or leave it "
            "blank."
        )
    return faults


def _contradictions(entry: Entry, tags: Tags, written_id: str) -> list[str]:
    found = []
    if entry.patient_id and tags.patient_id not in ("", entry.patient_id, written_id):
        # The table's id may be a pseudonym for this one, so it is not shown.
        found.append("another patient id")
    if entry.eye and tags.eye and entry.eye != tags.eye:
        found.append(f"the eye {tags.eye}")
    months = [date.replace(day=1) for date in tags.dates]
    if entry.date and tags.dates and entry.date not in (*tags.dates, *months):
        found.append(f"the date {tags.dates[0]}")
    return found


def check_splits(table: Table, entries: Sequence[Entry], unusable_too: bool = True) -> None:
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
    for copies in grouped(entries, lambda entry: (unusable_too or not entry.flags) and entry.digest):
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
