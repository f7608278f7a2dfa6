"""A regression with proportional odds, for conversions that are known only to lie within an interval.

The odds of having converted grow at a steady rate within each period, as those of the hazard head do.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from retinacast.forecasting.calibration import NARROWEST, log_likelihood
from retinacast.settings.forecaster import PERIOD_ENDS_MONTHS

WIDTHS_MONTHS = np.diff(PERIOD_ENDS_MONTHS, prepend=0.0)


class OddsFit(NamedTuple):
    """`odds` has what each period adds to the odds of an eye whose inputs are all 0."""

    slopes: np.ndarray
    odds: np.ndarray


def risks_by(months: np.ndarray, odds: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(eyes, months), for each eye's linear term."""
    return expit(terms[:, None] + np.log(_passed(months) @ odds))


def total_log_likelihood(intervals: np.ndarray, odds: np.ndarray, terms: np.ndarray) -> float:
    return float(log_likelihood(*_Intervals(intervals).logits(odds, terms)).sum())


def fit_odds(
    x: np.ndarray, intervals: np.ndarray, inverse_penalty: float, weights: np.ndarray | float = 1
) -> OddsFit:
    """`x` (rows, inputs) is standardised, and `intervals` (rows, 2) bound each conversion, in months."""
    ends, periods = _Intervals(intervals), len(WIDTHS_MONTHS)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds, slopes = np.exp(values[:periods]) * WIDTHS_MONTHS, values[periods:]
        logits = ends.logits(odds, x @ slopes)
        pulls = np.array(_gradients(*logits)) * ends.bounded * weights
        by_odds = np.einsum("er,erp->p", pulls / (ends.passed @ odds), ends.passed) * odds
        # A period that no eye reaches takes the rate of the others.
        unevenness = values[:periods] - values[:periods].mean()
        penalty = (slopes @ slopes / inverse_penalty + unevenness @ unevenness) / 2
        gradient = np.concatenate([unevenness - by_odds, slopes / inverse_penalty - pulls.sum(axis=0) @ x])
        return penalty - np.sum(weights * log_likelihood(*logits)), gradient

    start = np.concatenate([np.full(periods, -5.0), np.zeros(x.shape[1])])
    bounds = [(-30, 10)] * periods + [(None, None)] * x.shape[1]
    best = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": 200}).x
    return OddsFit(best[periods:], np.exp(best[:periods]) * WIDTHS_MONTHS)


def _gradients(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `log_likelihood`, by `low` and by `high`."""
    pull = 1 / np.expm1(np.clip(high - low, NARROWEST, 700))
    return -expit(low) - pull, expit(-high) + pull


def _passed(months: np.ndarray) -> np.ndarray:
    """The share of each period that has passed. The last goes on for ever."""
    shares = (months[..., None] - PERIOD_ENDS_MONTHS + WIDTHS_MONTHS) / WIDTHS_MONTHS
    return np.clip(shares, 0, [1] * (len(WIDTHS_MONTHS) - 1) + [np.inf])


class _Intervals:
    def __init__(self, intervals: np.ndarray) -> None:
        months = np.reshape(intervals, (-1, 2)).T
        self.bounded = (months > 0) & np.isfinite(months)
        self.passed = _passed(np.where(self.bounded, months, 1))

    def logits(self, odds: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(2, rows): the log-odds of having converted by each end."""
        return np.where(self.bounded, np.log(self.passed @ odds) + terms, [[-np.inf], [np.inf]])
