"""Numbers with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable

from retinacast.data.tables.cells import CellError
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Table, quoted

_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


class Numbers:
    """Reads a table's numbers. In 1,234 the mark is judged by its column, and else by the whole table."""

    def __init__(self, table: Table, headers: Iterable[str], options: TableOptions) -> None:
        self._stated = {"point": ".", "comma": ",", None: None}[options.decimal]
        self._marks = {
            header: _decimal_marks({row.cells.get(header, "") for row in table.rows}) for header in headers
        }
        self._table_marks = set().union(*self._marks.values())

    def read(self, text: str, header: str) -> float | None:
        """None where the text is not a finite number."""
        text = _plain(text)
        marks = [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
        if not marks:
            return None
        either = _EITHER.fullmatch(text)
        mark = self._settle(text, either[1], header) if either else marks[0]
        value = float(re.sub(rf"[^0-9eE{mark}+-]", "", text).replace(",", "."))
        return value if math.isfinite(value) else None

    def _settle(self, text: str, mark: str, header: str) -> str:
        if self._stated:
            return self._stated
        if len(self._marks[header]) == 1:
            return min(self._marks[header])
        if mark in (self._table_marks or {"."}):
            return mark
        raise CellError(
            f"{quoted(text)} under {quoted(header)} could be a decimal or thousands. "
            "Pass --decimal point or --decimal comma."
        )


def _plain(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")


def _decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks of the cells that can be read in one way only."""
    fits = ([mark for mark, form in _FORMS.items() if form.fullmatch(_plain(text))] for text in texts)
    return {marks[0] for marks in fits if len(marks) == 1}
