"""What a forecaster returns."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from retinacast.data.clips import Clip
from retinacast.data.records import EyeHistory


@dataclass(frozen=True)
class Forecast:
    """One row of `forecast`'s table.

    `months_ahead` counts from `last_visit` (a date, or months since the eye's first visit), and is None
    for "at the next visit". `risk` is None only for an eye that gives the model nothing, or that has
    converted already; `flags` say so. An ensemble gives `risk_low` and `risk_high`, a 95% interval.
    """

    patient_id: str
    eye: str
    months_ahead: float | None
    risk: float | None
    visits: int
    last_visit: datetime.date | float | None
    last_label: int | None
    flags: tuple[str, ...]
    risk_low: float | None = None
    risk_high: float | None = None

    @classmethod
    def of(
        cls, clip: Clip, months_ahead: float | None, risks: Sequence[float], flags: tuple[str, ...]
    ) -> Self:
        """`risks` is empty, or has the risk and then perhaps the ends of its interval."""
        risk, interval = risks[0] if risks else None, risks[1:]
        last = clip.eye.visits[clip.shown[-1]] if clip.shown else None
        when = None if last is None else last.date or round(last.months, 2)
        label = None if last is None else last.label
        return cls(
            clip.eye.patient_id,
            clip.eye.eye,
            months_ahead,
            risk,
            len(clip.shown),
            when,
            label,
            flags,
            *interval,
        )


@dataclass(frozen=True)
class Outcome:
    """A forecast made at `eye.visits[visit]` for `eye.visits[target]`, beside the `label` that came true."""

    eye: EyeHistory
    visit: int
    target: int
    months_ahead: float
    label: int
    current_label: int | None
    risk: float
    flags: tuple[str, ...] = ()
