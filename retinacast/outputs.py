"""What a command may replace or delete: only a file that it wrote, and that has not changed since.

Each output keeps a record of its files' SHA-256 in the hidden folder `.retinacast`, beside the files.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retinacast.errors import InputError
from retinacast.files import digest_of, file_digest, make_private, require_writable_folder, write_json

RECORDS = ".retinacast"
_LEFT_BY_A_KILL = re.compile(r"\.[0-9a-f]{12}\.partial(\.\w+)?")


class Outputs:
    """The files that one command writes in one folder.

    Declare them before any work, which is when a refusal comes, and write them inside `writing`:

        outputs = Outputs(out, "score", inputs=[table], overwrite=overwrite)
        outputs.add("scores.csv")
        with outputs.writing() as staging:
            write_csv(staging / "scores.csv", ...)

    Args:
        command: names the record. One command's files are not another's to replace.
        inputs: never replaced. Where one is a folder, every file in it that is not ours counts as read.
        private: whether the files may tell of patients, so that only their owner may read them.
    """

    skipped = "skipped.csv"  # The name for a list of skipped rows.

    def __init__(
        self,
        folder: Path,
        command: str,
        inputs: Iterable[Path] = (),
        overwrite: bool = False,
        *,
        private: bool = True,
    ) -> None:
        require_writable_folder(folder)
        self.folder, self.overwrite, self._private = folder, overwrite, private
        self._record = folder / RECORDS / f"{command}.json"
        self.digests = _read_record(self._record)
        self._names: set[str] = set()
        self._deferred: dict[str, Callable[[Path], None]] = {}
        self._leftovers: list[Path] = []
        self._inputs = {_identity(path): path for path in inputs}

    @classmethod
    def for_table(
        cls, out: Path, command: str, inputs: Iterable[Path] = (), overwrite: bool = False
    ) -> "Outputs":
        """For a CSV file that the user named. A folder may hold many, so each has its own record."""
        outputs = cls(out.parent, f"{command}-{digest_of(out.name)[:12]}", inputs, overwrite)
        outputs.add(out.name)
        outputs.skipped = f"{out.stem}.skipped.csv"
        if out.suffix.lower() != ".csv":
            raise InputError(f"The output is CSV, so --out should end in .csv, unlike {out}.")
        return outputs

    def add(self, *names: str) -> None:
        """Declare files, or raise InputError if one can't go there."""
        self._names.update(names)
        for name in names:
            self._check(name)

    def defer(self, name: str, write: Callable[[Path], None]) -> None:
        """Declare a file that `writing` writes by itself."""
        self.add(name)
        self._deferred[name] = write

    def protect(self, inputs: Iterable[Path]) -> None:
        """Add inputs that became known later, such as the photographs that a table names."""
        self._inputs |= {_identity(path): path for path in inputs}
        for name in self._names:
            self._refuse_input(self.folder / name)

    def is_ours(self, name: str) -> bool:
        """Whether this command wrote the file as it is now. No command writes a link."""
        path, digests = self.folder / name, self.digests.get(name)
        with suppress(OSError):
            if digests and path.is_file() and not path.is_symlink():
                return file_digest(path) in digests
        return False

    def require_own_folder(self) -> None:
        """For an output that is a whole folder: refuse one that holds anything but that earlier output."""
        self._leftovers = [path for path in self.folder.glob(".*") if _LEFT_BY_A_KILL.fullmatch(path.name)]
        for path in () if self.overwrite else self.folder.rglob("*"):
            name = path.relative_to(self.folder).as_posix()
            if path.name == "Thumbs.db" or "/." in f"/{name}" or (path.is_dir() and not path.is_symlink()):
                continue
            if not self.is_ours(name):
                raise InputError(
                    f"{self.folder} holds other files, such as {name}. Give a new or empty folder, or write "
                    "beside them with --overwrite (overwrite=True in Python)."
                )

    @contextmanager
    def writing(self, last: str | None = None) -> Iterator[Path]:
        """Yield a hidden folder, whose files are put in place if the block ends without an error.

        Unchanged files of the earlier output that are not written again are deleted. The earlier `last`
        goes first and the new one comes last, so where it stands the rest is complete.
        """
        staging = self.folder / f".{uuid.uuid4().hex[:12]}.partial"
        is_new = not self.folder.exists()
        try:
            staging.mkdir(0o700, parents=True)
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
        files = (path for path in staging.rglob("*") if path.is_file())
        new = {path.relative_to(staging).as_posix(): [file_digest(path)] for path in files}
        old = self.digests = _read_record(self._record)
        for name in new:  # Again, since the work may have taken hours.
            self._check(name)
        stale = [
            name
            for name in old.keys() - new.keys()
            if self.is_ours(name) and _identity(self.folder / name) not in self._inputs
        ]
        if last in new and len(new) + len(stale) > 1:
            stale.insert(0, str(last))
        # After a kill among the moves, the old files and the new are both known as ours.
        write_json(self._record, {name: old.get(name, []) + new.get(name, []) for name in old | new})
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: name == last):
            if self._private:
                make_private(staging / name)
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.folder / name)
        if old:
            write_json(self._record, new)
        self.digests = new
        for path in self._leftovers:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _refuse_input(self, path: Path) -> None:
        if read := self._inputs.get(_identity(path)):
            also = "" if os.path.abspath(read) == os.path.abspath(path) else f" (as {read})"  # noqa: PTH100
            raise InputError(
                f"{path} is read by this command or its run{also}, so it is never replaced. "
                "Choose another place for the output."
            )

    def _check(self, name: str) -> None:
        self._refuse_input(path := self.folder / name)
        if not os.path.lexists(path):
            if "/" in name and os.path.lexists(path.parent) and not path.parent.is_dir():
                raise InputError(f"{path.parent} is a file, where a folder is needed.")
            return
        if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path's may raise.)
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path} is {kind}. Choose another place for the output.")
        if self.is_ours(name):
            return
        for folder in Path(os.path.realpath(path)).parents:
            if read := self._inputs.get(_identity(folder)):
                raise InputError(
                    f"{path} is in {read}, which this command or its run reads, so it is never replaced. "
                    "Choose another place for the output."
                )
        if not self.overwrite:
            cause = (
                "has changed since this command wrote it"
                if name in self.digests
                else "is there already, and this command has no record of writing it"
            )
            raise InputError(
                f"{path} {cause}. Move it, choose another place for the output, or replace it with "
                "--overwrite (overwrite=True in Python)."
            )


def _read_record(path: Path) -> dict[str, list[str]]:
    """The digests that each file may have. Without a sound record, no file is ours."""
    try:
        record = {name: list(digests) for name, digests in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return {
        name: own for name, own in record.items() if not Path(name).anchor and ".." not in Path(name).parts
    }


def _identity(path: Path) -> object:
    """The same for every name of a file: links, other spellings, and case where the disk ignores it."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if status.st_ino:  # Some network drives number no files.
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))
