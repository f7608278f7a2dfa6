"""A visit's further columns, found by name as forgivingly as our own."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from retinacast.data.tables.columns import plain_header

Value = TypeVar("Value")


def spellings(headers: Iterable[str]) -> dict[str, str]:
    """Plain form -> header, except where two headers share that form: those must be named exactly."""
    forms = {header: plain_header(header) for header in headers}
    uses = Counter(forms.values())
    return {form: header for header, form in forms.items() if form and uses[form] == 1}


class FurtherCells(Mapping[str, Value]):
    """Cells by header, so that a model trained on "IOP" finds a table's "iop"."""

    def __init__(self, cells: dict[str, Value], headers: Mapping[str, str]) -> None:
        self._cells, self._headers = cells, headers

    def __getitem__(self, name: str) -> Value:
        return self._cells[name if name in self._cells else self._headers[plain_header(name)]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return repr(self._cells)
