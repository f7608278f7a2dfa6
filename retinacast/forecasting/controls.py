"""Forecasts that need no deep model: a forecaster has learned something only if it beats them.

Fitted controls are kept in the run, so that another clinic's table can be evaluated
without the training table. Saved runs depend on their layout and on the inputs that `_inputs` computes.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from retinacast.data.records import EyeHistory, Photograph
from retinacast.forecasting.calibration import choose_thresholds
from retinacast.runs.facts import Controls, Regression

Features = Mapping[Photograph, np.ndarray]

MEASURED_RATIO = "measured_ratio"
TITLES = {
    "always_negative": "Always negative",
    "carried_forward": "Current label carried forward",
    "times": "Regression on times and visit count",
    "photograph": "Regression on the latest photograph",
    "label_and_photograph": "Regression on current label and photograph",
    "covariates": "Regression on covariates",
    MEASURED_RATIO: "The measured cup-to-disc ratio",
}
USE_LABELS = ("carried_forward", "label_and_photograph")
_INVERSE_PENALTIES = {"few inputs": (1.0,), "features": (1e-3, 1e-4, 1e-2, 1e-1)}
_MOST_ROWS = 5000
# A wide scale all but frees the label from the penalty that hundreds of image features need.
_LABEL_SCALE = 30.0


class Question(NamedTuple):
    """What will this eye's label be, `months_ahead` after the visit with this index?"""

    eye: EyeHistory
    visit: int
    months_ahead: float


class Answers(NamedTuple):
    """A control's risk for each question. A risk at or above `threshold` is a positive forecast."""

    risks: np.ndarray
    threshold: float = 0.5
    threshold_negative_now: float = 0.5


def fit_controls(
    eyes: Sequence[EyeHistory], features: Features, covariates: Sequence[str] | None = None
) -> Controls:
    """Fit the regressions on training eyes, and choose penalties and thresholds on validation eyes.

    `covariates` defaults to every numeric column of the training visits. Test eyes are never read. A
    regression that can't be fitted is listed under `unavailable`, with the reason.
    """
    training, labels = _questions(eyes, "train")
    validation, validation_labels = _questions(eyes, "validation")
    if covariates is None:
        covariates = sorted({name for q in training for name in q.eye.visits[q.visit].covariates})
    fitted = Controls(covariates=list(covariates))
    negative_now = np.array([q.eye.visits[q.visit].label == 0 for q in validation], dtype=bool)
    for name in ("times", "photograph", "label_and_photograph", *(["covariates"] if covariates else [])):
        if len(set(labels)) < 2:
            fitted.unavailable[name] = "the training forecasts do not have both outcomes"
        elif problem := _missing(name, training, features, covariates):
            fitted.unavailable[name] = problem
        else:
            inputs = _inputs(name, [*training, *validation], features, covariates)
            training_inputs, validation_inputs = inputs[: len(labels)], inputs[len(labels) :]
            regression = _fit(name, training_inputs, labels, validation_inputs, validation_labels)
            risks = _risks(regression, validation_inputs)
            regression.thresholds = choose_thresholds(risks, validation_labels, negative_now)
            fitted.regressions[name] = regression
    return fitted


def apply_controls(
    fitted: Controls | None, questions: Sequence[Question], features: Features
) -> tuple[dict[str, Answers], dict[str, str]]:
    """The answers of each control, and the reason for each that can't answer."""
    carried = np.nan_to_num([_latest_label(question) for question in questions])
    answers = {
        "always_negative": Answers(np.zeros(len(questions))),
        "carried_forward": Answers(carried),
    }
    if not fitted:
        return answers, dict.fromkeys(("times", "photograph"), "the run holds no fitted controls")
    unavailable = dict(fitted.unavailable)
    for name, regression in fitted.regressions.items():
        if problem := _missing(name, questions, features, fitted.covariates):
            unavailable[name] = problem
            continue
        inputs = _inputs(name, questions, features, fitted.covariates)
        answers[name] = Answers(
            _risks(regression, inputs), regression.thresholds.for_all, regression.thresholds.for_negative_now
        )
    return answers, unavailable


def _questions(eyes: Sequence[EyeHistory], split: str) -> tuple[list[Question], np.ndarray]:
    pairs = [
        (Question(eye, index, following.months - visit.months), following.label)
        for eye in eyes
        if eye.split == split
        for index, (visit, following) in enumerate(zip(eye.visits, eye.visits[1:], strict=False))
        if visit.photograph is not None and following.label is not None
    ]
    if len(pairs) > _MOST_ROWS:
        pairs = [pairs[row] for row in np.random.default_rng(0).choice(len(pairs), _MOST_ROWS, replace=False)]
    return [question for question, _ in pairs], np.array([label for _, label in pairs], dtype=int)


def _missing(name: str, questions: Sequence[Question], features: Features, covariates: Sequence[str]) -> str:
    if "photograph" in name and not any(q.eye.visits[q.visit].photograph in features for q in questions):
        return "there are no image features"
    if name == "covariates" and np.isnan(_inputs(name, questions, features, covariates)).all():
        return f"the table has no value of {', '.join(covariates)}"
    return ""


def _latest_label(question: Question) -> float:
    earlier = question.eye.visits[question.visit :: -1]
    return next((visit.label for visit in earlier if visit.label is not None), np.nan)


def _inputs(
    name: str, questions: Sequence[Question], features: Features, covariates: Sequence[str]
) -> np.ndarray:
    """(questions, inputs), from each question's visit and earlier ones. NaN stands for a missing value."""
    absent = np.full(np.size(next(iter(features.values()), 0)), np.nan)

    def row(question: Question) -> Any:
        earlier = question.eye.visits[question.visit :: -1]
        if name == "times":
            return np.log1p([earlier[0].months - earlier[-1].months, question.months_ahead, len(earlier)])
        if name == "covariates":
            return [next((v.covariates[c] for v in earlier if c in v.covariates), np.nan) for c in covariates]
        photograph = earlier[0].photograph
        image = np.ravel(features.get(photograph, absent) if photograph else absent)
        return image if name == "photograph" else np.append(_latest_label(question), image)

    return np.array([row(question) for question in questions], dtype=float)


def _fit(
    name: str, inputs: np.ndarray, labels: np.ndarray, validation: np.ndarray, validation_labels: np.ndarray
) -> Regression:
    known = np.isfinite(inputs)
    centre = np.where(known, inputs, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, inputs - centre, 0)
    scale = np.where(centred.std(axis=0) > 1e-8, centred.std(axis=0), np.inf)
    if name == "label_and_photograph":
        scale[0] /= _LABEL_SCALE

    candidates = []
    model = LogisticRegression(max_iter=100, warm_start=True)
    for inverse_penalty in _INVERSE_PENALTIES["features" if "photograph" in name else "few inputs"]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=inverse_penalty).fit(centred / scale, labels)
        weights, intercept = (model.coef_[0] / scale).tolist(), float(model.intercept_[0])
        candidates.append(Regression(centre=centre.tolist(), weights=weights, intercept=intercept))
    if len(set(validation_labels)) < 2:
        return candidates[0]
    return min(candidates, key=lambda fit: log_loss(validation_labels, _risks(fit, validation)))


def _risks(regression: Regression, inputs: np.ndarray) -> np.ndarray:
    centred = np.where(np.isfinite(inputs), inputs - regression.centre, 0)
    # Not a matrix product, whose rounding depends on a row's place and would break ties between equal rows.
    return expit((centred * regression.weights).sum(axis=1) + regression.intercept)
