"""A program that prints the sheets of the workbook on its standard input, as JSON.

calamine lays out every cell up to the furthest filled one, so one stray cell can take gigabytes, and it
ends the process when memory runs out. So it runs here, under the limit in megabytes that is the argument.
"""

import datetime
import io
import json
import sys

import python_calamine as calamine


def _typed(value: object) -> object:
    if isinstance(value, calamine.CellError):
        return value.value
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)


def _trimmed(row: list[object]) -> list[object]:
    if row.count("") == len(row):
        return []
    while row[-1] == "":
        row.pop()
    return row


def _sheets(data: bytes, has_merges: bool) -> dict[str, object]:
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets: dict[str, object] = {}
    for about in book.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=has_merges)
            rows = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
            indent = [""] * (sheet.start[1] if sheet.start else 0)
            sheets[about.name] = {
                "hidden": about.visible != calamine.SheetVisibleEnum.Visible,
                "merges": sheet.merged_cell_ranges if has_merges else [],
                "rows": [_trimmed([*indent, *row]) for row in rows],
            }
    return sheets


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = int(sys.argv[1]) * 10**6
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
    print(json.dumps(_sheets(sys.stdin.buffer.read(), sys.argv[2] != "ods"), default=_typed))
