"""CSV and TSV files as rows of text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import chardet

from retinacast.data.tables import limits
from retinacast.data.tables.formats import ACCEPTED
from retinacast.data.tables.table import quoted
from retinacast.errors import InputError

DELIMITERS = (",", ";", "\t", "|")
# A table has little prose to judge by, and each further candidate makes the common ones less sure.
_WINDOWS_ENCODINGS = ("cp1252", "gb18030", "cp1251", "cp932", "cp949")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *_WINDOWS_ENCODINGS)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_FILE_MEGABYTES * 10**6:
            raise InputError(f"{path} is over the limit of {limits.MAX_FILE_MEGABYTES} MB for a table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read: {error.strerror or error}.") from error


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be inferred."""
    chosen = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
    try:
        text = data.decode(chosen).lstrip("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {chosen} is not a text encoding. Try utf-8 or cp1252.") from error
    except ValueError as error:
        raise InputError(
            f"{name} is not text in {chosen}. If it is a table, name its encoding with --encoding."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{name} has a zero byte in line {line}, so it is damaged or is not a table. Give {ACCEPTED}."
        )
    # Old Windows programs end a file with Ctrl-Z.
    text = text.rstrip("\x1a")
    foreign = (
        None if encoding or chosen.lower().startswith("utf") else re.search(r"\w{0,20}[^\0-\x7f]\w*", text)
    )
    if not foreign:
        return text, []
    return text, [
        f"{name} is not UTF-8 and was read as {chosen}. If {quoted(foreign[0], 30)} looks wrong, "
        "pass --encoding."
    ]


def possible_encodings(path: Path) -> tuple[str, ...]:
    """Those that a guess chooses among. There are none unless this is text whose encoding must be guessed."""
    with suppress(InputError):
        if decode(read_bytes(path), path.name, None)[1]:
            return _WINDOWS_ENCODINGS
    return ()


def text_rows(text: str, name: str, delimiter: str, *, strict: bool = True) -> Iterator[list[str]]:
    """Every row, blank ones too, so that they are numbered as a spreadsheet numbers them."""
    number = 0
    try:
        for row in csv.reader(_lines(text, name), delimiter=delimiter, skipinitialspace=True, strict=strict):
            number += 1
            yield row
    except csv.Error as error:
        # Read leniently, a stray quote would swallow the rows after it.
        cause = (
            f"a cell is over the limit of {csv.field_size_limit():,} characters, or a quotation mark is open"
            if "field limit" in str(error)
            else "a quotation mark is left open or has text after it"
        )
        raise InputError(f"{name}, row {number + 1}: {cause}.") from error


def _lines(text: str, name: str) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), encoding="utf-8", newline=None)
    while line := stream.readline(limits.MAX_LINE_CHARACTERS + 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name} has a line over the limit of {limits.MAX_LINE_CHARACTERS:,} characters."
            )
        yield line
