"""An eye's course: the risk after each of its visits, and over the months to come."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from retinacast.data.clips import Clip, Question
from retinacast.data.records import Visit
from retinacast.data.training_ranges import why_no_horizon
from retinacast.forecasting.flags import why_no_forecast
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
    shortest, longest = trained = forecaster.facts.horizon_months
    months = [each for each in months if not why_no_horizon(each, trained)] or months[:1]
    ahead, survival = months[0] if months else None, forecaster.objective.cumulative
    future = np.union1d(np.linspace(shortest, min(longest, _CURVE_MONTHS), _CURVE_POINTS), months)
    future = future if months else np.zeros(0)
    questions = [
        Question(clip, visit, horizon)
        for clip in clips
        for visit, horizon in [*product(clip.shown, [ahead]), *product(clip.shown[-1:], future)]
    ]
    answers = forecaster.predict(questions).to_numpy(copy=True)[
        :, : 3 if forecaster.settings.members > 1 else 1
    ]
    for answer, (clip, visit, horizon) in zip(answers, questions, strict=True):
        known = clip.eye.visits if visit == clip.shown[-1] else clip.eye.visits[: visit + 1]
        if why_no_forecast(known, [visit], forecaster) or (horizon and why_no_horizon(horizon, trained)):
            answer[:] = np.nan

    def course(clip: Clip, own: np.ndarray) -> Course:
        past, curve = own[: len(clip.shown)], own[len(clip.shown) :]
        given = ~np.isnan(curve[:, 0])
        curve = curve[given]
        return Course(
            clip, ahead, past[:, 0], future[given], curve[:, 0], longest, survival, past[:, 1:], curve[:, 1:]
        )

    ends = np.cumsum([len(clip.shown) + len(future) for clip in clips])
    return [course(clip, own) for clip, own in zip(clips, np.split(answers, ends), strict=False)]
