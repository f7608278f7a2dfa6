"""A table as text. Files, DICOM folders and published data sets all become one, and are then read alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, eq=False)
class Row:
    """Cells by header. `place` is "row 5", or a file's name where rows come from files."""

    place: str
    cells: Mapping[str, str]


@dataclass(frozen=True)
class Problem:
    """A fault, with the rows that have it. One that has no rows can't be mended by skipping."""

    reason: str
    rows: tuple[Row, ...] = ()

    def __str__(self) -> str:
        return f"{places(self.rows, len(self.rows))}: {self.reason}" if self.rows else self.reason


@dataclass
class Table:
    """`name` is for messages, and image paths start from `folder`. Readers add to the three lists.

    `absent` holds rows of a published data set whose photograph this copy lacks: they are always skipped.
    """

    name: str
    folder: Path
    header: Sequence[str]
    rows: Sequence[Row]
    problems: list[Problem] = field(default_factory=list)
    absent: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refuse(self, reason: str, *rows: Row) -> None:
        self.problems.append(Problem(reason, rows))

    def origin(self, row: Row) -> str:
        return f"{self.name}, {row.place}"


def places(rows: Sequence[Row], limit: int = 5) -> str:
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
