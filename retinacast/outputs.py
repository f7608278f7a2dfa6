"""The one rule for what a command may replace or delete. docs/outputs.md gives it in words."""

import csv
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retinacast.errors import InputError
from retinacast.files import require_writable_folder

# Tells by a file's content whether this command wrote it. An error in reading it counts as "no".
IsOurs = Callable[[Path], bool]
Write = Callable[[Path], None]
_LEFT_BY_A_KILL = re.compile(r"\.[0-9a-f]{12}\.partial(\.\w+)?")


class Outputs:
    """The files that one command writes in one folder.

    Declare them before any work, which is when a refusal comes, and write them inside `writing`:

        outputs = Outputs(out, inputs=[table], overwrite=overwrite)
        outputs.add("scores.csv", csv_starting("image", "score"))
        with outputs.writing() as staging:
            write_csv(staging / "scores.csv", ...)

    `inputs` are never replaced. Where one is a folder, every file in it that is not ours counts as read.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
        require_writable_folder(folder)
        self.folder, self.overwrite = folder, overwrite
        self._written: dict[str, IsOurs] = {}
        self._named: set[str] = set()
        self._earlier: dict[str, IsOurs] = {}
        self._deferred: dict[str, Write] = {}
        self._leftovers: list[Path] = []
        self._inputs: dict[object, Path] = {}
        self.protect(inputs)

    @classmethod
    def for_table(
        cls, out: Path, ours: IsOurs, inputs: Iterable[Path] = (), overwrite: bool = False
    ) -> "Outputs":
        """For a CSV file that the user named, which may be replaced whoever wrote it, unless it is read."""
        outputs = cls(out.parent, inputs, overwrite)
        outputs._named.add(out.name)
        outputs.add(out.name, ours)
        if out.suffix.lower() != ".csv":
            raise InputError(f"The output is CSV, so --out should end in .csv, unlike {out}.")
        return outputs

    def add(self, name: str, ours: IsOurs, write: Write | None = None) -> None:
        """Declare a file, or raise InputError if it can't go there. `writing` calls `write`, if given."""
        self._written[name] = ours
        self._check(name)
        if write:
            self._deferred[name] = write

    def remove_earlier(self, names: Iterable[str], ours: IsOurs) -> None:
        """Once the new output is whole, delete those of these files that are ours and are not read."""
        self._earlier |= dict.fromkeys(names, ours)

    def require_own_folder(self) -> None:
        """For an output that is a whole folder: refuse one that holds more than what has been declared."""
        self._leftovers = [path for path in self.folder.glob(".*") if _LEFT_BY_A_KILL.fullmatch(path.name)]
        known = self._earlier | self._written
        for path in () if self.overwrite else self.folder.rglob("*"):
            name = path.relative_to(self.folder).as_posix()
            if path.name == "Thumbs.db" or "/." in f"/{name}" or (path.is_dir() and not path.is_symlink()):
                continue
            if not is_ours(path, known.get(name, never)):
                raise InputError(
                    f"{self.folder} holds other files, such as {name}. Give a new or empty folder, or write "
                    "beside them with --overwrite (overwrite=True in Python)."
                )

    def protect(self, inputs: Iterable[Path]) -> None:
        """Add inputs that became known later, such as the photographs that a table names."""
        self._inputs |= {_identity(path): path for path in inputs}
        for name in self._written:
            self._check(name)

    @contextmanager
    def writing(self, last: str | None = None) -> Iterator[Path]:
        """Yield a hidden folder, whose files are put in place if the block ends without an error.

        The earlier `last` goes first and the new one comes last, so where it stands the rest is complete.
        """
        staging = self.folder / f".{uuid.uuid4().hex[:12]}.partial"
        is_new = not self.folder.exists()
        try:
            staging.mkdir(parents=True)
            yield staging
            for name, write in self._deferred.items():
                write(staging / name)
            self._put_in_place(staging, last)
        except OSError as error:
            raise InputError(f"{self.folder} could not be written: {error.strerror or error}.") from error
        except InputError as error:
            error.args = (str(error).replace(str(staging), str(self.folder)),)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    self.folder.rmdir()  # Only if it is still empty.

    def _put_in_place(self, staging: Path, last: str | None) -> None:
        names = [path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()]
        for name in names:  # Again, since the work may have taken hours.
            self._check(name)
        stale = [
            path
            for name in self._earlier.keys() - names
            if is_ours(path := self.folder / name, self._earlier[name])
            and _identity(path) not in self._inputs
        ]
        if last in names and len(names) + len(stale) > 1:
            stale.insert(0, self.folder / str(last))
        for path in stale:
            path.unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: name == last):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.folder / name)
        for path in self._leftovers:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _check(self, name: str) -> None:
        path = self.folder / name
        if read := self._inputs.get(_identity(path)):
            also = "" if os.path.abspath(read) == os.path.abspath(path) else f" (as {read})"  # noqa: PTH100
            raise InputError(
                f"{path} is read by this command or its run{also}, so it is never replaced. "
                "Choose another place for the output."
            )
        if not os.path.lexists(path):
            if "/" in name and os.path.lexists(path.parent) and not path.parent.is_dir():
                raise InputError(f"{path.parent} is a file, where a folder is needed.")
            return
        if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path's may raise.)
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path} is {kind}. Choose another place for the output.")
        if is_ours(path, self._written.get(name, never)):
            return
        for folder in Path(os.path.realpath(path)).parents:
            if read := self._inputs.get(_identity(folder)):
                raise InputError(
                    f"{path} is in {read}, which this command or its run reads, so it is never replaced. "
                    "Choose another place for the output."
                )
        if not (self.overwrite or name in self._named):
            raise InputError(
                f"{path} is there already, and is not an earlier output of this command. Choose another "
                "place for the output, or replace it with --overwrite (overwrite=True in Python)."
            )


def _identity(path: Path) -> object:
    """The same for every name of a file: links, other spellings, and case where the disk ignores it."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if status.st_ino:  # Some network drives number no files.
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def is_ours(path: Path, ours: IsOurs) -> bool:
    """No command writes a link, so a link is never ours."""
    try:
        return not path.is_symlink() and path.is_file() and bool(ours(path))
    except (OSError, ValueError, LookupError, TypeError, RecursionError, csv.Error):
        return False


def never(path: Path) -> bool:
    return False


def csv_header(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        return next(csv.reader([file.readline(2**16)]), [])


def csv_starting(*columns: str) -> IsOurs:
    """A CSV file whose first columns are these."""
    return lambda path: tuple(csv_header(path)[: len(columns)]) == columns


def csv_with(*columns: str) -> IsOurs:
    """A CSV file with exactly these columns, so not one to which its owner has added a column."""
    return lambda path: tuple(csv_header(path)) == columns


def json_with(*keys: str) -> IsOurs:
    """A JSON object that has these keys."""

    def ours(path: Path) -> bool:
        value = json.loads(path.read_bytes())
        return isinstance(value, dict) and value.keys() >= set(keys)

    return ours


def containing(*texts: str) -> IsOurs:
    """A file that has each of these texts."""

    def ours(path: Path) -> bool:
        content = path.read_bytes()
        return all(text.encode() in content for text in texts)

    return ours


def starting(start: bytes) -> IsOurs:
    """A file with these first bytes."""

    def ours(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(start)) == start

    return ours


def page_titled(title: str) -> IsOurs:
    """One of our pages, whose title starts with this."""
    return containing(f"<title>{title}", "<footer>retinacast ")
