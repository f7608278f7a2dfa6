"""A table as text. Files, DICOM folders and published data sets all become one, and are then read alike."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retinacast.errors import InputError

# Sizes past which a table is refused. Each is far above real use; docs/tables.md lists them.
MAX_FILE_MEGABYTES = 200
MAX_ROWS = 500_000
MAX_COLUMNS = 1_000
MAX_CELLS = 20_000_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_ROWS_ABOVE_HEADER = 50
MAX_KEYWORD_CHARACTERS = 1_000


@dataclass(frozen=True, eq=False, slots=True)
class TableRow:
    """Cells by header. `place` is "row 5", or a file's name where rows come from files.

    `lacks` has the last headers, if a line of text ends before them. `clip` names SIGF's folder.
    """

    place: str
    cells: dict[str, str]
    lacks: tuple[str, ...] = ()
    clip: str = ""


@dataclass(frozen=True)
class Problem:
    """A fault, with the rows that have it. One that has no rows can't be avoided by skipping."""

    reason: str
    rows: tuple[TableRow, ...] = ()

    def __str__(self) -> str:
        return f"{places(self.rows, 20)}: {self.reason}" if self.rows else self.reason


@dataclass
class Table:
    """`name` is for messages, and image paths start from `folder`. Readers add to the three lists.

    `absent` holds rows of a published data set whose photograph this copy lacks: they are always skipped.
    """

    name: str
    folder: Path
    header: Sequence[str]
    rows: Sequence[TableRow]
    problems: list[Problem] = field(default_factory=list)
    absent: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refuse(self, reason: str, *rows: TableRow) -> None:
        self.problems.append(Problem(reason, rows))

    def refused_rows(self) -> set[TableRow]:
        return {row for problem in self.problems + self.absent for row in problem.rows}

    def origin(self, row: TableRow) -> str:
        return f"{self.name}, {row.place}"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_MEGABYTES * 10**6:
            raise InputError(f"{path} is over the limit of {MAX_FILE_MEGABYTES} MB for a table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read: {error.strerror or error}.") from error


def too_many_rows(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Divide it by patient.")


def places(rows: Sequence[TableRow], limit: int = 5) -> str:
    return some((row.place for row in rows), limit)


def some(items: Iterable[str], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    every = list(items)
    return ", ".join(every[:limit]) + (f" and {len(every) - limit:,} more" if len(every) > limit else "")


def quoted(text: str, limit: int = 80) -> str:
    """A user's text for a message: short, on one line, and with no control characters."""
    shown = "".join(character if character.isprintable() else " " for character in text[:limit])
    return f"'{shown}{'...' if len(text) > limit else ''}'"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def abridged(messages: Iterable[str]) -> list[str]:
    """The messages, with a count in place of the hundreds that differ only in their rows and cells."""
    kinds = [(message, re.sub(r"'.*'|\d+", "", message.split(": ", 1)[-1])) for message in messages]
    totals, shown = Counter(kind for _, kind in kinds), Counter[str]()
    lines = []
    for message, kind in kinds:
        shown[kind] += 1
        if totals[kind] <= 25 or shown[kind] <= 5:
            lines.append(message)
        elif shown[kind] == 6:
            lines.append(f"... and {totals[kind] - 5:,} more like these.")
    return lines if len(lines) <= 200 else [*lines[:100], f"... and more, {len(kinds):,} in all."]
