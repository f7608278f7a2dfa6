"""xlsx workbooks as rows of text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from retinacast.data.tables import limits
from retinacast.data.tables.text_files import read_bytes
from retinacast.errors import InputError

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})"')
_FILLED_ROW_END = re.compile(rb"</c>\s*</row>")
_LAST_ROW = 1_048_576


class Workbook:
    """A workbook whose sheets are read row by row, as the values that a spreadsheet would show."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = read_bytes(path)
        with self._refusing_damage():
            self._archive = zipfile.ZipFile(io.BytesIO(self._data))
            limit = limits.MAX_UNPACKED_WORKBOOK_MEGABYTES
            if sum(member.file_size for member in self._archive.infolist()) > limit * 10**6:
                raise InputError(f"{path} unpacks to over the limit of {limit} MB. Save its table as CSV.")
            self._values = self._load(data_only=True)
            self.sheets: list[str] = [sheet.title for sheet in self._values.worksheets]
            self.hidden = {sheet.title for sheet in self._values.worksheets if sheet.sheet_state != "visible"}

    def rows(self, name: str) -> Iterator[list[str]]:
        """A merged cell counts in each of its rows, and a formula that was never computed is its text."""
        from openpyxl.utils import column_index_from_string

        with self._refusing_damage():
            # openpyxl's streaming mode tells neither of merged cells nor, beside values, of formulas.
            xml = self._archive.read(self._values[name]._worksheet_path)
            # Parsing this many rows, only to refuse them, would take most of a minute.
            if len(_FILLED_ROW_END.findall(xml)) > limits.MAX_ROWS + 1:
                raise limits.too_many_rows(self.path)
            merges: dict[int, dict[int, int]] = {}
            for column, first, last in _MERGED.findall(xml):
                merges.setdefault(int(first), {})[column_index_from_string(column.decode()) - 1] = int(last)
            formulas = _cells(self._formulas[name]) if re.search(rb"[<:]f[ >]", xml) else None
            spanning: dict[int, tuple[int, str]] = {}
            for number, cells in enumerate(_cells(self._values[name]), start=1):
                if number > _LAST_ROW:
                    raise ValueError("no spreadsheet has such a row")
                written = next(formulas) if formulas else cells
                row = [
                    _text(source if cell.value is None and cell.data_type != "str" else cell)
                    for cell, source in zip(cells, written, strict=True)
                ]
                spanning = {column: span for column, span in spanning.items() if span[0] >= number}
                for column, (_, text) in spanning.items() if any(row) else ():
                    row += [""] * (column + 1 - len(row))
                    row[column] = text
                for column, last in merges.get(number, {}).items():
                    spanning[column] = last, row[column] if column < len(row) else ""
                yield row

    @cached_property
    def _formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, data_only: bool) -> Any:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            return openpyxl.load_workbook(
                io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False
            )

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Damage surfaces as any error of zipfile, zlib, XML or openpyxl.
            raise InputError(
                f"{self.path} is damaged, or is not an xlsx workbook. Save it again as xlsx or CSV."
            ) from error


def is_workbook(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path} could not be read: {error.strerror or error}.") from error
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain xlsx or CSV.")
    return start == b"PK\x03\x04"


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs declare a size that would cut the sheet short.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if value % 1 == 0 and abs(value) < 1e15:
        # An id of 007 is often the number 7 with the format 000.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    # The extra zero keeps a true 1.234 from looking like a thousand and more.
    return repr(value) + ("0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", repr(value)) else "")
