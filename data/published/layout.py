"""What the published data sets' readers share: finding their files and their photographs."""

import itertools
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinacast.data.tables.image_paths import IMAGE_SUFFIXES, files_under
from retinacast.data.tables.opening import tidy, within_limits
from retinacast.data.tables.table import Problem, Table, TableRow, counted
from retinacast.data.tables.text_files import read_bytes
from retinacast.data.tables.workbooks import open_workbook
from retinacast.errors import InputError


def find_sheet(source: Path, headers: Sequence[str]) -> tuple[Path, list[tuple[int, list[str]]]] | None:
    """The workbook at or in `source`, and the numbered rows of its sheet that starts with these headers."""
    if not source.is_dir():
        return _sheet_with(source, headers)
    for path in sorted(source.glob("[!~.]*.xlsx")):
        # A folder may hold any other workbook, locked or damaged, which is no concern of ours.
        with suppress(InputError, OSError):
            if path.is_file() and (found := _sheet_with(path, headers)):
                return found
    return None


def _sheet_with(path: Path, headers: Sequence[str]) -> tuple[Path, list[tuple[int, list[str]]]] | None:
    if workbook := open_workbook(path):
        for sheet in workbook.sheets:
            first = itertools.chain.from_iterable(itertools.islice(workbook.rows(sheet), 1))
            if set(headers) <= set(map(tidy, first)):
                return path, within_limits(workbook.rows(sheet), path)
    return None


def read_json(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def text_of(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(text_of, value))
    return "" if value is None else tidy(str(value).replace("\r\n", "\n").replace("\r", "\n"))


def photographs_by_stem(folder: Path, prefer: str = "") -> dict[str, str]:
    """Paths from `folder`. Of files with one stem, that with `prefer` in its path wins, else the first."""
    paths = [
        path.relative_to(folder) for path in files_under(folder) if path.suffix.lower() in IMAGE_SUFFIXES
    ]
    paths.sort(key=lambda path: prefer not in path.as_posix().lower())
    return {path.stem.casefold(): path.as_posix() for path in reversed(paths)}


def require_photographs(found: int, folder: Path, data_set: str) -> None:
    if not found:
        raise InputError(
            f"No photograph of {data_set} is under {folder}. Say where they are with --image-folder."
        )


def caption_table(
    name: str, folder: Path, header: Sequence[str], rows: Iterable[TableRow], data_set: str, prefer: str = ""
) -> Table:
    """Copies of these sets are often partial, so a row whose photograph is absent is skipped, not refused."""
    photographs = photographs_by_stem(folder, prefer)
    located: list[TableRow] = []
    table = Table(name, folder, header, located, notes=[f"Read {name} as {data_set}."])
    for row in rows:
        written = row.cells["image"].replace("\\", "/")
        exact = written if written and _is_file(folder / written) else None
        image = exact or photographs.get(Path(written).stem.casefold())
        located.append(TableRow(row.place, {**row.cells, "image": image or written}))
        if not image:
            table.absent.append(Problem("Its photograph is not in this copy.", (located[-1],)))
    require_photographs(len(located) - len(table.absent), folder, data_set)
    if table.absent:
        table.notes.append(f"This copy lacks {counted(len(table.absent), 'photograph')} of {len(located):,}.")
    return table


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
