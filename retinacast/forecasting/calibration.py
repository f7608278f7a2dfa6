"""Calibrating risks, an ensemble's interval, and choosing thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, stdtrit

from retinacast.runs.facts import Calibration, ForecasterFacts, Platt, Thresholds

NEAREST_TO_CERTAIN = 1e-7
NARROWEST = 1e-9
# The scale of Cauchy priors on the log of the slope and on the intercept. A clinic's validation set may
# hold a handful of events: its noise is then ignored, while a real distortion is still corrected in full.
_PRIOR_SCALE = 0.15


def log_odds(risks: np.ndarray) -> np.ndarray:
    return logit(np.clip(np.asarray(risks, "float64"), NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))


def log_likelihood(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """log(sigmoid(high) - sigmoid(low)), for the log-odds of converting by each end of the interval.

    `low` is -inf where it starts at once, and `high` is inf for an eye that was not seen to convert. With
    one of the two infinite, this is a logistic regression's likelihood.
    """
    return log_expit(high) + log_expit(-low) + np.log(-np.expm1(-np.maximum(high - low, NARROWEST)))


def fit_to_intervals(
    low: np.ndarray, high: np.ndarray, weights: np.ndarray, usual: Platt | None = None
) -> Platt | None:
    """Platt's scaling by `log_likelihood`. Weak evidence leaves it near `usual`, or near no change.

    The slope is positive, so the order of the risks is kept.
    """
    low, high, weights = (values[weights > 0] for values in (low, high, weights))
    if not (np.isfinite(low).any() and np.isfinite(high).any()):
        return usual
    centre = np.array([np.log(usual[0]), usual[1]] if usual else [0.0, 0.0])

    def cost(values: np.ndarray, scale: float) -> float:
        slope, intercept = np.exp(values[0]), values[1]
        prior = np.log1p(((values - centre) / scale) ** 2).sum()
        return prior - weights @ log_likelihood(slope * low + intercept, slope * high + intercept)

    def fit(start: np.ndarray, scale: float) -> Any:
        return minimize(cost, start, args=(scale,), bounds=[(-5, 5), (-50, 50)])

    # The cost can have a minimum near no correction, and another near the full one.
    starts = centre, fit(centre, 10 * _PRIOR_SCALE).x
    log_slope, intercept = min((fit(start, _PRIOR_SCALE) for start in starts), key=lambda each: each.fun).x
    return float(np.exp(log_slope)), float(intercept)


def calibrated(risks: np.ndarray, calibration: Platt | None) -> np.ndarray:
    if calibration is None:
        return risks.astype("float64")
    slope, intercept = calibration
    return expit(slope * log_odds(risks) + intercept)


def calibrated_by_label(risks: np.ndarray, labels: np.ndarray, fits: Calibration | None) -> np.ndarray:
    """Apply the fit for each forecast's current label (0, 1 or -1)."""
    *chosen, ungraded = (calibrated(risks, fit) for fit in (fits or Calibration()).by_label())
    return np.select([labels == 0, labels == 1], chosen, ungraded)


def pooled(members: np.ndarray) -> np.ndarray:
    """(..., members) -> (...): the risk at the mean of their log-odds."""
    return members[..., 0] if members.shape[-1] == 1 else expit(log_odds(members).mean(axis=-1))


def interval(
    members: np.ndarray, labels: np.ndarray, facts: ForecasterFacts
) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval around an ensemble's calibrated risk, from its members' raw risks (..., members).

    Each member stands for the training and calibration repeated on other patients. Their standard deviation
    rests on few values, so the interval is Student's.
    """
    count = members.shape[-1]
    fits: Sequence[Calibration | None] = facts.member_calibrations or [None] * count
    own = [log_odds(calibrated_by_label(members[..., n], labels, fit)) for n, fit in enumerate(fits)]
    half = stdtrit(count - 1, 0.975) * np.std(own, axis=0, ddof=1) * np.sqrt(1 + 1 / count)
    risks = calibrated_by_label(pooled(members), labels, facts.calibration)
    centre = log_odds(risks)
    return np.minimum(expit(centre - half), risks), np.maximum(expit(centre + half), risks)


def choose_thresholds(rows: pd.DataFrame) -> Thresholds:
    """From forecasts for the next visit: one for all, and one for eyes that have never been positive."""
    risks, labels, at_risk = (rows[column].to_numpy() for column in ("risk", "label", "at_risk"))
    return Thresholds(
        threshold=choose_threshold(risks, labels),
        threshold_negative_now=choose_threshold(risks[at_risk], labels[at_risk]),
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
