"""Calibrating risks, and choosing a threshold, on validation data."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

# Priors on the log of the slope and on the intercept. A clinic's validation set may hold a handful of
# events, which an unpenalised fit would separate perfectly, or rank in reverse.
_LOG_SLOPE_SD, _INTERCEPT_SD = 0.5, 2.0


def fit_calibration(risks: np.ndarray, labels: np.ndarray) -> list[float] | None:
    """Platt's [slope, intercept] on the logit, or None if the labels are all alike. The slope is positive."""
    if len(set(labels.tolist())) < 2:
        return None
    logits, signs = _logits(risks), 2.0 * labels - 1

    def cost(values: np.ndarray) -> float:
        log_slope, intercept = values
        prior = (log_slope / _LOG_SLOPE_SD) ** 2 + (intercept / _INTERCEPT_SD) ** 2
        return prior / 2 - log_expit(signs * (np.exp(log_slope) * logits + intercept)).sum()

    log_slope, intercept = minimize(cost, np.zeros(2), bounds=[(-5, 5), (-50, 50)]).x
    return [float(np.exp(log_slope)), float(intercept)]


def calibrated(risks: np.ndarray, calibration: Sequence[float] | None) -> np.ndarray:
    if calibration is None:
        return risks.astype("float64")
    slope, intercept = calibration
    return expit(slope * _logits(risks) + intercept)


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
    return logit(np.clip(risks.astype("float64"), 1e-7, 1 - 1e-7))
