"""Opening the archive that `pack` writes. It may come from anyone, so its names and sizes are checked."""

import re
import zipfile
from pathlib import Path

from retinacast.errors import InputError

MOST_BYTES, _MOST_BYTES_OF_TEXT, _MOST_FILES = 2 * 10**9, 50 * 10**6, 100
# A bare name, so that no run can have a file outside its folder read, written or deleted.
FILE_NAME = r"^\w[\w.-]{0,99}$"


def unpack(archive: Path, folder: Path) -> None:
    """Write the archive's files in an empty folder. zipfile never gives more than a file's stated size."""
    try:
        with zipfile.ZipFile(archive) as files:
            require_within_limits(files, archive)
            if odd := [name for name in files.namelist() if not re.fullmatch(FILE_NAME, name)]:
                raise InputError(f"{archive} was not written by `retinacast pack`: it holds {odd[0]!r:.100}.")
            files.extractall(folder)
        for model in folder.glob("*.keras"):  # That is an archive too.
            with zipfile.ZipFile(model) as files:
                require_within_limits(files, archive)
    except InputError:
        raise
    except Exception as error:  # Damage surfaces as any error of zipfile or zlib.
        raise InputError(f"{archive} can't be opened as a run from `retinacast pack`: {error}.") from None


def require_within_limits(files: zipfile.ZipFile, name: Path) -> None:
    entries = files.infolist()
    if (
        len(entries) > _MOST_FILES
        or sum(entry.file_size for entry in entries) > MOST_BYTES
        or any(
            e.file_size > _MOST_BYTES_OF_TEXT for e in entries if not e.filename.endswith((".keras", ".h5"))
        )
        # Other methods can fill the memory before the stated size is reached.
        or any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries)
    ):
        raise InputError(
            f"{name} is past the limits of a packed run: a plain zip of {_MOST_FILES} files and "
            f"{MOST_BYTES // 10**9} GB unpacked, with {_MOST_BYTES_OF_TEXT // 10**6} MB in any but the model."
        )
