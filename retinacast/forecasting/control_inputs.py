"""What each control's regression reads. Saved runs hold weights for these very columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from retinacast.data.records import EyeHistory, Photograph, Visit

Features = Mapping[Photograph, np.ndarray]

_DECAY_MONTHS = (6.0, 24.0)
# A wide scale all but frees a column from the penalty that hundreds of image features need.
_WIDE_SCALE = 30.0


class Question(NamedTuple):
    """What will this eye's label be, `months_ahead` after the visit with this index?"""

    eye: EyeHistory
    visit: int
    months_ahead: float


def lacking(name: str, questions: Sequence[Question], features: Features, covariates: Sequence[str]) -> str:
    """Why a control can't answer these questions, or ""."""
    if "photograph" in name and not any(q.eye.visits[q.visit].photograph in features for q in questions):
        return "there are no image features"
    reads_covariates = "covariates" in name or name == "decayed_means"
    if reads_covariates and np.isnan(inputs_of("covariates", questions, features, covariates)).all():
        return f"the table has no value of {', '.join(covariates)}"
    return ""


def latest_label(question: Question) -> float:
    earlier = question.eye.visits[question.visit :: -1]
    return next((visit.label for visit in earlier if visit.label is not None), np.nan)


def inputs_of(
    name: str, questions: Sequence[Question], features: Features, covariates: Sequence[str]
) -> np.ndarray:
    """(questions, inputs), from each question's visit and earlier ones. NaN stands for a missing value."""
    absent = np.full(np.size(next(iter(features.values()), 0)), np.nan)

    def row(question: Question) -> Any:
        earlier = question.eye.visits[question.visit :: -1]
        if name == "times":
            return np.log1p([earlier[0].months - earlier[-1].months, question.months_ahead, len(earlier)])
        latest = [next((v.covariates[c] for v in earlier if c in v.covariates), np.nan) for c in covariates]
        if name == "covariates":
            return latest
        if name == "decayed_means":
            return [*latest, *(mean for c in covariates for mean in _decayed_means(earlier, c))]
        photograph = earlier[0].photograph
        image = np.ravel(features.get(photograph, absent) if photograph else absent)
        before = {"label_and_photograph": [latest_label(question)], "covariates_and_photograph": latest}
        return np.append(before.get(name, []), image)

    return np.array([row(question) for question in questions], dtype=float)


def scaling(name: str, inputs: np.ndarray, covariates: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre and scale. A constant column's scale is infinite, so that it drops out."""
    known = np.isfinite(inputs)
    centre = np.where(known, inputs, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    spread = centred(inputs, centre).std(axis=0)
    scale = np.where(spread > 1e-8, spread, np.inf)
    scale[: {"label_and_photograph": 1, "covariates_and_photograph": len(covariates)}.get(name, 0)] /= (
        _WIDE_SCALE
    )
    return centre, scale


def centred(inputs: np.ndarray, centre: Sequence[float] | np.ndarray) -> np.ndarray:
    """A missing input counts as the centre."""
    return np.where(np.isfinite(inputs), inputs - centre, 0)


def inverse_penalties(name: str) -> tuple[float, ...]:
    """Those to choose among on validation patients. The first serves where they can't tell."""
    return (1e-3, 1e-4, 1e-2, 1e-1) if "photograph" in name else (1.0,)


def _decayed_means(earlier: Sequence[Visit], name: str) -> list[float]:
    known = np.array(
        [(visit.months, visit.covariates[name]) for visit in earlier if name in visit.covariates]
    )
    if not len(known):
        return [np.nan] * len(_DECAY_MONTHS)
    months, values = known.T
    return [float(np.average(values, weights=np.exp((months - months[0]) / d))) for d in _DECAY_MONTHS]
