"""Files that hold data in a form that we don't read, and how to get a table out of each."""

import re
from pathlib import Path

from retinacast.errors import InputError

ACCEPTED = "a CSV or TSV file, or an xlsx, xls or ods workbook"
_SAVE_AGAIN = "Open it in a spreadsheet program, and save it as xlsx or CSV."
# How the file starts, what it is, and what to do.
_FORMATS = (
    (rb"\$FL[23]", "an SPSS file", "In SPSS, choose File > Export > CSV Data."),
    (
        rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0",
        "a Stata file",
        "In Stata, run: export delimited table.csv",
    ),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*", "a SAS file", "In SAS, run PROC EXPORT with DBMS=CSV."),
    (rb"RD[XA]\d\n|X\n\0\0", "an R file", "In R, save the table with write.csv()."),
    (
        rb"PAR1\x15|ARROW1\0",
        "a Parquet or Arrow file",
        "Save it as CSV, or pass it as a DataFrame in Python.",
    ),
    (rb"SQLite format 3\0|\0\x01\0\0Standard ", "a database", "Export the table from it as CSV."),
    (
        rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a",
        "compressed, or is an R file",
        "Unpack it, or export it as CSV.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<(!doctype|html|head|meta|body|style|div|table)\b|mime-version:)",
        "a web page (HTML)",
        _SAVE_AGAIN,
    ),
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML file", _SAVE_AGAIN),
    (
        rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
        "a JSON file",
        "Save it as CSV, or pass it as a DataFrame in Python.",
    ),
    (rb"%PDF", "a PDF, not a table", f"Give {ACCEPTED}."),
)


def refuse_other_formats(data: bytes, path: Path) -> None:
    for start, name, advice in _FORMATS:
        if re.match(start, data[:1000]):
            raise InputError(f"{path} is {name}. {advice}")
