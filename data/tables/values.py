"""The typed cells of workbooks and DataFrames as text, so that they are read like those of a CSV file."""

import datetime
import math
import re

import numpy as np


def cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return _number_text(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(cell_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _number_text(value: float | np.floating) -> str:
    if math.isnan(value):
        return ""
    if value.is_integer():
        # Past this size a float has lost its last digits, and an id must show that it was rounded.
        exact = abs(float(value)) < (2**24 if isinstance(value, np.float32) else 1e15)
        return str(int(value)) if exact else np.format_float_scientific(value, trim="-")
    text = str(value)
    # The extra zero keeps a true 1.234 from looking like a thousand and more.
    return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
