"""Calibrating risks, and choosing a threshold, on validation data."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from retinacast.runs.facts import Calibration, Platt, Thresholds

# The scale of Cauchy priors on the log of the slope and on the intercept. A clinic's validation set may
# hold a handful of events: its noise is then ignored, while a real distortion is still corrected in full.
_PRIOR_SCALE = 0.15
NEAREST_TO_CERTAIN = 1e-7


def fit_calibration(risks: np.ndarray, labels: np.ndarray) -> Platt | None:
    """Platt's scaling with a positive slope, or None if the labels are all alike."""
    if len(set(labels.tolist())) < 2:
        return None
    logits, signs = _logits(risks), 2.0 * labels - 1

    def cost(values: np.ndarray, scale: float) -> float:
        log_slope, intercept = values
        prior = np.log1p((values / scale) ** 2).sum()
        return prior - log_expit(signs * (np.exp(log_slope) * logits + intercept)).sum()

    def fit(start: np.ndarray, scale: float) -> Any:
        return minimize(cost, start, args=(scale,), bounds=[(-5, 5), (-50, 50)])

    # The cost can have a minimum near no correction, and another near the full one.
    starts = np.zeros(2), fit(np.zeros(2), 10 * _PRIOR_SCALE).x
    log_slope, intercept = min((fit(start, _PRIOR_SCALE) for start in starts), key=lambda each: each.fun).x
    return float(np.exp(log_slope)), float(intercept)


def calibrated(risks: np.ndarray, calibration: Platt | None) -> np.ndarray:
    if calibration is None:
        return risks.astype("float64")
    slope, intercept = calibration
    return expit(slope * _logits(risks) + intercept)


def calibrated_by_label(risks: np.ndarray, labels: np.ndarray, fits: Calibration | None) -> np.ndarray:
    """Apply the fit for each forecast's current label (0, 1 or -1)."""
    *chosen, ungraded = (calibrated(risks, fit) for fit in (fits or Calibration()).by_label())
    return np.select([labels == 0, labels == 1], chosen, ungraded)


def choose_thresholds(risks: np.ndarray, labels: np.ndarray, negative_now: np.ndarray) -> Thresholds:
    """For the model and for each control: one on all forecasts, and one on those of eyes negative now."""
    return Thresholds(
        threshold=choose_threshold(risks, labels),
        threshold_negative_now=choose_threshold(risks[negative_now], labels[negative_now]),
    )


def choose_threshold(risks: np.ndarray, labels: np.ndarray) -> float | None:
    """The threshold of highest sensitivity plus specificity (Youden's), midway between two risks."""
    values = np.unique(risks)
    positive, negative = np.sort(risks[labels == 1]), np.sort(risks[labels == 0])
    if len(values) < 2 or not len(positive) or not len(negative):
        return None
    cuts = (values[1:] + values[:-1]) / 2
    youden = np.searchsorted(negative, cuts) / len(negative) - np.searchsorted(positive, cuts) / len(positive)
    return float(cuts[youden.argmax()])


def _logits(risks: np.ndarray) -> np.ndarray:
    return logit(np.clip(risks.astype("float64"), NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))
