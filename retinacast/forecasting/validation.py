"""A run's calibration and thresholds, from validation patients, and its scores on test patients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from retinacast.data.forecast_examples import UNKNOWN
from retinacast.data.objectives import CLINICS_MONTHS
from retinacast.data.records import EyeHistory
from retinacast.data.splits import resampled_patients
from retinacast.data.training_ranges import why_no_horizon
from retinacast.forecasting.calibration import choose_thresholds, fit_to_intervals, log_odds, pooled
from retinacast.forecasting.evaluate import SECTIONS, conversions_of, eye_numbers, verdict_on
from retinacast.forecasting.predictions import (
    at_horizon,
    labels_withheld,
    never_positive,
    next_visits,
    predictions,
    scored_visits,
)
from retinacast.runs.facts import Calibration, Platt, SplitScore, Verdict

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

EYES = {"negative_now": "never yet positive", "all": "all"}


def calibrate(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> None:
    """Fit the calibration in the forecaster's `facts`, starting from any that they hold."""
    settings, facts = forecaster.settings, forecaster.facts
    visits = scored_visits(forecaster.as_read(eyes), settings, facts.training_ranges)
    months = forecaster.objective.bounds(visits)
    known = np.isfinite(months)
    asked = [visits.question[row]._replace(months_ahead=months[row, end]) for row, end in np.argwhere(known)]
    # Every earlier visit foresees the same conversion, which is one piece of evidence.
    conversions = np.column_stack([eye_numbers(visits), (visits.months + months[:, 1]).round(3)])[known[:, 1]]
    weights = known.any(axis=1) * len(np.unique(conversions, axis=0)) / max(len(conversions), 1)
    graded = forecaster.raw_risks(asked)
    withheld = forecaster.raw_risks(labels_withheld(asked)) if settings.use_labels else graded
    current_labels = visits.current_label.fillna(UNKNOWN)

    def fitted(member: int | None, weights: np.ndarray, usual: Calibration | None) -> Calibration:
        def fit(raw: np.ndarray, labels: list[float], start: Platt | None) -> Platt | None:
            logits = np.tile([-np.inf, np.inf], (len(visits), 1))
            logits[known] = log_odds(pooled(raw) if member is None else raw[:, member])
            return fit_to_intervals(
                logits[:, 0], logits[:, 1], weights * np.isin(current_labels, labels), start
            )

        negative, positive, ungraded = (usual or Calibration()).by_label()
        return Calibration(
            graded=fit(graded, [0, 1], positive),
            negative=fit(graded, [0], negative),
            ungraded=fit(withheld, [0, 1, UNKNOWN], ungraded),
        )

    overall = fitted(None, weights, facts.calibration)
    facts.calibration = overall if any(overall.by_label()) else None
    if settings.members > 1 and facts.calibration:
        draws = resampled_patients(eyes, settings.members, settings.seed)
        earlier: Sequence[Calibration | None] = facts.member_calibrations or [None] * settings.members
        facts.member_calibrations = [
            fitted(member, weights * [draws[patient][member] for patient in visits.patient_id], usual)
            for member, usual in enumerate(earlier)
        ]


def record_validation(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> None:
    """Choose the thresholds in the forecaster's `facts`, and keep these eyes' scores there."""
    facts, table = forecaster.facts, predictions(forecaster, eyes)
    chosen = choose_thresholds(table)
    facts.threshold, facts.threshold_negative_now = chosen.threshold, chosen.threshold_negative_now
    facts.scores = _split_scores("validation", table, forecaster)


def record_test(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> None:
    """Add the test split's scores, verdicts and tested horizons to the `facts`. Nothing is chosen by them."""
    facts, objective = forecaster.facts, forecaster.objective
    months = CLINICS_MONTHS if objective.cumulative else ()
    table = predictions(forecaster, eyes, months)
    facts.scores += _split_scores("test", table, forecaster)
    facts.tested_months = _tested_months(forecaster, eyes)
    covariates = facts.controls.covariates if facts.controls else ()
    judged: list[tuple[str, float | None, pd.DataFrame]]
    if objective.cumulative:
        judged = [
            (f"Conversion within {ahead:g} months", ahead, at_horizon(table, ahead)) for ahead in months
        ]
    elif len(rows := never_positive(table)):
        judged = [("The next visit of eyes never yet positive", None, rows)]
    else:
        judged = [("The next visit of all eyes", None, next_visits(table))]
    facts.verdicts = [
        Verdict(forecasts=name, months=ahead, **verdict_on(rows, sorted(covariates)))
        for name, ahead, rows in judged
        if len(rows)
    ]


def _split_scores(split: str, table: pd.DataFrame, forecaster: "Forecaster") -> list[SplitScore]:
    scores = []
    for key in forecaster.objective.sections if len(table) else ():
        rows = SECTIONS[key][0](table)
        auc = roc_auc_score(rows.label, rows.risk) if rows.label.nunique() == 2 else None
        scores.append(
            SplitScore(split=split, eyes=EYES[key], forecasts=len(rows), positive=rows.label.sum(), auc=auc)
        )
    return scores


def _tested_months(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> list[tuple[int, int]]:
    """The ranges of whole months that `evaluate` would score on these eyes."""
    facts = forecaster.facts
    visits = scored_visits(forecaster.as_read(eyes), forecaster.settings, facts.training_ranges)
    visits = visits[visits.negative_until.notna()]
    times, numbers = conversions_of(visits), eye_numbers(visits)
    scored = [
        not (times.why_unscored(months, numbers) or why_no_horizon(months, facts.horizon_months))
        for months in range(1, int(times.low.max(initial=0)) + 1)
    ]
    changes = np.flatnonzero(np.diff([False, *scored, False])).reshape(-1, 2)
    return [(int(start) + 1, int(end)) for start, end in changes]
