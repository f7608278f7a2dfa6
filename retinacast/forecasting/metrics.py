"""Scores of risks against what happened, with intervals from resampling patients.

Each score is written for a whole matrix of row weights, so a thousand resamples cost a few array
operations. The tests compare them with scikit-learn's values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from retinacast.errors import InputError
from retinacast.reporting.bootstrap import (
    RESAMPLES,
    Estimate,
    Resampling,
    summarise,
    summarise_share,
)

TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
    "brier": "Brier score",
}
WITHIN_FOLDS = "auc_within_folds"
_UNDEFINED = {
    WITHIN_FOLDS: "no fold has both a positive and a negative outcome",
    "auc": "needs both a positive and a negative outcome",
    "average_precision": "no outcome is positive",
    "sensitivity": "no outcome is positive",
    "specificity": "no outcome is negative",
    "positive_predictive_value": "no forecast is positive",
    "negative_predictive_value": "no forecast is negative",
}


@dataclass(frozen=True)
class ForecastScores:
    """`scores["auc"]` is an `Estimate`. The names are those of TITLES, `mean_risk` and `observed_rate`."""

    estimates: dict[str, Estimate]
    draws: dict[str, np.ndarray] = field(repr=False, compare=False)

    def __getitem__(self, metric: str) -> Estimate:
        return self.estimates[metric]

    def as_json(self) -> dict[str, Any]:
        return {name: estimate.as_json() for name, estimate in self.estimates.items()}

    def minus(self, other: "ForecastScores", metric: str) -> Estimate:
        """The paired difference from another forecaster that was scored on the same rows."""
        return summarise(self.draws[metric] - other.draws[metric], _UNDEFINED.get(metric, ""))


def score_forecasts(
    labels: ArrayLike,
    risks: ArrayLike,
    patients: Sequence[str] | Resampling,
    threshold: ArrayLike = 0.5,
    *,
    folds: ArrayLike | None = None,
    resamples: int = RESAMPLES,
) -> ForecastScores:
    """Score one risk for each label. A risk at or above `threshold` (one, or one a row) counts as positive.

    With each row's fold in `folds`, there is also `auc_within_folds`.
    """
    resampling = patients if isinstance(patients, Resampling) else Resampling(patients, resamples)
    positive, risk = np.asarray(labels) == 1, np.asarray(risks, dtype=float)
    if not len(positive) == len(risk) == len(resampling.patient_of_row) > 0:
        raise InputError("Scoring needs a label, a risk and a patient for each of at least one forecast.")
    if not (np.isin(labels, (0, 1)).all() and ((risk >= 0) & (risk <= 1)).all()):
        raise InputError("Scoring needs labels of 0 or 1, and risks between 0 and 1.")
    called, every = risk >= np.asarray(threshold), np.ones(len(risk), dtype=bool)
    means = {  # Each is the mean of some values over some rows.
        "accuracy": (called == positive, every),
        "sensitivity": (called, positive),
        "specificity": (~called, ~positive),
        "positive_predictive_value": (positive, called),
        "negative_predictive_value": (~positive, ~called),
        "brier": ((risk - positive) ** 2, every),
        "mean_risk": (risk, every),
        "observed_rate": (positive, every),
    }
    tops = np.array([values * rows for values, rows in means.values()], dtype=float).T
    bottoms = np.array([rows for _, rows in means.values()], dtype=float).T
    columns = resampling.apply(
        lambda weights: np.column_stack(
            [*ranking(weights, positive, risk), weights @ tops / (weights @ bottoms)]
        )
    )
    draws = dict(zip(["auc", "average_precision", *means], columns.T, strict=True))

    rests_on = {name: rows for name, (_, rows) in means.items()}
    rests_on |= {"auc": positive if positive.mean() < 0.5 else ~positive, "average_precision": positive}
    if folds is not None:
        draws[WITHIN_FOLDS] = resampling.apply(lambda w: auc_within(w, positive, risk, np.asarray(folds)))
        rests_on[WITHIN_FOLDS] = rests_on["auc"]
    # One risk for everybody fixes these scores whoever is sampled.
    fixed = ("auc", WITHIN_FOLDS, "sensitivity", "specificity", "mean_risk") if np.ptp(risk) == 0 else ()
    estimates = {}
    for name, values in draws.items():
        count, reason = len(set(resampling.patient_of_row[rests_on[name]])), _UNDEFINED.get(name, "")
        estimates[name] = (
            summarise(values, reason) if name in fixed else summarise_share(values, count, reason)
        )
    return ForecastScores(estimates, draws)


def ranking(weights: np.ndarray, positive: np.ndarray, risk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUC and average precision under each row of weights (resamples, rows).

    A row may be `positive` in part, and then counts on both sides.
    """
    order = np.argsort(-risk)
    last_of_tie = np.flatnonzero(np.diff(risk[order], append=-1.0))
    weights = weights[:, order]
    called = weights.cumsum(axis=1)[:, last_of_tie]
    caught = (weights * positive[order]).cumsum(axis=1)[:, last_of_tie]
    newly_caught, newly_false = np.diff(caught, prepend=0), np.diff(called - caught, prepend=0)
    events, others = caught[:, -1], called[:, -1] - caught[:, -1]
    auc = (newly_false * (caught - newly_caught / 2)).sum(axis=1) / (events * others)
    return auc, (newly_caught * caught / np.maximum(called, 1e-12)).sum(axis=1) / events


def auc_within(weights: np.ndarray, positive: np.ndarray, risk: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """AUC over the pairs that share a fold.

    Each fold has its own model and calibration. The pooled AUC also ranks one fold's risks against
    another's, so a shift between folds moves it, most of all where the risks vary little within a fold.
    """
    ranked_right, pairs = np.zeros((2, len(weights)))
    for rows in (folds == fold for fold in np.unique(folds)):
        own_pairs = (weights @ (rows * positive)) * (weights @ (rows * (1 - positive)))
        ranked_right += own_pairs * np.nan_to_num(ranking(weights[:, rows], positive[rows], risk[rows])[0])
        pairs += own_pairs
    return ranked_right / pairs


def calibration_slope(
    labels: ArrayLike,
    risks: ArrayLike,
    resampling: Resampling,
    weigh: Callable[[np.ndarray], np.ndarray] = lambda weights: weights,
) -> Estimate:
    """The slope of a logistic regression of outcomes on log-odds: 1 is ideal, and less is overconfident.

    `weigh` turns each resample's weights into those of the regression.
    """
    outcome = np.asarray(labels, dtype=float)
    log_odds = logit(np.clip(np.asarray(risks, dtype=float), 1e-6, 1 - 1e-6))
    reason = "needs both outcomes, with risks that vary and overlap"
    events, others = log_odds[outcome > 0], log_odds[outcome < 1]
    if not (len(events) and len(others) and events.min() < others.max() and others.min() < events.max()):
        return Estimate(None, note=reason)
    x = (log_odds - log_odds.mean()) / log_odds.std()

    def fit(weights: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
        intercept, slope = np.tile(start[:, None], len(weights))
        for _ in range(steps):  # Newton's method, on every resample at once.
            fitted = expit(intercept[:, None] + slope[:, None] * x)
            g0, g1 = ((weights * (outcome - fitted)) @ np.vander(x, 2, increasing=True)).T
            h0, h1, h2 = ((weights * fitted * (1 - fitted)) @ np.vander(x, 3, increasing=True)).T
            step = np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]) / (h0 * h2 - h1**2)
            intercept, slope = np.array([intercept, slope]) + step / np.maximum(1, np.abs(step).max(axis=0))
            if not (np.abs(step) > 1e-4).any():
                break
        return np.where(np.abs(step).max(axis=0) < 1e-2, [intercept, slope], np.nan)

    with np.errstate(all="ignore"):
        whole = fit(weigh(np.ones((1, len(x)))), np.array([logit(outcome.mean()), 0]), 100)[:, 0]
        return summarise(
            resampling.apply(lambda weights: fit(weigh(weights), whole, 15)[1]) / log_odds.std(), reason
        )


def net_benefit(labels: ArrayLike, risks: ArrayLike, thresholds: np.ndarray) -> np.ndarray:
    """The decision curve: (true positives - false positives · t / (1 - t)) / forecasts, at each risk t."""
    positive, called = np.asarray(labels) == 1, np.asarray(risks) >= thresholds[:, None]
    odds = thresholds / (1 - thresholds)
    return (called & positive).mean(axis=1) - (called & ~positive).mean(axis=1) * odds
