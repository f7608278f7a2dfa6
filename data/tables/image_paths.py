"""Finding the file that a cell names, whichever system wrote the cell."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retinacast.console import remark
from retinacast.data.tables.cells import CellError
from retinacast.data.tables.table import quoted, some

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".dcm")
_SYSTEM_FOLDERS = (".", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")


class ImageFinder:
    """An exact name wins. Failing that, case, Unicode form and a missing extension are forgiven."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.moved: dict[Path, tuple[str, ...]] = {}
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._folders: dict[tuple[str, ...], Path | None] = {(): self.folder}

    def find(self, text: str) -> Path:
        parts = Path(text.strip('"').replace("\\", "/")).parts
        if path := self._file(parts):
            return path
        if parts and re.fullmatch(r"/+|[A-Za-z]:", parts[0]):
            # An absolute path from another computer: its end may lie under the table's folder.
            for start in range(1, len(parts)):
                if path := self._file(parts[start:]):
                    if self.moved.setdefault(path, parts) != parts:
                        raise CellError(
                            f"{quoted(text, 200)} is not there, and its end, {path}, is also the end of "
                            "another path. Write the paths from the table's folder."
                        )
                    return path
        absent = 1 < len(parts) < 64 and self._folder(parts[:-1]) is None
        raise CellError(
            f"The photograph {quoted(text, 200)} was not found{', nor was its folder' if absent else ''}. "
            f"Paths start from {self.folder}, or from --image-folder."
        )

    def has(self, text: str) -> bool:
        try:
            return bool(self.find(text))
        except CellError:
            return False

    def _file(self, parts: tuple[str, ...]) -> Path | None:
        folder = self._folder(parts[:-1]) if 0 < len(parts) < 64 else None
        path = self._child(folder, parts[-1], IMAGE_SUFFIXES) if folder else None
        # Unlike Path's, these tests answer False for a name that is too long.
        return path if path and os.path.isfile(path) else None  # noqa: PTH113

    def _folder(self, parts: tuple[str, ...]) -> Path | None:
        if parts not in self._folders:
            parent = self._folder(parts[:-1])
            child = self._child(parent, parts[-1], ()) if parent else None
            self._folders[parts] = Path(os.path.realpath(child)) if child else None
        return self._folders[parts]

    def _child(self, folder: Path, name: str, suffixes: tuple[str, ...]) -> Path | None:
        if os.path.exists(folder / name):  # noqa: PTH110
            return folder / name
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for entry in sorted(folder.iterdir()):
                    self._listings[folder][folded(entry.name)].append(entry.name)
        listing, key = self._listings[folder], folded(name)
        matches = listing.get(key) or [match for end in suffixes for match in listing.get(key + end, ())]
        if len(matches) > 1:
            raise CellError(f"{quoted(name)} could be any of {some(map(quoted, matches))} in {folder}.")
        return folder / matches[0] if matches else None


def _note_unopened(error: OSError) -> None:
    remark(f"Note: Passed over the folder {error.filename}, which could not be opened: {error.strerror}.")


def files_under(folder: Path, on_unopened: Callable[[OSError], None] = _note_unopened) -> list[Path]:
    """Every file at any depth, in order, without hidden ones and those of the operating system."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=on_unopened, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_SYSTEM_FOLDERS))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def relative_name(path: Path, folder: Path) -> str:
    """A photograph's cell in a table that is written to `folder`, so that the table can be read back."""
    with suppress(ValueError):  # On Windows, another drive.
        path = Path(os.path.relpath(path, folder))
    return os.fsencode(path.as_posix()).decode(errors="replace")


def folded(name: str) -> str:
    """Equal for names that a file system could take for the same."""
    return unicodedata.normalize("NFC", name).casefold()
