"""An eye's course: the risk after each of its visits, and over the months to come."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retinacast.data.clips import Clip
from retinacast.data.follow_up import latest_label
from retinacast.data.records import Visit
from retinacast.forecasting.forecaster import Forecaster

_CURVE_MONTHS, _CURVE_POINTS = 60.0, 20


@dataclass(frozen=True)
class Course:
    """`risks` has a forecast made at each shown visit, for `months_ahead` later or else the next visit.

    `future_months` counts from the latest visit. It and `future_risks` are empty for GLIM-Net. An ensemble
    has `bands` and `future_bands` (points, 2). A hazard head gives no risk, NaN, after a positive label.
    """

    clip: Clip
    months_ahead: float | None
    risks: np.ndarray
    future_months: np.ndarray
    future_risks: np.ndarray
    longest_trained_months: float
    survival: bool
    bands: np.ndarray
    future_bands: np.ndarray

    @property
    def visits(self) -> list[Visit]:
        return [self.clip.eye.visits[index] for index in self.clip.shown]

    @property
    def question(self) -> str:
        return question(self.months_ahead, self.survival)


def question(months_ahead: float | None, survival: bool) -> str:
    if months_ahead is None:
        return "at the next visit"
    return f"{'of converting within' if survival else 'in'} {months_ahead:g} months"


def courses(forecaster: Forecaster, clips: Sequence[Clip], months: Sequence[float]) -> list[Course]:
    """Each clip's course. The risks after each visit are for the first of `months`, if there are any."""
    shortest, longest = forecaster.facts.horizon_months
    ahead, survival = months[0] if months else None, forecaster.settings.survival
    risks = forecaster.risks_with_intervals(clips, [np.full((len(c.shown), 1), ahead or 0.0) for c in clips])
    future, curves = np.zeros(0), [np.zeros((0, 1))] * len(clips)
    if months:
        start, end = (
            0 if survival else min(*months, max(shortest, 1.0)),
            max(*months, min(longest, _CURVE_MONTHS)),
        )
        future = np.union1d(np.linspace(start, end, _CURVE_POINTS), months)
        curves = list(forecaster.latest_risks(clips, future.tolist()))

    def course(clip: Clip, past: np.ndarray, curve: np.ndarray) -> Course:
        if survival:
            past[[latest_label(clip.eye.visits[: index + 1]) == 1 for index in clip.shown]] = np.nan
            curve = curve[:0] if latest_label(clip.eye.visits) == 1 else curve
        coming = future[: len(curve)]
        return Course(
            clip, ahead, past[:, 0], coming, curve[:, 0], longest, survival, past[:, 1:], curve[:, 1:]
        )

    return [course(clip, own[:, 0], curve) for clip, own, curve in zip(clips, risks, curves, strict=True)]
