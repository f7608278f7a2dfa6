"""pandas and Polars DataFrames as rows of text."""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np

from retinacast.data.tables.values import cell_text
from retinacast.errors import InputError


def dataframe_rows(native: Any) -> Iterator[list[str]]:
    """The header and then every row. The named levels of a pandas index are columns too."""
    try:
        frame = nw.from_native(native)
    except TypeError as error:
        raise InputError(
            f"A table is a path, or a pandas or Polars DataFrame, but this is a {type(native).__name__}."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise InputError("The DataFrame has two columns with the same name. Rename one of them.") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if (index := nw.maybe_get_index(frame)) is not None:
        named = [name for name in index.names if name is not None and name not in frame.columns]
        frame = nw.from_native(native.reset_index(level=named)) if named else frame
    yield [cell_text(name) for name in frame.columns]
    yield from map(list, zip(*map(_texts, frame.iter_columns()), strict=True))


def _texts(column: nw.Series) -> list[str]:
    # Widened to a Python float, a single-precision 14.1 would be 14.100000381.
    single = column.dtype == nw.Float32
    return [
        "" if blank else cell_text(np.float32(value) if single else value).replace("\r\n", "\n")
        for value, blank in zip(column.to_list(), column.is_null().to_list(), strict=True)
    ]
