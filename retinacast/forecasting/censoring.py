"""Kaplan-Meier's estimate and the weights for censoring, under many weightings of the rows at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from retinacast.data.follow_up import FollowUp


class Times:
    """Each row's months to its conversion or censoring. At equal times, conversions come first.

    In every method, `weights` is (resamples, rows).
    """

    def __init__(self, months: np.ndarray, converted: np.ndarray) -> None:
        self.months, self.converted = np.asarray(months, float), np.asarray(converted, bool)
        self._order = np.argsort(self.months, kind="stable")
        self._distinct, self._starts = np.unique(self.months[self._order], return_index=True)

    @classmethod
    def of(cls, outcomes: Sequence[FollowUp]) -> Self:
        # Rounding keeps the noise of a subtraction from splitting a tie, or from crossing a horizon.
        return cls(np.round([o.months for o in outcomes], 6), np.array([o.converted for o in outcomes]))

    def part(self, rows: np.ndarray) -> "Times":
        return Times(self.months[rows], self.converted[rows])

    def cases(self, horizon_months: float) -> np.ndarray:
        return self.converted & (self.months <= horizon_months)

    def reaching(self, horizon_months: float) -> np.ndarray:
        """The rows that are known to have stayed negative for this long."""
        return (self.months >= horizon_months) & ~self.cases(horizon_months)

    def kaplan_meier(self, weights: np.ndarray, months: np.ndarray) -> np.ndarray:
        """The risk of converting by each of `months`: (resamples, months)."""
        converting, _, at_risk = self._counts(weights)
        return 1 - _product_limit(converting, at_risk)[:, np.searchsorted(self._distinct, months, "right")]

    def censoring_weights(self, weights: np.ndarray, horizon_months: float) -> np.ndarray:
        """1 / the chance of being followed until a row's outcome was known, or 0 where it never was."""
        converting, leaving, at_risk = self._counts(weights)
        followed = _product_limit(leaving, at_risk - converting)
        chance = followed[:, np.searchsorted(self._distinct, np.minimum(self.months, horizon_months), "left")]
        known = self.cases(horizon_months) | self.reaching(horizon_months)
        return np.divide(known, chance, out=np.zeros_like(chance), where=chance > 0)

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each distinct time: the weight that converts, that is censored, and that was still at risk."""
        converting, leaving = (
            np.add.reduceat((weights * rows)[:, self._order], self._starts, axis=1)
            for rows in (self.converted, ~self.converted)
        )
        return converting, leaving, (converting + leaving)[:, ::-1].cumsum(axis=1)[:, ::-1]


def _product_limit(ending: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """The share that is left before the first time, and after each."""
    hazards = np.divide(ending, at_risk, out=np.zeros_like(ending), where=at_risk > 0)
    return np.pad(1 - hazards, ((0, 0), (1, 0)), constant_values=1).cumprod(axis=1)
