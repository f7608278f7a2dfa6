"""An eye's course: the risk after each of its visits, and over the months to come."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retinacast.data.clips import Clip
from retinacast.data.records import Visit
from retinacast.forecasting.forecaster import Forecaster, from_latest

_CURVE_MONTHS, _CURVE_POINTS = 60.0, 20


@dataclass(frozen=True)
class Course:
    """`risks` has a forecast made at each shown visit, for `months_ahead` later or else the next visit.

    `future_months` counts from the latest visit. It and `future_risks` are empty for GLIM-Net.
    """

    clip: Clip
    months_ahead: float | None
    risks: np.ndarray
    future_months: np.ndarray
    future_risks: np.ndarray
    longest_trained_months: float

    @property
    def visits(self) -> list[Visit]:
        return [self.clip.eye.visits[index] for index in self.clip.shown]

    @property
    def question(self) -> str:
        return question(self.months_ahead)


def question(months_ahead: float | None) -> str:
    return "at the next visit" if months_ahead is None else f"in {months_ahead:g} months"


def courses(forecaster: Forecaster, clips: Sequence[Clip], months: Sequence[float]) -> list[Course]:
    """Each clip's course. The risks after each visit are for the first of `months`, if there are any."""
    shortest, longest = forecaster.facts.horizon_months
    ahead = months[0] if months else None
    risks = forecaster.risks(clips, [np.full((len(clip.shown), 1), ahead or 0.0) for clip in clips])
    future, curves = np.zeros(0), [np.zeros((1, 0))] * len(clips)
    if months:
        end = max(*months, min(longest, _CURVE_MONTHS))
        future = np.union1d(np.linspace(min(*months, max(shortest, 1.0)), end, _CURVE_POINTS), months)
        curves = forecaster.risks(clips, [from_latest(clip, future.tolist()) for clip in clips])
    return [
        Course(clip, ahead, own[:, 0], future, curve[-1], longest)
        for clip, own, curve in zip(clips, risks, curves, strict=True)
    ]
