"""A forecaster beside its controls, on one set of rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from retinacast.data.tables.table import counted
from retinacast.forecasting.controls import USE_LABELS
from retinacast.forecasting.evaluation.judging import judge_forecasts, miscalibration
from retinacast.forecasting.evaluation.metrics import (
    MODEL,
    TITLES,
    WITHIN_FOLDS,
    ForecastScores,
    calibration_slope,
    score_forecasts,
)
from retinacast.forecasting.evaluation.rows import ScoredForecast
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise
from retinacast.reporting.verdict import FEWEST_PATIENTS, judge

# Thresholds are chosen with the labels shown, so they don't suit the risks given without them.
_NEED_NO_THRESHOLD = ("auc", WITHIN_FOLDS, "average_precision", "brier", "mean_risk", "observed_rate")


def compare(
    rows: Sequence[ScoredForecast],
    threshold: str,
    titles: Mapping[str, str],
    better_informed: Collection[str],
) -> dict[str, Any]:
    """One section of metrics.json: the model, and each control of `titles` that answered every row.

    `threshold` names a field of `Call`. The controls in `better_informed` have inputs that the model lacks.
    """
    thresholds = sorted({getattr(row.calls[MODEL], threshold) for row in rows})
    section = {"counts": count_rows(rows), "thresholds": thresholds}
    if not rows:
        nothing = Estimate(None, note="there is no such forecast")
        scores = dict.fromkeys(
            (*TITLES, "mean_risk", "observed_rate", "excess_risk", "calibration_slope"), nothing.as_json()
        )
        return section | {"scores": scores, "controls": {}, "verdict": judge("AUC", nothing, {})}

    resampling = Resampling([row.outcome.eye.patient_id for row in rows])
    labels, folds = [row.outcome.label for row in rows], _folds(rows)
    model = score_rows(rows, MODEL, threshold, resampling)
    slope = calibration_slope(labels, [row.outcome.risk for row in rows], resampling)
    excess = summarise(model.draws["mean_risk"] - model.draws["observed_rate"])
    names = [name for name in titles if all(name in row.calls for row in rows)]
    controls = {name: score_rows(rows, name, threshold, resampling) for name in names}

    def verdict(scores: ForecastScores, without: Collection[str] = ()) -> dict[str, Any]:
        compared = {name: (titles[name], its) for name, its in controls.items() if name not in without}
        return judge_forecasts(scores, compared, _too_few(rows))

    compared = [*TITLES, *([WITHIN_FOLDS] if folds else [])]
    overall = verdict(model)
    result: dict[str, Any] = section | {
        "scores": model.as_json() | {"excess_risk": excess.as_json(), "calibration_slope": slope.as_json()},
        "controls": {
            name: {
                "title": titles[name],
                "knows_more_than_model": name in better_informed,
                "scores": its.as_json(),
                "model_minus_control": {metric: model.minus(its, metric).as_json() for metric in compared},
            }
            for name, its in controls.items()
        },
        "verdict": overall,
    }
    if sentence := "" if _too_few(rows) else miscalibration(model, excess, "of outcomes were positive"):
        result["miscalibration"] = sentence
    if overall["best_control"] in better_informed and overall["outcome"] != "undefined":
        result["verdict_on_equal_inputs"] = verdict(model, better_informed)
    risks = [row.risk_labels_withheld for row in rows if row.risk_labels_withheld is not None]
    if risks:
        withheld = score_forecasts(labels, risks, resampling, folds=folds)
        result["labels_withheld"] = {
            "scores": {name: its for name, its in withheld.as_json().items() if name in _NEED_NO_THRESHOLD},
            "verdict": verdict(withheld, {*better_informed, *USE_LABELS}),
        }
    return result


def verdict_on(rows: Sequence[ScoredForecast], titles: Mapping[str, str]) -> dict[str, Any]:
    """The `verdict` of `compare`, without the rest."""
    resampling = Resampling([row.outcome.eye.patient_id for row in rows])
    scores = {name: score_rows(rows, name, "threshold", resampling) for name in rows[0].calls}
    model = scores.pop(MODEL)
    return judge_forecasts(model, {name: (titles[name], its) for name, its in scores.items()}, _too_few(rows))


def score_rows(
    rows: Sequence[ScoredForecast], name: str, threshold: str, resampling: Resampling
) -> ForecastScores:
    """The scores of the model, or of the control with this name."""
    calls, labels = [row.calls[name] for row in rows], [row.outcome.label for row in rows]
    risks, thresholds = [call.risk for call in calls], [getattr(call, threshold) for call in calls]
    return score_forecasts(labels, risks, resampling, thresholds, folds=_folds(rows))


def count_rows(rows: Sequence[ScoredForecast]) -> dict[str, int]:
    outcomes = [row.outcome for row in rows]
    return {
        "patients": len({outcome.eye.patient_id for outcome in outcomes}),
        "eyes": len({(outcome.eye.patient_id, outcome.eye.eye) for outcome in outcomes}),
        "forecasts": len(outcomes),
        "events": sum(outcome.label for outcome in outcomes),
    }


def _folds(rows: Sequence[ScoredForecast]) -> list[int] | None:
    return [row.fold for row in rows if row.fold] or None


def _too_few(rows: Sequence[ScoredForecast]) -> str:
    fewest = min(
        len({r.outcome.eye.patient_id for r in rows if r.outcome.label == label}) for label in (0, 1)
    )
    return (
        f"the rarer outcome occurs in only {counted(fewest, 'patient')}" if fewest < FEWEST_PATIENTS else ""
    )
