"""Forecasts that need no deep model: a forecaster has learned something only if it beats them.

Fitted controls are kept in the run, so that another clinic's table can be evaluated
without the training table.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from retinacast.data.clips import cut, never_positive, next_label
from retinacast.data.records import EyeHistory
from retinacast.forecasting.calibration import choose_thresholds
from retinacast.forecasting.control_inputs import (
    Features,
    Question,
    centred,
    inputs_of,
    inverse_penalties,
    lacking,
    latest_label,
    scaling,
)
from retinacast.runs.facts import Controls, Linear, Regression
from retinacast.settings import ForecasterSettings

T = TypeVar("T")

MEASURED_RATIO = "measured_ratio"
TITLES = {
    "always_negative": "Always negative",
    "carried_forward": "Current label carried forward",
    "times": "Regression on times and visit count",
    "photograph": "Regression on the latest photograph",
    "label_and_photograph": "Regression on current label and photograph",
    "covariates": "Regression on covariates",
    "decayed_means": "Regression on covariates and their decayed means",
    MEASURED_RATIO: "The measured cup-to-disc ratio",
}
USE_LABELS = ("carried_forward", "label_and_photograph")
_MOST_ROWS = 5000
_GLIM = ForecasterSettings(model="glim")


class Answers(NamedTuple):
    """A control's risk for each question. A risk at or above `threshold` is a positive forecast."""

    risks: np.ndarray
    threshold: float = 0.5
    threshold_negative_now: float = 0.5


def fit_controls(
    eyes: Sequence[EyeHistory],
    features: Features,
    covariates: Sequence[str] | None = None,
    settings: ForecasterSettings = _GLIM,
) -> Controls:
    """Fit the regressions on training eyes, and choose penalties and thresholds on validation eyes.

    `covariates` defaults to every numeric column of the training visits. Test eyes are never read. A
    regression that can't be fitted is listed under `unavailable`, with the reason.
    """
    training, labels = _questions(eyes, "train", settings)
    validation, validation_labels = _questions(eyes, "validation", settings)
    if covariates is None:
        covariates = sorted({name for q in training for name in q.eye.visits[q.visit].covariates})
    fitted = Controls(covariates=list(covariates))
    negative_now = np.array([never_positive(q.eye, q.visit, settings) for q in validation], dtype=bool)
    photographic = ["photograph", "label_and_photograph"] * settings.reads_photographs
    for name in ("times", *photographic, *["covariates", "decayed_means"] * bool(covariates)):
        if len(set(labels)) < 2:
            fitted.unavailable[name] = "the training forecasts do not have both outcomes"
        elif problem := lacking(name, training, features, covariates):
            fitted.unavailable[name] = problem
        else:
            inputs = inputs_of(name, [*training, *validation], features, covariates)
            training_inputs, validation_inputs = inputs[: len(labels)], inputs[len(labels) :]
            regression = _fit(
                name, covariates, (training_inputs, labels), (validation_inputs, validation_labels)
            )
            risks = _risks(regression, validation_inputs)
            regression.thresholds = choose_thresholds(risks, validation_labels, negative_now)
            fitted.regressions[name] = regression
    return fitted


def apply_controls(
    fitted: Controls | None, questions: Sequence[Question], features: Features
) -> tuple[dict[str, Answers], dict[str, str]]:
    """The answers of each control, and the reason for each that can't answer."""
    carried = np.nan_to_num([latest_label(question) for question in questions])
    answers = {
        "always_negative": Answers(np.zeros(len(questions))),
        "carried_forward": Answers(carried),
    }
    if not fitted:
        return answers, dict.fromkeys(("times", "photograph"), "the run holds no fitted controls")
    unavailable = dict(fitted.unavailable)
    for name, regression in fitted.regressions.items():
        if problem := lacking(name, questions, features, fitted.covariates):
            unavailable[name] = problem
            continue
        inputs = inputs_of(name, questions, features, fitted.covariates)
        answers[name] = Answers(
            _risks(regression, inputs), regression.thresholds.for_all, regression.thresholds.for_negative_now
        )
    return answers, unavailable


def at_most_so_many(rows: list[T]) -> list[T]:
    """As many rows as a regression needs, always the same ones."""
    if len(rows) <= _MOST_ROWS:
        return rows
    return [rows[row] for row in np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False)]


def linear_term(fit: Linear, inputs: np.ndarray) -> np.ndarray:
    # Not a matrix product, whose rounding depends on a row's place and would break ties between equal rows.
    return (centred(inputs, fit.centre) * fit.weights).sum(axis=1)


def _questions(
    eyes: Sequence[EyeHistory], split: str, settings: ForecasterSettings
) -> tuple[list[Question], np.ndarray]:
    pairs = at_most_so_many(
        [
            (Question(eye, index, following.months - visit.months), label)
            for eye in eyes
            if eye.split == split and (clip := cut(eye, settings))
            for index, (visit, following) in enumerate(zip(eye.visits, eye.visits[1:], strict=False))
            if (label := next_label(clip, index, settings)) is not None
        ]
    )
    return [question for question, _ in pairs], np.array([label for _, label in pairs], dtype=int)


def _fit(
    name: str,
    covariates: Sequence[str],
    training: tuple[np.ndarray, np.ndarray],
    validation: tuple[np.ndarray, np.ndarray],
) -> Regression:
    """`training` and `validation` are inputs and labels."""
    centre, scale = scaling(name, training[0], covariates)
    candidates = []
    model = LogisticRegression(max_iter=100, warm_start=True)
    for inverse_penalty in inverse_penalties(name):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=inverse_penalty).fit(centred(training[0], centre) / scale, training[1])
        weights, intercept = (model.coef_[0] / scale).tolist(), float(model.intercept_[0])
        candidates.append(Regression(centre=centre.tolist(), weights=weights, intercept=intercept))
    if len(set(validation[1])) < 2:
        return candidates[0]
    return min(candidates, key=lambda fit: log_loss(validation[1], _risks(fit, validation[0])))


def _risks(regression: Regression, inputs: np.ndarray) -> np.ndarray:
    return expit(linear_term(regression, inputs) + regression.intercept)
