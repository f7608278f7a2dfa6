"""The likelihood of an outcome that is known only to lie within an interval, on the scale of log-odds."""

import numpy as np
from scipy.special import expit, log_expit, logit

NEAREST_TO_CERTAIN = 1e-7
_NARROWEST = 1e-9


def log_odds(risks: np.ndarray) -> np.ndarray:
    return logit(np.clip(np.asarray(risks, "float64"), NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))


def log_likelihood(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """log(sigmoid(high) - sigmoid(low)), for the log-odds of converting by each end of the interval.

    `low` is -inf where it starts at once, and `high` is inf for an eye that was not seen to convert. With
    one of the two infinite, this is a logistic regression's likelihood.
    """
    return log_expit(high) + log_expit(-low) + np.log(-np.expm1(-np.maximum(high - low, _NARROWEST)))


def gradients(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `log_likelihood`, by `low` and by `high`."""
    pull = 1 / np.expm1(np.clip(high - low, _NARROWEST, 700))
    return -expit(low) - pull, expit(-high) + pull
