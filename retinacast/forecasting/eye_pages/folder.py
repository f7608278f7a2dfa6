"""The folder of eye pages. Pages are numbered, so that no patient id becomes a file name."""

import re
from collections.abc import Iterable
from pathlib import Path

from retinacast.errors import InputError
from retinacast.files import require_writable_folder, write_text

INDEX = "index.html"
_PAGE = re.compile(r"eye-\d{4,}\.html")
_OUR_MARK = b"<footer>retinacast "


def page_name(number: int) -> str:
    return f"eye-{number:04d}.html"


def check_report_folder(folder: Path) -> None:
    """Raise InputError now, and not after the work, if the pages can't go there."""
    require_writable_folder(folder)
    for path in _earlier_pages(folder):
        if not path.is_file() or _OUR_MARK not in path.read_bytes():
            raise InputError(
                f"{path} is not one of our pages, and would be replaced. Choose another --report."
            )


def write_pages(folder: Path, pages: Iterable[tuple[str, str]], index: str) -> None:
    """The earlier index goes first and the new one comes last, so an index never links to a stale page."""
    for path in _earlier_pages(folder):
        path.unlink()
    for name, page in pages:
        write_text(folder / name, page)
    write_text(folder / INDEX, index)


def _earlier_pages(folder: Path) -> list[Path]:
    pages = [path for path in folder.glob("eye-*.html") if _PAGE.fullmatch(path.name)]
    return [path for path in (folder / INDEX, *pages) if path.exists()]
