"""Numbers that statistics packages write in place of a missing value."""

import re
import statistics
from collections.abc import Iterable, Sequence

_CODE = re.compile(r"-?(?:9{2,}[78]?|98|97|8{2,}|7{2,})(?:\.9+)?|-9|-1")
# No measurement of an eye or a person is this far below zero, or exactly this large, often enough to matter.
_SURE = re.compile(r"-9{2,}(?:\.9+)?|9{3,}(?:\.9+)?")


def is_missing_code(value: float) -> bool:
    """Whether a value is such as 999 or -99, which is most likely a code in any column."""
    return bool(_SURE.fullmatch(f"{value:.15g}"))


def missing_codes(values: Iterable[float]) -> set[float]:
    """The values of a column that look like codes and lie far from the rest: a pressure of 99, not an age."""
    every = list(values)
    codes = {value for value in set(every) if _CODE.fullmatch(f"{value:.15g}")}
    rest = [value for value in every if value not in codes] if codes else []
    if len(rest) < 4:
        return set(filter(is_missing_code, codes))
    return {code for code in codes if _is_far(code, rest)}


def _is_far(code: float, rest: Sequence[float]) -> bool:
    low, high = min(rest), max(rest)
    if low <= code <= high:
        return False
    if is_missing_code(code):
        return code < 0 or code > 1.5 * high
    if -10 < code < 0:
        return low >= 0 and statistics.median(rest) > 3 * statistics.pstdev(rest)
    return code < 0 <= low or abs(code) > 2 * max(abs(low), abs(high))
