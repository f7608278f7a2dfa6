"""From a text file, a sheet or a DataFrame to a `Table`: its delimiter, its header, and its rows."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import chardet
import numpy as np

from retinacast.data.tables.columns import names_in
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINE_CHARACTERS,
    MAX_ROWS,
    MAX_ROWS_ABOVE_HEADER,
    Problem,
    Table,
    TableRow,
    counted,
    places,
    quoted,
    read_bytes,
    some,
    too_many_rows,
)
from retinacast.data.tables.workbooks import Workbook, cell_text
from retinacast.errors import InputError, unknown_name
from retinacast.files import unguard_formula

DATAFRAME_NAME = "the DataFrame"
ACCEPTED = "a CSV or TSV file, or an xlsx, xls or ods workbook"
_DELIMITERS = (",", ";", "\t", "|")
# A table has little prose to judge by, and each further candidate makes the common ones less sure.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "gb18030", "cp1251", "cp932", "cp949"),
)
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060]")
_UNTIDY = re.compile(r"[='\x80-\U0010ffff]")
_EXCEL_TEXT = re.compile(r'="(\w*)"')


def open_sheet(workbook: Workbook, options: TableOptions) -> Table:
    sheet = _likeliest_sheet(workbook, options) if options.sheet is None else options.sheet
    if sheet not in workbook.sheets:
        raise unknown_name("sheet", sheet, workbook.sheets)
    notes = [f"Read the sheet {quoted(sheet)}."] if len(workbook.sheets) > 1 else []
    # A sheet's rows end at their last filled cell, which does not make them short.
    return _table(workbook.path, workbook.rows(sheet), notes, options, ragged=True)


def open_text(path: Path, options: TableOptions) -> Table:
    text, notes = decode(read_bytes(path), str(path), options.encoding)
    start = text[:100_000]
    delimiter = max(
        _DELIMITERS,
        key=lambda mark: _find_header(_text_rows(start, str(path), mark, strict=False), options)[0],
    )
    return _table(path, _text_rows(text, str(path), delimiter), notes, options)


def tidy(cell: str) -> str:
    """A cell without padding, invisible marks, or the guards that keep it text in a spreadsheet."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    cell = cell.strip()
    if cell[:1] == "=" and (guarded := _EXCEL_TEXT.fullmatch(cell)):
        return guarded[1]
    return unguard_formula(cell).strip() if cell[:1] == "'" else cell


def within_limits(
    rows: Iterable[list[str]], path: Path, first_number: int = 1
) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, tidied, with their numbers."""
    kept, cells = [], 0
    for number, row in enumerate(rows, start=first_number):
        cells += len(row) + 1
        if cells > MAX_CELLS:
            raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells.")
        if not "".join(row).strip():
            continue
        if any(row[MAX_COLUMNS:]):
            raise InputError(f"{path}, row {number} is over the limit of {MAX_COLUMNS:,} columns.")
        kept.append((number, row[:MAX_COLUMNS]))
        if len(kept) > MAX_ROWS + 1:
            raise too_many_rows(path)
    return [
        (number, list(map(tidy if _UNTIDY.search("".join(row)) else str.strip, row))) for number, row in kept
    ]


def _find_header(rows: Iterable[Sequence[str]], options: TableOptions) -> tuple[tuple[int, int], int]:
    """(names recognised, cells filled) for the likeliest header among the first rows, and its index."""
    scores = [
        (len(names_in(row[:MAX_COLUMNS], options)), sum(map(bool, row)))
        for row in itertools.islice(rows, MAX_ROWS_ABOVE_HEADER + 1)
    ] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _likeliest_sheet(workbook: Workbook, options: TableOptions) -> str:
    visible = [sheet for sheet in workbook.sheets if sheet not in workbook.hidden]
    if not visible:
        raise InputError(f"{workbook.path} has no visible sheet. Name one with --sheet.")
    scores = {sheet: _find_header(workbook.rows(sheet), options)[0] for sheet in visible}
    best = max(visible, key=scores.__getitem__)
    candidates = [sheet for sheet in visible if scores[sheet][0] >= max(1, min(4, scores[best][0]))]
    if len(candidates) > 1:
        raise InputError(
            f"{workbook.path} has tables on the sheets {some(map(quoted, candidates), 20)}. "
            "Choose with --sheet."
        )
    return best


def _table(
    path: Path,
    rows: Iterable[list[str]],
    notes: list[str],
    options: TableOptions,
    ragged: bool = False,
    first_number: int = 1,
) -> Table:
    if not (numbered := within_limits(rows, path, first_number)):
        raise InputError(f"{path} is empty.")
    _, start = _find_header((cells for _, cells in numbered), options)
    header_number, written = numbered[start]
    if start:
        notes.append(f"Took row {header_number} as the header, and passed over the text above it.")
    uses = Counter(written)
    header = [
        cell if cell and uses[cell] == 1 else f"{cell} (column {position})".strip()
        for position, cell in enumerate(written, start=1)
    ]
    width = 0 if ragged else max((place for place, cell in enumerate(written, start=1) if cell), default=0)
    body, repeats, problems = [], [], []
    for number, cells in numbered[start + 1 :]:
        row = TableRow(
            f"row {number}",
            {name: cell for name, cell in zip(header, cells, strict=False) if cell},
            tuple(header[len(cells) : width]),
        )
        if cells == written:
            repeats.append(row)
        elif any(cells):
            body.append(row)
            if any(cells[len(header) :]):
                reason = (
                    f"It has {counted(len(cells), 'cell')} under a header of {len(header)}. Give each column "
                    "a header, and put quotation marks around a cell that holds the separator."
                )
                problems.append(Problem(reason, (row,)))
    if repeats:
        notes.append(f"Passed over the header where it is repeated: {places(repeats)}.")
    filled = {name for row in body for name in row.cells}
    header = [name for name, cell in zip(header, written, strict=True) if cell or name in filled]
    return Table(path.name, path.parent, header, body, problems, notes=notes)


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be inferred."""
    chosen = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
    try:
        text = data.decode(chosen).lstrip("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {chosen} is not a text encoding. Try utf-8 or cp1252.") from error
    except ValueError as error:
        raise InputError(
            f"{name} is not text in {chosen}. Name its encoding with --encoding, or export it as {ACCEPTED}."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{name} has a zero byte in line {line}, so it is damaged or has another format. Export it as "
            f"{ACCEPTED}."
        )
    # Old Windows programs end a file with Ctrl-Z.
    text = text.rstrip("\x1a")
    is_inferred = not (encoding or chosen.lower().startswith("utf"))
    if is_inferred and (foreign := re.search(r"\w{0,20}[^\0-\x7f]\w*", text)):
        advice = f"If {quoted(foreign[0], 30)} looks wrong, pass --encoding."
        return text, [f"{name} is not UTF-8 and was read as {chosen}. {advice}"]
    return text, []


def _text_rows(text: str, name: str, delimiter: str, *, strict: bool = True) -> Iterator[list[str]]:
    """Every row, blank ones too, so that they are numbered as a spreadsheet numbers them."""
    number = 0
    try:
        for row in csv.reader(_lines(text, name), delimiter=delimiter, skipinitialspace=True, strict=strict):
            number += 1
            yield row
    except csv.Error as error:
        # Read leniently, a stray quote would swallow the rows after it.
        cause = (
            f"a cell is over the limit of {csv.field_size_limit():,} characters, or a quotation mark is open"
            if "field limit" in str(error)
            else "a quotation mark is left open or has text after it"
        )
        raise InputError(f"{name}, row {number + 1}: {cause}.") from error


def _lines(text: str, name: str) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), encoding="utf-8", newline=None)
    while line := stream.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name} has a line over the limit of {MAX_LINE_CHARACTERS:,} characters.")
        yield line


def open_dataframe(native: Any, options: TableOptions) -> Table:
    """Rows are numbered from 0, by position. The named levels of a pandas index are columns too."""
    import narwhals as nw  # It is slow to import.

    try:
        frame = nw.from_native(native)
    except TypeError as error:
        raise InputError(
            f"A table is a path, or a pandas or Polars DataFrame, but this is a {type(native).__name__}."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise InputError("The DataFrame has two columns with the same name. Rename one of them.") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if (index := nw.maybe_get_index(frame)) is not None:
        named = [name for name in index.names if name is not None and name not in frame.columns]
        frame = nw.from_native(native.reset_index(level=named)) if named else frame
    header, body = [*map(cell_text, frame.columns)], zip(*map(_texts, frame.iter_columns()), strict=True)
    return _table(
        Path(DATAFRAME_NAME), itertools.chain([header], map(list, body)), [], options, first_number=-1
    )


def _texts(column: Any) -> list[str]:
    # Widened to a Python float, a single-precision 14.1 would be 14.100000381.
    single = str(column.dtype) == "Float32"
    return [
        "" if blank else cell_text(np.float32(value) if single else value)
        for value, blank in zip(column.to_list(), column.is_null().to_list(), strict=True)
    ]
