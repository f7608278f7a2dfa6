"""What a forecaster returns."""

import datetime
from dataclasses import dataclass
from typing import Self

from retinacast.data.clips import Clip
from retinacast.data.records import EyeHistory


@dataclass(frozen=True)
class Forecast:
    """One row of `forecast`'s table.

    `months_ahead` counts from `last_visit` (a date, or months since the eye's first visit), and is None
    for "at the next visit". `risk` is None only for an eye that gives the model nothing; `flags` say so.
    """

    patient_id: str
    eye: str
    months_ahead: float | None
    risk: float | None
    visits: int
    last_visit: datetime.date | float | None
    last_label: int | None
    flags: tuple[str, ...]

    @classmethod
    def of(cls, clip: Clip, months_ahead: float | None, risk: float | None, flags: tuple[str, ...]) -> Self:
        last = clip.eye.visits[clip.shown[-1]] if clip.shown else None
        when = None if last is None else last.date or round(last.months, 2)
        label = None if last is None else last.label
        return cls(clip.eye.patient_id, clip.eye.eye, months_ahead, risk, len(clip.shown), when, label, flags)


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
