"""The result of reading a table, and its outputs: notes, the list of skipped rows, and a clean table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from retinacast.console import remark
from retinacast.data.records import CaptionExample, EyeHistory, Photograph, Visit
from retinacast.data.tables.cells import EYES, CellError, LabelWord, plain_word
from retinacast.data.tables.image_paths import relative_name
from retinacast.data.tables.numbers import Coding
from retinacast.data.tables.options import CAPTION_COLUMNS, CAPTION_FIELDS, VISIT_COLUMNS
from retinacast.data.tables.rows import Entry, RowReader
from retinacast.data.tables.table import Problem, TableRow, abridged, counted
from retinacast.errors import InputError
from retinacast.files import write_csv
from retinacast.outputs import Outputs

Record = TypeVar("Record")
# Rows with such a fault often share a diagnosis too, so a flag that keeps them is the only advice.
_KEEPS_ROWS = re.compile("--(missing|positive|merge-ids|trust-short-rows)")


@dataclass(frozen=True)
class SkippedRow:
    """A row that was left out. `cells` has the columns that we understood, under our names.

    `patient_id` and `eye` are as its record would have had them, or empty if they can't be read.
    """

    origin: str
    reason: str
    cells: Mapping[str, str]
    patient_id: str = ""
    eye: str = ""
    may_be_positive: bool = False


@dataclass(frozen=True)
class Reading(Generic[Record]):
    """Records, and all that was decided on the way to them.

    `columns` maps our names to the table's headers, and `flagged` has the photographs that open but look
    unusable. `problems` is empty in whatever `read_visits` and `read_captions` return; `skippable` says
    whether to advise leaving rows out. `label_words` shows what each label became,
    `further_columns` what each other column holds, and `codings` how each covariate was written.
    """

    records: tuple[Record, ...]
    skipped: tuple[SkippedRow, ...] = ()
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    skippable: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    further_columns: Mapping[str, str] = field(default_factory=dict)
    flagged: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)
    label_words: tuple[LabelWord, ...] = ()
    codings: Mapping[str, Coding] = field(default_factory=dict)

    def announce(self, listed_in: Path | None = None) -> None:
        """Print the notes, and the skipped rows or else the file that they are listed in."""
        for note in self.notes:
            remark(f"Note: {note}")
        if listed_in and self.skipped:
            remark(f"Skipped {counted(len(self.skipped), 'row')}; {listed_in} gives the reasons.")
            return
        for line in abridged(f"Skipped {row.origin}: {row.reason}" for row in self.skipped):
            remark(line)

    def require_no_problems(self, name: str) -> "Reading[Record]":
        if self.problems:
            lines = "".join(f"\n  {problem}" for problem in abridged(self.problems))
            advice = "\nFix these rows, or pass --skip-bad-rows to leave them out." if self.skippable else ""
            raise InputError(f"{name} has {counted(len(self.problems), 'problem')}:{lines}{advice}")
        return self


def conclude(
    reader: RowReader, entries: Sequence[Entry], records: Sequence[Record], further_columns: Mapping[str, str]
) -> Reading[Record]:
    """Sort the table's problems by row, and turn them into skipped rows if that was asked for."""
    table, columns = reader.table, reader.columns
    position = {row: number for number, row in enumerate(table.rows)}
    problems = sorted(table.problems, key=lambda problem: position[problem.rows[0]] if problem.rows else -1)
    skip = reader.options.skip_bad_rows and bool(records)
    reasons: dict[TableRow, list[str]] = defaultdict(list)
    for problem in [*table.absent, *(problems if skip else ())]:
        for row in problem.rows:
            reasons[row].append(problem.reason)
    standing = [problem for problem in problems if not (skip and problem.rows)]
    if not records and not standing:
        standing = [Problem("There are no rows to read.")]
    # The single rows that have the same fault become one problem.
    alike: dict[tuple[str, object], list[TableRow]] = defaultdict(list)
    for problem in standing:
        alike[problem.reason, len(problem.rows) == 1 or problem.rows] += problem.rows
    skipped = [_skipped(reader, row, " ".join(reasons[row])) for row in table.rows if row in reasons]
    graded = (reader.text(row, "label") for row in reader.rows) if "label" in columns else ()
    return Reading(
        tuple(records),
        tuple(skipped),
        tuple(table.notes),
        tuple(str(Problem(reason, tuple(rows))) for (reason, _), rows in alike.items()),
        bool(records)
        and any(problem.rows and not _KEEPS_ROWS.search(problem.reason) for problem in standing),
        columns,
        further_columns,
        {each.path: each.flags for entry in entries if (each := entry.photograph) and each.flags},
        reader.labels.words(graded),
    )


def _skipped(reader: RowReader, row: TableRow, reason: str) -> SkippedRow:
    cells, patient = {name: reader.text(row, name) for name in reader.columns}, ""
    with suppress(CellError):
        patient = reader.parse_id(reader.text(row, "patient_id"))
    eye = EYES.get(plain_word(reader.text(row, "eye")), "")
    may_be_positive = reader.labels.may_be_positive(reader.text(row, "label"))
    return SkippedRow(reader.table.origin(row), reason, cells, patient, eye, may_be_positive)


def announce(reading: Reading[Any], outputs: Outputs | None) -> None:
    """Print the notes, protect the photographs, and add the list of skipped rows to `outputs`.

    Without `outputs`, skipped rows go to the screen.
    """
    reading.announce(outputs.folder / outputs.skipped if outputs else None)
    if outputs:
        outputs.protect(photograph_paths(reading))
        if reading.skipped:
            outputs.defer(outputs.skipped, lambda path: write_skipped(path, reading))


def write_skipped(path: Path, reading: Reading[Any]) -> None:
    rows = ({"row": row.origin, "reason": row.reason, **row.cells} for row in reading.skipped)
    write_csv(path, ["row", "reason", *reading.columns], rows)


def photographs_in(records: Iterable[Any]) -> Iterator[Photograph]:
    """Of eyes, caption examples or photographs, the unusable ones too."""
    for record in records:
        if isinstance(record, EyeHistory):
            yield from filter(None, (visit.any_photograph for visit in record.visits))
        else:
            yield record.photograph if isinstance(record, CaptionExample) else record


def photograph_paths(reading: Reading[Any]) -> set[Path]:
    return {photograph.path for photograph in photographs_in(reading.records)}


def write_clean(path: Path, records: Sequence[Any], folder: Path | None = None) -> None:
    """A clean table of eyes or of caption examples, which reads back as the same records.

    Image paths start from `folder`, which is the file's own unless it is to be moved.
    """
    folder, are_eyes = (folder or path.parent).resolve(), isinstance(records[0], EyeHistory)
    if are_eyes:
        dated = all(visit.date for eye in records for visit in eye.visits)
        rows = [
            {name: _further_cell(visit, name) for name in visit.columns}
            | {"patient_id": eye.patient_id, "eye": eye.eye, "label": visit.label, "split": eye.split}
            | ({"date": visit.date} if dated else {"months": visit.months})
            | _photograph_cells(visit.any_photograph, folder)
            for eye in records
            for visit in eye.visits
        ]
    else:
        rows = [
            {name: getattr(example, name) for name in CAPTION_FIELDS}
            | _photograph_cells(example.photograph, folder)
            for example in records
        ]
    ours = VISIT_COLUMNS if are_eyes else CAPTION_COLUMNS
    filled = {name: None for row in rows for name, cell in row.items() if cell is not None}
    header = [name for name in ours if name in filled or name in ("image", "label")]
    write_csv(path, header + [name for name in filled if name not in ours], rows)


def _photograph_cells(photograph: Photograph | None, folder: Path) -> dict[str, object]:
    if photograph is None:
        return {}
    x, y = photograph.disc or (None, None)
    return {
        "image": relative_name(photograph.path, folder),
        "disc_x": x,
        "disc_y": y,
        "disc_diameter_px": photograph.disc_diameter_px,
        "image_kind": photograph.kind,
    }


def _further_cell(visit: Visit, name: str) -> object:
    """Digits stay as they were typed, since 007 may be a code. Other numbers get a decimal point."""
    text = visit.columns[name]
    return text if text.isdigit() else visit.covariates.get(name, text)
