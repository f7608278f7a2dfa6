"""CSV and TSV files as rows of text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from retinacast.data.tables import limits
from retinacast.errors import InputError

DELIMITERS = (",", ";", "\t", "|")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_FILE_MEGABYTES * 10**6:
            raise InputError(f"{path} is over the limit of {limits.MAX_FILE_MEGABYTES} MB for a table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read: {error.strerror or error}.") from error


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be inferred."""
    chosen = encoding or _infer_encoding(data)
    try:
        text = data.decode(chosen).lstrip("\ufeff")
    except LookupError as error:
        raise InputError(f"--encoding {chosen} is not a text encoding. Try utf-8 or cp1252.") from error
    except ValueError as error:
        raise InputError(
            f"{name} is not text in {chosen}. If it is a table, name its encoding with --encoding."
        ) from error
    if text.startswith("%PDF"):
        raise InputError(f"{name} is a PDF, not a table. Give a CSV, TSV or xlsx file.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{name} has a zero byte in line {line}, so it is damaged or is not a table. "
            "Give a CSV, TSV or xlsx file."
        )
    inferred = not encoding and not chosen.startswith("utf")
    note = f"{name} is not UTF-8 and was read as {chosen}. If its text looks wrong, pass --encoding."
    # Old Windows programs end a file with Ctrl-Z.
    return text.rstrip("\x1a"), [note] if inferred else []


def _infer_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    if _decodes(data, "utf-8") or data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    # A table has too little prose for statistical detectors. An accented letter stands alone or inside a
    # Latin word, whereas Chinese characters come as pairs of high bytes.
    sample = data[max(0, data.translate(bytes(128) + b"\1" * 128).find(b"\1") - 1) :][:100_000]
    runs = len(re.findall(rb"[\x80-\xff]+", sample))
    accents = len(re.findall(rb"(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])|[a-z][\x80-\xff]{2}[a-z]", sample))
    chinese = 2 * accents < runs or not _decodes(data, "cp1252")
    return "gb18030" if chinese and _decodes(data, "gb18030") else "cp1252"


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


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
