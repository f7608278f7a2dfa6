"""From a file or a DataFrame to a `Table`: its sheet or delimiter, its header, and its rows."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from retinacast.data.tables import limits
from retinacast.data.tables.columns import names_in
from retinacast.data.tables.formats import refuse_other_formats
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Problem, Table, TableRow, counted, places, quoted, some
from retinacast.data.tables.text_files import DELIMITERS, decode, read_bytes, text_rows
from retinacast.data.tables.wide import with_a_row_for_each_eye
from retinacast.data.tables.workbooks import Workbook, open_workbook
from retinacast.errors import InputError, unknown_name
from retinacast.files import unguard_formula

DATAFRAME_NAME = "the DataFrame"
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060]")
_EXCEL_TEXT = re.compile(r'="(\w*)"')


def open_table(path: Path, options: TableOptions) -> Table:
    if workbook := open_workbook(path):
        sheet = _choose_sheet(workbook, options)
        notes = [f"Read the sheet {quoted(sheet)}."] if len(workbook.sheets) > 1 else []
        rows = within_limits(workbook.rows(sheet), path)
        # A sheet's rows end at their last filled cell, which does not make them short.
        return _table(path, rows, notes, options, ragged=True)
    data = read_bytes(path)
    refuse_other_formats(data, path)
    text, notes = decode(data, str(path), options.encoding)
    start = text[:100_000]
    delimiter = max(
        DELIMITERS, key=lambda mark: _find_header(text_rows(start, str(path), mark, strict=False), options)[0]
    )
    return _table(path, within_limits(text_rows(text, str(path), delimiter), path), notes, options)


def open_dataframe(frame: object, options: TableOptions) -> Table:
    """Rows are numbered from 0, by position. Image paths start from the working folder."""
    from retinacast.data.tables.dataframes import dataframe_rows  # narwhals is slow to import.

    name = Path(DATAFRAME_NAME)
    return _table(name, within_limits(dataframe_rows(frame), name, first_number=-1), [], options)


def tidy(cell: str) -> str:
    """A cell without padding, invisible marks, or the guards that keep it text in a spreadsheet."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    cell = cell.strip()
    if cell[:1] == "=" and (guarded := _EXCEL_TEXT.fullmatch(cell)):
        return guarded[1]
    return unguard_formula(cell).strip()


def within_limits(
    rows: Iterable[list[str]], path: Path, first_number: int = 1
) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, tidied, with their numbers."""
    kept, cells = [], 0
    for number, row in enumerate(rows, start=first_number):
        cells += len(row) + 1
        if cells > limits.MAX_CELLS:
            raise InputError(f"{path} is over the limit of {limits.MAX_CELLS:,} cells.")
        if not "".join(row).strip():
            continue
        if any(row[limits.MAX_COLUMNS :]):
            raise InputError(f"{path}, row {number} is over the limit of {limits.MAX_COLUMNS:,} columns.")
        kept.append((number, row[: limits.MAX_COLUMNS]))
        if len(kept) > limits.MAX_ROWS + 1:
            raise limits.too_many_rows(path)
    return [(number, [tidy(cell) for cell in row]) for number, row in kept]


def _find_header(rows: Iterable[Sequence[str]], options: TableOptions) -> tuple[tuple[int, int], int]:
    """(names recognised, cells filled) for the likeliest header among the first rows, and its index."""
    scores = [
        (len(names_in(row[: limits.MAX_COLUMNS], options)), sum(map(bool, row)))
        for row in itertools.islice(rows, limits.MAX_ROWS_ABOVE_HEADER + 1)
    ] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _choose_sheet(workbook: Workbook, options: TableOptions) -> str:
    if options.sheet is not None:
        if options.sheet not in workbook.sheets:
            raise unknown_name("sheet", options.sheet, workbook.sheets)
        return options.sheet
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
    numbered: Sequence[tuple[int, list[str]]],
    notes: list[str],
    options: TableOptions,
    ragged: bool = False,
) -> Table:
    if not numbered:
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
                    "a header, and put quotation marks round a cell that holds the separator."
                )
                problems.append(Problem(reason, (row,)))
    if repeats:
        notes.append(f"Passed over the header where it is repeated: {places(repeats)}.")
    filled = {name for row in body for name in row.cells}
    header = [name for name, cell in zip(header, written, strict=True) if cell or name in filled]
    return with_a_row_for_each_eye(
        Table(path.name, path.parent, header, body, problems, notes=notes), options
    )
