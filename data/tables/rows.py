"""Reading a table's rows cell by cell, so that every fault of every row is found in one pass."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from retinacast.data.records import Photograph
from retinacast.data.tables.cells import CellError, image_kind, is_missing
from retinacast.data.tables.columns import further_columns, match_columns
from retinacast.data.tables.ids import has_three_decimals, patient_id
from retinacast.data.tables.image_paths import ImageFinder
from retinacast.data.tables.numbers import Numbers
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Table, TableRow, places, quoted, some

Value = TypeVar("Value")
_NUMERIC = ("months", "disc_x", "disc_y", "disc_diameter_px")


class RowReader:
    """A cell that can't be understood reads as None, and its row is refused in the table."""

    def __init__(
        self, table: Table, names: Sequence[str], required: Sequence[tuple[str, ...]], options: TableOptions
    ) -> None:
        self.table = table
        self.columns = match_columns(table, names, required, options)
        self.further = further_columns(table, self.columns, names)
        numeric = [self.columns[name] for name in _NUMERIC if name in self.columns]
        self._numbers = Numbers(table, [*numeric, *self.further.values()], options)
        self.images = ImageFinder(table.folder)
        self._three_decimals = has_three_decimals(self.text(row, "patient_id") for row in table.rows)
        self._check_short_rows()
        broken = {row for problem in table.problems + table.absent for row in problem.rows}
        self.rows = [row for row in table.rows if row not in broken]

    def text(self, row: TableRow, name: str) -> str:
        return row.cells.get(self.columns.get(name, ""), "")

    def read(self, row: TableRow, name: str, parse: Callable[[str], Value | None]) -> Value | None:
        try:
            return parse(self.text(row, name))
        except CellError as error:
            self.table.refuse(str(error), row)
            return None

    def patient_id(self, row: TableRow) -> str | None:
        return self.read(row, "patient_id", lambda text: patient_id(text, self._three_decimals))

    def number(self, row: TableRow, name: str) -> float | None:
        def parse(text: str) -> float:
            if (value := self._numbers.read(text, self.columns[name])) is None:
                fault = "is missing" if is_missing(text) else f"is {quoted(text)}, which is not a number"
                raise CellError(f"The {name} value {fault}.")
            return value

        return self.read(row, name, parse)

    def photograph(self, row: TableRow) -> Photograph | None:
        if is_missing(self.text(row, "image")):
            return None
        path = self.read(row, "image", self.images.find)
        x = y = None
        if not (is_missing(self.text(row, "disc_x")) and is_missing(self.text(row, "disc_y"))):
            x, y = self.number(row, "disc_x"), self.number(row, "disc_y")
        disc = None if x is None or y is None else (x, y)
        kind = self.read(row, "image_kind", image_kind)
        stated = not is_missing(self.text(row, "disc_diameter_px"))
        diameter = self.number(row, "disc_diameter_px") if stated else None
        if path is None:
            return None
        return Photograph(path, disc, self.table.origin(row), kind=kind, disc_diameter_px=diameter)

    def further_cells(self, row: TableRow) -> tuple[dict[str, str], dict[str, float]]:
        """The further columns' text, and those of their cells that are numbers."""
        texts, numbers = {}, {}
        for name, header in self.further.items():
            text = row.cells.get(header, "")
            if is_missing(text) and text.casefold() != "none":
                continue
            texts[name] = text
            try:
                if (value := self._numbers.read(text, header)) is not None:
                    numbers[name] = value
            except CellError as error:
                self.table.refuse(str(error), row)
        return texts, numbers

    def refused(self) -> set[TableRow]:
        return {row for problem in self.table.problems for row in problem.rows}

    def _check_short_rows(self) -> None:
        """Some programs leave out blank cells at a line's end, but a file that was cut off looks the same."""
        short = [row for row in self.table.rows if row.lacks]
        essential = {self.columns.get(name) for name in ("image", "label", "description")}
        harmless = []
        for row in short:
            if essential & set(row.lacks) or (
                len(short) == 1 < len(self.table.rows) and row is self.table.rows[-1]
            ):
                self.table.refuse(
                    f"It ends before {some(map(quoted, row.lacks))}, and may be cut off. If these cells are "
                    "meant to be blank, add a separator for each.",
                    row,
                )
            else:
                harmless.append(row)
        if harmless:
            self.table.notes.append(
                f"Rows that end early count as blank in the last columns: {places(harmless)}."
            )
