"""Scores of the risk of converting by a horizon, for times that are known only to lie between two visits.

As in `metrics`, each is written for a matrix of `weights` (resamples, rows). Where the times are exact, the
tests compare the scores with scikit-survival's.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from retinacast.data.tables.table import counted
from retinacast.forecasting.metrics import WITHIN_FOLDS, ForecastScores, auc_within, ranking
from retinacast.reporting.bootstrap import Resampling, summarise, summarise_share

FEWEST_EYES = 10
HORIZON_SCORES = ("auc", "concordance", "brier", "mean_risk", "observed_rate")
# A visit is near a horizon if it is within this share of the horizon.
_NEAR = 0.15
_FEWEST_NEAR = 0.1
_MOST_PIECES, _MOST_STEPS, _TOLERANCE = 16, 200, 1e-5
_NO_CONVERSION = "no eye converts by then"


class Conversions:
    """Each row converts after `negative_until` months, and by `positive_by`, which is NaN if censored."""

    def __init__(self, negative_until: ArrayLike, positive_by: ArrayLike) -> None:
        # Rounding keeps the noise of a subtraction from splitting a tie, or from crossing a horizon.
        self.low, high = (np.asarray(ends, float).round(6) for ends in (negative_until, positive_by))
        self.converted = np.isfinite(high)
        self.high = np.where(self.converted, high, np.inf)
        # One time for each row. It only orders the rows, and estimates no risk.
        self.months = np.where(self.converted, (self.low + self.high) / 2, self.low)

    def part(self, rows: np.ndarray) -> "Conversions":
        return Conversions(self.low[rows], self.high[rows])

    def observed_risk(self, months: ArrayLike, weights: np.ndarray | None = None) -> np.ndarray:
        """The share that converts by each of `months`: (resamples, months).

        This is the maximum likelihood estimate for interval-censored times, as Turnbull's is, with a hazard
        that is constant between quantiles of the intervals' ends. It is found by the EM algorithm.
        """
        weights = np.ones((1, len(self.low))) if weights is None else weights
        low, high, converting = (
            self.low[self.converted],
            self.high[self.converted],
            weights[:, self.converted],
        )
        if not len(low):
            return np.zeros((len(weights), np.size(months)))
        pieces = min(int(np.sqrt(len(low))) + 1, _MOST_PIECES)
        shares = np.arange(1, pieces + 1) / pieces
        edges = np.union1d(0, np.quantile(np.append(low[low > 0], high), shares, method="inverted_cdf"))

        def spent(until: ArrayLike) -> np.ndarray:
            """The months that lie in each piece: (rows, pieces)."""
            return np.clip(np.reshape(until, (-1, 1)) - edges[:-1], 0, np.diff(edges))

        between = spent(high) - spent(low)
        exposure = np.maximum(weights @ spent(np.where(self.converted, self.high, self.low)), 1e-12)
        hazards = np.ones_like(exposure) * (converting.sum(axis=1) / exposure.sum(axis=1))[:, None]
        between, converting = between.astype("float32"), converting.astype("float32")
        for _ in range(_MOST_STEPS):
            # 1 / (1 - exp(-x)) for each row's cumulative hazard x. In float32, tanh is exact and quick.
            inverse = 0.5 + 0.5 / np.maximum(np.tanh((hazards / 2).astype("float32") @ between.T), 1e-20)
            earlier, hazards = (
                hazards,
                np.maximum(hazards * ((converting * inverse) @ between) / exposure, 1e-15),
            )
            if (np.abs(hazards - earlier) @ np.diff(edges)).max() < _TOLERANCE:
                break
        return -np.expm1(-hazards @ spent(months).T)

    def converted_by(self, horizon_months: float) -> np.ndarray:
        """1 or 0 for each row, or the chance of it where the horizon lies within the row's interval."""
        cases = (self.high <= horizon_months).astype(float)
        unsure = self.converted & (self.low < horizon_months) & (horizon_months < self.high)
        ends = np.concatenate([[horizon_months], self.low[unsure], self.high[unsure]])
        (then,), low, high = np.split(self.observed_risk(ends)[0], [1, 1 + unsure.sum()])
        cases[unsure] = (then - low) / np.maximum(high - low, 1e-12)
        return cases

    def censoring_weights(self, weights: np.ndarray, horizon_months: float) -> np.ndarray:
        """1 / the chance of being followed until a row's outcome was known, or 0 where it never was.

        That chance is Kaplan-Meier's estimate. At equal times, conversions come first.
        """
        order = np.argsort(self.months, kind="stable")
        distinct, starts = np.unique(self.months[order], return_index=True)
        ending, leaving = (
            np.add.reduceat((weights * rows)[:, order], starts, axis=1) for rows in (1, ~self.converted)
        )
        at_risk = ending[:, ::-1].cumsum(axis=1)[:, ::-1] - ending + leaving
        hazards = np.divide(leaving, at_risk, out=np.zeros_like(leaving), where=at_risk > 0)
        followed = np.pad(1 - hazards, ((0, 0), (1, 0)), constant_values=1).cumprod(axis=1)
        chance = followed[:, np.searchsorted(distinct, np.minimum(self.months, horizon_months))]
        known = self.converted | (self.low >= horizon_months)
        return np.divide(known, chance, out=np.zeros_like(chance), where=chance > 0)

    def why_unscored(self, horizon_months: float, eyes: np.ndarray) -> str:
        """Why these visits can't test a horizon, to the nearest month, or "". `eyes` names each row's eye."""
        months = max(1, round(horizon_months))
        if (reaching := len(np.unique(eyes[self.low >= months]))) < FEWEST_EYES:
            return (
                f"{counted(reaching, 'eye')} stayed negative and in follow-up for {months} months, "
                f"and a score needs {FEWEST_EYES}"
            )
        start, end = (1 - _NEAR) * months, (1 + _NEAR) * months
        around = self.converted & (self.low <= end) & (self.high >= start)
        near = around & ((self.low >= start) | (self.high <= end))
        if near.sum() < _FEWEST_NEAR * around.sum():
            return f"too few visits lie near {months} months to tell which eyes had converted by then"
        return ""


def score_at_horizon(
    times: Conversions,
    risks: Mapping[str, np.ndarray],
    months: float,
    resampling: Resampling,
    folds: np.ndarray | None = None,
    brief: bool = False,
) -> dict[str, ForecastScores]:
    """Each forecaster's cumulative/dynamic AUC, Uno's concordance up to the horizon, and Brier score.

    With each row's fold, there is also `auc_within_folds`. `brief` leaves out the last two, which is quicker.
    """
    cases, early = times.converted_by(months), times.converted & (times.months <= months)
    names = [name for name in HORIZON_SCORES if not (brief and name in ("concordance", "brier"))]
    names += [] if folds is None else [WITHIN_FOLDS]

    def statistics(weights: np.ndarray) -> np.ndarray:
        inverse, total = times.censoring_weights(weights, months), weights.sum(axis=1)
        known, observed = weights * inverse, times.observed_risk(months, weights)[:, 0]

        def scores(risk: np.ndarray) -> list:
            values = [ranking(known, cases, risk)[0]]
            if not brief:
                errors = cases * (1 - risk) ** 2 + (1 - cases) * risk**2
                concordance = _concordance(times, risk, early, weights, known * inverse)
                values += [concordance, known @ errors / total]
            values += [weights @ risk / total, observed]
            return values if folds is None else [*values, auc_within(known, cases, risk, folds)]

        return np.transpose([scores(risk) for risk in risks.values()], (2, 0, 1))

    columns, converting = resampling.apply(statistics), len(set(resampling.patient_of_row[cases >= 0.5]))
    results = {}
    for place, (system, risk) in enumerate(risks.items()):
        draws = dict(zip(names, columns[:, place].T, strict=True))
        estimates = {
            name: summarise(values, _NO_CONVERSION)
            if np.ptp(risk) == 0 and name not in ("brier", "observed_rate")
            else summarise_share(values, converting if "auc" in name else resampling.patients, _NO_CONVERSION)
            for name, values in draws.items()
        }
        results[system] = ForecastScores(estimates, draws)
    return results


def _concordance(
    times: Conversions, risk: np.ndarray, cases: np.ndarray, weights: np.ndarray, case_weights: np.ndarray
) -> np.ndarray:
    """The share of pairs, of a case and a row that outlasts it, in which the case has the higher risk.

    With the longest times first, a case's partners are a prefix of the rows. A prefix is a few blocks whose
    sizes are powers of two, and sorting within those spares us the table of all pairs.
    """
    order = np.lexsort((times.converted, -times.months))
    lateness = 2 * np.unique(-times.months, return_inverse=True)[1] + times.converted
    partners = np.searchsorted(lateness[order], lateness[cases])
    rank, rows, weights = np.unique(risk, return_inverse=True)[1], len(risk), weights[:, order]
    case_weights, right = case_weights[:, cases], np.zeros(len(weights))
    for level in range(rows.bit_length()):
        keys = (np.arange(rows) >> level) * rows + rank[order]
        by_key, using = np.argsort(keys), (partners >> level) % 2 == 1
        totals, keys = _running_totals(weights[:, by_key]), keys[by_key]
        block = ((partners[using] >> level) - 1) * rows
        start, lower, level_with = (
            totals[:, np.searchsorted(keys, block + own)]
            for own in (0, rank[cases][using], rank[cases][using] + 1)
        )
        right += (case_weights[:, using] * ((lower + level_with) / 2 - start)).sum(axis=1)
    return right / (case_weights * _running_totals(weights)[:, partners]).sum(axis=1)


def _running_totals(weights: np.ndarray) -> np.ndarray:
    return np.pad(weights.cumsum(axis=1), ((0, 0), (1, 0)))
