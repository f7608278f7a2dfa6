"""Dividing scored rows into groups: by horizon, by length of history, or by a column of the table."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from retinacast.data.tables.columns import plain_header
from retinacast.errors import unknown_name

Groups = dict[str, np.ndarray]  # A group's name, and which rows are in it.

_BLANK = "(blank)"
_MOST_NUMBERS = 8
_MOST_NAMES = 20


def match_columns(by: Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns that `--by` names, whatever their case and spacing."""
    spelling = {plain_header(name): name for name in known} | {name: name for name in known}
    for name in by:
        if name not in spelling and plain_header(name) not in spelling:
            raise unknown_name("--by column", name, known)
    return list(dict.fromkeys(spelling.get(name) or spelling[plain_header(name)] for name in by))


def by_horizon(months_ahead: Sequence[float]) -> Groups:
    return _between(np.asarray(months_ahead), (6, 12, 24, 48), " months")


def by_history(visits: Sequence[int]) -> Groups:
    bands = {"1 visit": (1, 1), "2 visits": (2, 2), "3 to 5 visits": (3, 5), "6 or more": (6, np.inf)}
    counts = np.asarray(visits)
    return _occupied({name: (counts >= low) & (counts <= high) for name, (low, high) in bands.items()})


def by_value(cells: Sequence[str | float | None]) -> Groups:
    """A group for each value. Many numbers are cut into thirds, and the rarest of many names are pooled."""
    blank = np.array([cell is None for cell in cells])
    given = [cell for cell in cells if cell is not None]
    if given and not any(isinstance(cell, str) for cell in given):
        numbers = np.array(cells, dtype=float)
        distinct = np.unique(numbers[~blank])
        if len(distinct) > _MOST_NUMBERS:
            groups = _between(
                numbers, np.unique(np.quantile(numbers[~blank], [1 / 3, 2 / 3], method="lower"))
            )
        else:
            groups = {f"{number:.12g}": numbers == number for number in distinct}
    else:
        names = np.array([cell if isinstance(cell, str) else f"{cell or 0:.12g}" for cell in cells])
        common = sorted(name for name, _ in Counter(names[~blank].tolist()).most_common(_MOST_NAMES))
        groups = {name: (names == name) & ~blank for name in common}
        groups["(all other values)"] = ~np.isin(names, common) & ~blank
    return _occupied(groups | {_BLANK: blank})


def _between(numbers: np.ndarray, cuts: Sequence[float] | np.ndarray, unit: str = "") -> Groups:
    groups = {f"up to {cuts[0]:g}{unit}": numbers <= cuts[0]}
    groups |= {f"over {a:g}, up to {b:g}{unit}": (numbers > a) & (numbers <= b) for a, b in pairwise(cuts)}
    return _occupied(groups | {f"over {cuts[-1]:g}{unit}": numbers > cuts[-1]})


def _occupied(groups: Groups) -> Groups:
    return {name: rows for name, rows in groups.items() if rows.any()}
