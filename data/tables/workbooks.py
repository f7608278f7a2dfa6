"""Workbooks as rows of text."""

import io
import re
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from retinacast.data.tables import limits
from retinacast.data.tables.text_files import read_bytes
from retinacast.data.tables.values import cell_text
from retinacast.errors import InputError

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})"')
_FILLED_ROW_END = re.compile(rb"</c>\s*</row>")
_LAST_ROW = 1_048_576
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# The first and last row, from 1, and the column, from 0, of each cell that is merged downwards.
_Merges = list[tuple[int, int, int]]


class Workbook(ABC):
    """A workbook whose sheets are read row by row, as the values that a spreadsheet would show."""

    path: Path
    sheets: list[str]
    hidden: set[str]

    def rows(self, name: str) -> Iterator[list[str]]:
        """A merged cell counts in each of its rows."""
        with _refusing_damage(self.path):
            rows, merges = self._read(name)
            starts: dict[int, dict[int, int]] = defaultdict(dict)
            for first, last, column in merges:
                starts[first][column] = last
            spanning: dict[int, tuple[int, str]] = {}
            for number, row in enumerate(rows, start=1):
                if number > _LAST_ROW:
                    raise ValueError("no spreadsheet has such a row")
                spanning = {column: span for column, span in spanning.items() if span[0] >= number}
                for column, (_, text) in spanning.items() if any(row) else ():
                    row += [""] * (column + 1 - len(row))
                    row[column] = text
                for column, last in starts.get(number, {}).items():
                    spanning[column] = last, row[column] if column < len(row) else ""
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
    with _refusing_damage(path):
        if start == _OLD_OFFICE:
            if "EncryptedPackage".encode("utf-16-le") in data:
                raise _locked(path)
            return _OtherWorkbook(path, data)
        archive = zipfile.ZipFile(io.BytesIO(data))
        limit = limits.MAX_UNPACKED_WORKBOOK_MEGABYTES
        if sum(member.file_size for member in archive.infolist()) > limit * 10**6:
            raise InputError(f"{path} unpacks to over the limit of {limit} MB. Save its table as CSV.")
        if {"content.xml", "xl/workbook.bin"} & set(archive.namelist()):
            return _OtherWorkbook(path, data, has_merges="content.xml" not in archive.namelist())
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError(
                f"{path} is a zip archive, not a workbook. Unpack it, or export its table as CSV."
            )
        return _Xlsx(path, data, archive)


class _Xlsx(Workbook):
    """calamine would lose the zeros of an id shown as 007, and leave #REF! and uncomputed formulas blank."""

    def __init__(self, path: Path, data: bytes, archive: zipfile.ZipFile) -> None:
        self.path, self._data, self._archive = path, data, archive
        self._values = self._load(data_only=True)
        self.sheets = [sheet.title for sheet in self._values.worksheets]
        self.hidden = {sheet.title for sheet in self._values.worksheets if sheet.sheet_state != "visible"}

    def _read(self, name: str) -> tuple[Iterable[list[str]], _Merges]:
        """A formula that was never computed is its text."""
        from openpyxl.utils import column_index_from_string

        # openpyxl's streaming mode tells neither of merged cells nor, beside values, of formulas.
        xml = self._archive.read(self._values[name]._worksheet_path)
        # Parsing this many rows, only to refuse them, would take most of a minute.
        if len(_FILLED_ROW_END.findall(xml)) > limits.MAX_ROWS + 1:
            raise limits.too_many_rows(self.path)
        merges = [
            (int(first), int(last), column_index_from_string(column.decode()) - 1)
            for column, first, last in _MERGED.findall(xml)
        ]
        values = _cells(self._values[name])
        if not re.search(rb"[<:]f[ >]", xml):
            return (list(map(_text, cells)) for cells in values), merges
        rows = (
            [
                _text(formula if cell.value is None and cell.data_type != "str" else cell)
                for cell, formula in zip(cells, formulas, strict=True)
            ]
            for cells, formulas in zip(values, _cells(self._formulas[name]), strict=True)
        )
        return rows, merges

    @cached_property
    def _formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, data_only: bool) -> Any:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            return openpyxl.load_workbook(
                io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False
            )


class _OtherWorkbook(Workbook):
    """xls, xlsb and ods."""

    def __init__(self, path: Path, data: bytes, has_merges: bool = True) -> None:
        import python_calamine as calamine

        self.path, self._has_merges = path, has_merges
        try:
            self._book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        except calamine.PasswordError as error:
            raise _locked(path) from error
        sheets = [
            sheet for sheet in self._book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        self.sheets = [sheet.name for sheet in sheets]
        self.hidden = {sheet.name for sheet in sheets if sheet.visible != calamine.SheetVisibleEnum.Visible}

    def _read(self, name: str) -> tuple[Iterable[list[str]], _Merges]:
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=self._has_merges)
        merges = [
            (top + 1, bottom + 1, left)
            for (top, left), (bottom, right) in (sheet.merged_cell_ranges if self._has_merges else ())
            if left == right
        ]
        return ([cell_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)), merges


def _locked(path: Path) -> InputError:
    return InputError(f"{path} has a password. Save a copy without one.")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, GeneratorExit):
        raise
    except (
        BaseException
    ) as error:  # Damage surfaces as any error of zipfile, zlib or XML, or as a Rust panic.
        raise InputError(
            f"{path} is damaged, or is not a workbook. Save its table again as xlsx or CSV."
        ) from error


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs declare a size that would cut the sheet short.
    sheet.reset_dimensions()
    return sheet.iter_rows()


def _text(cell: Any) -> str:
    text = cell_text(cell.value)
    # An id of 007 is often the number 7 with the format 000.
    padded = type(cell.value) in (int, float) and cell.value % 1 == 0 and set(cell.number_format) == {"0"}
    return text.zfill(len(cell.number_format)) if padded else text
