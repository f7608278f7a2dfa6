"""What became of an eye after a visit at which it was negative.

An eye converts between its last negative visit and its first positive one. One that has not converted is
censored at its last graded visit. Labels can revert, and each negative visit starts a new period at risk.
"""

from collections.abc import Sequence
from dataclasses import replace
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
    def months(self) -> float:
        """The one time that Kaplan-Meier's estimate needs: the middle of the interval, or the censoring."""
        end = self.first_positive or self.last_negative
        return (self.last_negative.months + end.months) / 2 - self.start.months

    @property
    def interval_months(self) -> tuple[float, float]:
        """The bounds of the time to conversion. The second is infinite for a censored eye."""
        end = self.first_positive.months if self.first_positive else float("inf")
        return self.last_negative.months - self.start.months, end - self.start.months


def follow_up(visits: Sequence[Visit], index: int, confirm: bool = False) -> FollowUp | None:
    """None unless the visit is negative, and a later one tells something.

    With `confirm`, a positive visit counts only if the next graded one is positive too. The last graded visit
    can then only confirm, so eyes are censored at the one before it, whatever either shows.
    """
    start = last_negative = visits[index]
    if start.label != 0:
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
