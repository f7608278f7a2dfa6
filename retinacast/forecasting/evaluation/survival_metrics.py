"""Scores of the risk of converting by one horizon, weighted for censoring.

As in `metrics`, each is written for a matrix of row weights. The tests hold them to scikit-survival's.
"""

from collections.abc import Mapping

import numpy as np

from retinacast.forecasting.censoring import Times
from retinacast.forecasting.evaluation.metrics import WITHIN_FOLDS, ForecastScores, auc_within, ranking
from retinacast.reporting.bootstrap import Resampling, summarise, summarise_share

TITLES = {"auc": "AUC", "concordance": "Concordance", "brier": "Brier score", "mean_risk": "Mean risk"}
_NO_CONVERSION = "no eye converts by then"


def score_at_horizon(
    times: Times,
    risks: Mapping[str, np.ndarray],
    months: float,
    resampling: Resampling,
    folds: np.ndarray | None = None,
) -> dict[str, ForecastScores]:
    """Each forecaster's cumulative/dynamic AUC, Uno's concordance up to the horizon, and Brier score.

    `observed_rate` is Kaplan-Meier's estimate. With each row's fold, there is also `auc_within_folds`.
    """
    cases, names = times.cases(months), [*TITLES, "observed_rate", *[WITHIN_FOLDS] * (folds is not None)]

    def statistics(weights: np.ndarray) -> np.ndarray:
        inverse, total = times.censoring_weights(weights, months), weights.sum(axis=1)
        known, observed = weights * inverse, times.kaplan_meier(weights, np.array([months]))[:, 0]
        scores = [
            [
                ranking(known, cases, risk)[0],
                _concordance(times, risk, cases, weights, known * inverse),
                known @ (risk - cases) ** 2 / total,
                weights @ risk / total,
                observed,
                *([] if folds is None else [auc_within(known, cases, risk, folds)]),
            ]
            for risk in risks.values()
        ]
        return np.transpose(scores, (2, 0, 1))

    columns, converting = resampling.apply(statistics), len(set(resampling.patient_of_row[cases]))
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
    times: Times, risk: np.ndarray, cases: np.ndarray, weights: np.ndarray, case_weights: np.ndarray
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
