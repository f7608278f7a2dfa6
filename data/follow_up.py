"""Who is at risk of converting, and what became of an eye after a visit at which it was.

An eye converts once: between its last negative visit and its first positive one. Its time at risk ends
there, even if a later label is negative again. An eye that has not converted is censored at its last graded
visit.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from retinacast.data.records import Visit


class FollowUp(NamedTuple):
    """`last_negative` may be `start` itself. `first_positive` is None for a censored eye."""

    start: Visit
    last_negative: Visit
    first_positive: Visit | None

    @property
    def converted(self) -> bool:
        return self.first_positive is not None

    @property
    def interval_months(self) -> tuple[float, float]:
        """The bounds of the time to conversion. The second is infinite for a censored eye."""
        end = self.first_positive.months if self.first_positive else float("inf")
        return self.last_negative.months - self.start.months, end - self.start.months


def at_risk(visits: Sequence[Visit], confirm: bool = False) -> bool:
    """Whether an eye with these visits so far can still convert: it has never been positive.

    With `confirm`, a positive that the next graded visit contradicts does not count.
    """
    labels = [visit.label for visit in visits if visit.label is not None]
    if confirm:
        return labels[-1:] != [1] and (1, 1) not in pairwise(labels)
    return 1 not in labels


def follow_up(visits: Sequence[Visit], index: int, confirm: bool = False) -> FollowUp | None:
    """None unless the visit is negative, the eye is `at_risk` there, and a later visit tells something.

    With `confirm`, a positive visit counts only if the next graded one is positive too. The last graded visit
    can then only confirm, so eyes are censored at the one before it, whatever either shows.
    """
    start = last_negative = visits[index]
    if start.label != 0 or not at_risk(visits[: index + 1], confirm):
        return None
    graded = [visit for visit in visits[index + 1 :] if visit.label is not None]
    for visit, confirming in zip(graded, graded[1:] if confirm else graded, strict=False):
        if visit.label and confirming.label:
            return FollowUp(start, last_negative, visit)
        last_negative = replace(visit, label=0) if visit.label else visit
    return None if last_negative is start else FollowUp(start, last_negative, None)


def latest_label(visits: Sequence[Visit]) -> int | None:
    return next((visit.label for visit in reversed(visits) if visit.label is not None), None)


def follow_up_months(visits: Sequence[Visit]) -> float:
    """From an eye's first visit to its last graded one."""
    return next((v.months - visits[0].months for v in reversed(visits) if v.label is not None), 0.0)
