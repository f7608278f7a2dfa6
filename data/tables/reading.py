"""The result of reading a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from retinacast.console import remark
from retinacast.data.tables.labels import LabelWord
from retinacast.data.tables.table import Problem, Table, TableRow, abridged, counted
from retinacast.errors import InputError

Record = TypeVar("Record")


@dataclass(frozen=True)
class SkippedRow:
    """A row that was left out. `cells` has the columns that we understood, under our names."""

    origin: str
    reason: str
    cells: Mapping[str, str]


@dataclass(frozen=True)
class Reading(Generic[Record]):
    """Records, and all that was decided on the way to them.

    `columns` maps our names to the table's headers, and `flagged` has the photographs that open but look
    unusable. `problems` is empty in whatever `read_visits` and `read_captions` return; `skippable` says
    whether leaving rows out would get round any of them. `label_words` shows what each label became.
    """

    records: tuple[Record, ...]
    skipped: tuple[SkippedRow, ...] = ()
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    skippable: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    further_columns: tuple[str, ...] = ()
    flagged: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)
    label_words: tuple[LabelWord, ...] = ()

    def announce(self) -> None:
        """Print the notes and the skipped rows."""
        for note in self.notes:
            remark(f"Note: {note}")
        for line in abridged(f"Skipped {row.origin}: {row.reason}" for row in self.skipped):
            remark(line)

    def require_no_problems(self, name: str) -> "Reading[Record]":
        if self.problems:
            lines = "".join(f"\n  {problem}" for problem in abridged(self.problems))
            advice = "\nFix these rows, or pass --skip-bad-rows to leave them out." if self.skippable else ""
            raise InputError(f"{name} has {counted(len(self.problems), 'problem')}:{lines}{advice}")
        return self


def _gathered(problems: Sequence[Problem]) -> list[Problem]:
    """One problem for all the single rows that have the same fault."""
    alike: dict[object, list[Problem]] = defaultdict(list)
    for problem in problems:
        alike[problem.reason if len(problem.rows) == 1 else problem].append(problem)
    return [
        Problem(same[0].reason, tuple(row for one in same for row in one.rows)) for same in alike.values()
    ]


def conclude(
    table: Table,
    records: Sequence[Record],
    columns: Mapping[str, str],
    further_columns: Sequence[str],
    flagged: Mapping[Path, tuple[str, ...]],
    skip_bad_rows: bool,
) -> Reading[Record]:
    """Sort the table's problems by row, and turn them into skipped rows if that was asked for."""
    position = {row: number for number, row in enumerate(table.rows)}
    problems = sorted(table.problems, key=lambda problem: position[problem.rows[0]] if problem.rows else -1)
    skip = skip_bad_rows and bool(records)
    reasons: dict[TableRow, list[str]] = defaultdict(list)
    for problem in [*table.absent, *(problems if skip else ())]:
        for row in problem.rows:
            reasons[row].append(problem.reason)
    standing = [problem for problem in problems if not (skip and problem.rows)]
    if not records and not standing:
        standing = [Problem("There are no rows to read.")]
    skipped = (
        SkippedRow(
            table.origin(row),
            " ".join(reasons[row]),
            {name: row.cells.get(header, "") for name, header in columns.items()},
        )
        for row in table.rows
        if row in reasons
    )
    return Reading(
        tuple(records),
        tuple(skipped),
        tuple(table.notes),
        tuple(map(str, _gathered(standing))),
        bool(records) and any(problem.rows for problem in standing),
        columns,
        tuple(further_columns),
        flagged,
    )
