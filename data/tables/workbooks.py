"""Workbooks as rows of text, so that they are read like a CSV file."""

import datetime
import io
import json
import math
import re
import subprocess
import sys
import warnings
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, iterparse

import numpy as np

from retinacast.data.tables.table import MAX_FILE_MEGABYTES, MAX_ROWS, quoted, read_bytes, too_many_rows
from retinacast.errors import InputError

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_MEMORY_MEGABYTES = 800
_LAST_ROW = 1_048_576
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_FILLED_ROW_END = re.compile(rb"</c>\s*</row>")
# Excel's built-in Chinese, Japanese and Korean formats for dates, which openpyxl takes for numbers.
_EAST_ASIAN_DATES = {*range(27, 32), 36, *range(50, 55), 57, 58}
_SAVE_AGAIN = "Save its table again as xlsx or CSV."
# The top left and bottom right of each merged block, as (row, column) from 0.
_Merges = list[tuple[tuple[int, int], tuple[int, int]]]


class Workbook(ABC):
    """A workbook whose sheets are read row by row, as the values that a spreadsheet would show."""

    path: Path
    sheets: list[str]
    hidden: set[str]

    def rows(self, name: str) -> Iterator[list[str]]:
        """A merged cell counts in each of its rows, and in those of its columns that rows above it fill."""
        with _explaining_errors(self.path):
            rows, merges = self._read(name)
            starts = defaultdict(list)
            for (top, left), (bottom, right) in merges:
                starts[top].append((bottom, left, right))
            spanning: list[tuple[int, range, str]] = []
            width = 0
            for number, row in enumerate(rows):
                if number >= _LAST_ROW:
                    raise ValueError("no spreadsheet has so many rows")
                spanning = [span for span in spanning if span[0] >= number] + [
                    (bottom, range(left, max(left + 1, min(right + 1, width))), row[left])
                    for bottom, left, right in starts.get(number, ())
                    if left < len(row)
                ]
                if any(row):
                    for _, columns, text in spanning:
                        row += [""] * (columns.stop - len(row))
                        row[columns.start : columns.stop] = [text] * len(columns)
                    width = max(width, max(place for place, cell in enumerate(row, start=1) if cell))
                yield row

    @abstractmethod
    def _read(self, name: str) -> tuple[Iterable[list[str]], _Merges]: ...


def open_workbook(path: Path) -> Workbook | None:
    """None if the file does not start as a workbook does, whatever its name."""
    with path.open("rb") as file:
        start = file.read(4)
    if start not in (_ZIP, _OLD_OFFICE):
        return None
    data = read_bytes(path)
    if start == _OLD_OFFICE:
        return _CalamineWorkbook(path, data)
    with _explaining_errors(path):
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = archive.namelist()
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_MEGABYTES * 10**6:
            raise InputError(
                f"{path} unpacks to over the limit of {MAX_FILE_MEGABYTES} MB. Save its table as CSV."
            )
        if "content.xml" in members:
            return _CalamineWorkbook(path, data, _ods_merges(archive.read("content.xml")))
        if "[Content_Types].xml" not in members:
            raise InputError(
                f"{path} is a zip archive, not a workbook. Unpack it, or export its table as CSV."
            )
        if "xl/workbook.bin" in members or b"purl.oclc.org/ooxml" in archive.read("xl/workbook.xml"):
            return _CalamineWorkbook(path, data)
        return _Xlsx(path, data, archive)


def cell_text(value: object) -> str:
    """A typed cell of a workbook or a DataFrame."""
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return _number_text(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(cell_text, value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _number_text(value: float | np.floating) -> str:
    if math.isnan(value):
        return ""
    if value.is_integer():
        # Past this size a float has lost its last digits, and an id must show that it was rounded.
        exact = abs(float(value)) < (2**24 if isinstance(value, np.float32) else 1e15)
        return str(int(value)) if exact else np.format_float_scientific(value, trim="-")
    text = str(value)
    # The extra zero keeps a true 1.234 from looking like a thousand and more.
    return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text


class _Xlsx(Workbook):
    """calamine would lose the zeros of an id shown as 007, and leave uncomputed formulas blank."""

    def __init__(self, path: Path, data: bytes, archive: zipfile.ZipFile) -> None:
        self.path, self._data, self._archive = path, data, archive
        self._values = self._load(data_only=True)
        self.sheets = [sheet.title for sheet in self._values.worksheets]
        self.hidden = {sheet.title for sheet in self._values.worksheets if sheet.sheet_state != "visible"}

    def _read(self, name: str) -> tuple[Iterable[list[str]], _Merges]:
        """A formula that was never computed is its text."""
        from openpyxl.utils import range_boundaries

        # openpyxl's streaming mode tells neither of merged cells nor, beside values, of formulas.
        xml = self._archive.read(self._values[name]._worksheet_path)
        # Parsing this many rows, only to refuse them, would take most of a minute.
        if len(_FILLED_ROW_END.findall(xml)) > MAX_ROWS + 1:
            raise too_many_rows(self.path)
        blocks = (range_boundaries(block.decode()) for block in _MERGED.findall(xml))
        merges = [((top - 1, left - 1), (bottom - 1, right - 1)) for left, top, right, bottom in blocks]
        values = _cells(self._values[name])
        if not re.search(rb"[<:]f[ >]", xml):
            return (list(map(self._text, cells)) for cells in values), merges
        rows = (
            [
                self._text(formula if cell.value is None and cell.data_type != "str" else cell)
                for cell, formula in zip(cells, formulas, strict=True)
            ]
            for cells, formulas in zip(values, _cells(self._formulas[name]), strict=True)
        )
        return rows, merges

    def _text(self, cell: Any) -> str:
        value = cell.value
        if isinstance(value, str) and "_x" in value:
            # Excel writes a control character as _x000D_. Other such text may be a name: img_x1024_a.jpg.
            value = re.sub(r"_x(00[01][0-9A-F])_", lambda escape: chr(int(escape[1], 16)), value)
        if type(value) not in (int, float):
            return cell_text(value)
        if cell.style_array.numFmtId in _EAST_ASIAN_DATES:
            from openpyxl.utils.datetime import from_excel

            return cell_text(from_excel(value, self._values.epoch))
        # An id of 007 is often the number 7 with the format 000.
        padded = value % 1 == 0 and set(cell.number_format) == {"0"}
        return cell_text(value).zfill(len(cell.number_format) if padded else 0)

    @cached_property
    def _formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, data_only: bool) -> Any:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            return openpyxl.load_workbook(
                io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False
            )


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs declare a size that would cut the sheet short.
    sheet.reset_dimensions()
    return sheet.iter_rows()


class _CalamineWorkbook(Workbook):
    """The formats that openpyxl does not read: xls, xlsb, strict xlsx, and ods, whose merges are given."""

    def __init__(self, path: Path, data: bytes, ods_merges: Mapping[str, _Merges] | None = None) -> None:
        program, limit = Path(__file__).with_name("calamine_process.py"), _MAX_MEMORY_MEGABYTES
        command = [sys.executable, "-P", str(program), str(limit), "excel" if ods_merges is None else "ods"]
        result = subprocess.run(command, input=data, capture_output=True, check=False)
        error = result.stderr.decode(errors="replace").strip()
        if result.returncode and re.search("memory allocation|MemoryError", error):
            raise InputError(
                f"{path} is over the limit of {limit} MB of memory. Delete any stray cell far from its "
                "table, or save the table as CSV."
            )
        if result.returncode and ("PasswordError" in error or "EncryptedPackage".encode("utf-16-le") in data):
            raise InputError(f"{path} has a password. Save a copy without one.")
        if result.returncode:
            raise _unreadable(path, error.rpartition("\n")[2])
        self.path, self._sheets = path, json.loads(result.stdout)
        self.sheets, self._ods_merges = list(self._sheets), ods_merges or {}
        self.hidden = {name for name, sheet in self._sheets.items() if sheet["hidden"]}

    def _read(self, name: str) -> tuple[Iterable[list[str]], _Merges]:
        sheet = self._sheets[name]
        merges = self._ods_merges.get(name, sheet["merges"])
        return (list(map(cell_text, row)) for row in sheet["rows"]), merges


def _ods_merges(xml: bytes) -> dict[str, _Merges]:
    """By sheet. calamine does not give them."""
    sheets: dict[str, _Merges] = {}
    merges: _Merges = []
    row = column = 0
    for _, element in iterparse(io.BytesIO(xml)) if b"-spanned=" in xml else ():
        if element.tag in (f"{_ODS}table-cell", f"{_ODS}covered-table-cell"):
            down, across = (_count(element, name) - 1 for name in ("rows-spanned", "columns-spanned"))
            if down or across:
                merges.append(((row, column), (row + down, column + across)))
            column += _count(element, "columns-repeated")
        elif element.tag == f"{_ODS}table-row":
            row, column = row + _count(element, "rows-repeated"), 0
            element.clear()
        elif element.tag == f"{_ODS}table":
            sheets[element.get(f"{_ODS}name", "")], merges, row = merges, [], 0
    return sheets


def _count(element: Any, name: str) -> int:
    return int(element.get(f"{_ODS}number-{name}", 1))


def _unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} could not be read as a workbook: {quoted(cause, 200)}. {_SAVE_AGAIN}")


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ParseError) as error:
        raise InputError(f"{path} is damaged. {_SAVE_AGAIN}") from error
    except Exception as error:
        raise _unreadable(path, f"{type(error).__name__}: {error}") from error
