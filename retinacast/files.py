"""Writing files whole or not at all, and the cache of arrays on disk."""

import csv
import hashlib
import json
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy

from retinacast.errors import InputError

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` when the block ends without an error."""
    temporary = path.parent / f".{uuid.uuid4().hex[:12]}.partial{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def make_private(path: Path) -> None:
    """Let only its owner open a file or folder that tells of patients, unless RETINACAST_SHARE_FILES is 1."""
    if os.environ.get("RETINACAST_SHARE_FILES") != "1":
        with suppress(PermissionError):  # A disk that has no permissions, such as a USB stick, refuses.
            path.chmod(path.stat().st_mode & ~0o077)


def require_writable_folder(folder: Path) -> None:
    """Raise InputError now, and not after the work, if files could not be written in `folder`."""
    try:
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, where a folder is needed.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{folder} could not be written: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def guard_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard_formula(text: str) -> str:
    """Undo `guard_formula`, so that our own tables read back as they were."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows of a plain CSV file, by header."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write UTF-8 CSV. Strings are guarded against formulas, so pass numbers as numbers; None is blank."""

    def cell(value: object) -> object:
        return guard_formula(value) if isinstance(value, str) else value

    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*parts: object) -> str:
    """A stable key for values that have a stable `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class ArrayCache:
    """Named arrays under a content key. A damaged entry fails its checksum and reads as absent.

    An entry is a safetensors file and its CRC-32, which opens several times faster than NumPy's own format.
    """

    def __init__(self, name: str) -> None:
        root = os.environ.get("RETINACAST_CACHE") or platformdirs.user_cache_dir("retinacast")
        self.folder = Path(root, name)
        with suppress(OSError):  # `put` reports a cache that can't be written, and reading needs none.
            self.folder.mkdir(parents=True, exist_ok=True)
            make_private(self.folder)

    def path(self, key: str) -> Path:
        return self.folder.joinpath(key[:2], f"{key}.arrays")

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        try:
            content = self.path(key).read_bytes()
        except OSError:
            return None
        if len(content) <= 4 or content[-4:] != _checksum(content[:-4]):
            return None
        return safetensors.numpy.load(content[:-4])

    def put(self, key: str, **arrays: Any) -> None:
        content = safetensors.numpy.save(
            {name: np.asarray(array, order="C") for name, array in arrays.items()}
        )
        try:
            with replacing(self.path(key), durable=False) as temporary:
                temporary.write_bytes(content + _checksum(content))
                make_private(temporary)
        except InputError as error:
            raise InputError(
                f"{error} Free some space, or set RETINACAST_CACHE to another folder."
            ) from error


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def as_array(texts: Iterable[str]) -> np.ndarray:
    """Lines of text, for the cache, which holds only numbers."""
    return np.frombuffer("\n".join(texts).encode(), "uint8")


def as_texts(array: np.ndarray) -> tuple[str, ...]:
    return tuple(array.tobytes().decode().splitlines())
