"""Sizes past which a table is refused. Each is far above real use; docs/tables.md lists them."""

from pathlib import Path

from retinacast.errors import InputError

MAX_FILE_MEGABYTES = 200
MAX_UNPACKED_WORKBOOK_MEGABYTES = 200
MAX_ROWS = 500_000
MAX_COLUMNS = 1_000
MAX_CELLS = 20_000_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_ROWS_ABOVE_HEADER = 50
MAX_VISITS_PER_EYE = 500
MAX_MONTHS = 1_800
MAX_KEYWORD_CHARACTERS = 1_000
MAX_DESCRIPTION_CHARACTERS = 10_000


def too_many_rows(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Divide it by patient.")
