"""From a table of predictions to scores and verdicts, as metrics.json holds them. It needs no TensorFlow."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from retinacast.data.tables.table import counted
from retinacast.forecasting.controls import HORIZON_TITLES, NEXT_VISIT_TITLES, USE_LABELS
from retinacast.forecasting.metrics import (
    TITLES,
    WITHIN_FOLDS,
    ForecastScores,
    calibration_slope,
    score_forecasts,
)
from retinacast.forecasting.predictions import never_positive, next_visits
from retinacast.forecasting.survival import HORIZON_SCORES, Conversions, score_at_horizon
from retinacast.reporting.bootstrap import (
    FEWEST_PATIENTS,
    ControlScore,
    Estimate,
    Resampling,
    judge,
    summarise,
    summarise_share,
)

Section = dict[str, Any]

# The rows of each section for the next visit, and the column that has their threshold.
SECTIONS = {"negative_now": (never_positive, "threshold_negative_now"), "all": (next_visits, "threshold")}
_CALIBRATION = ("excess_risk", "calibration_slope")
# Thresholds are chosen with the labels shown, so they don't suit the risks given without them.
_NEED_NO_THRESHOLD = ("auc", WITHIN_FOLDS, "average_precision", "brier", "mean_risk", "observed_rate")


def score(
    rows: pd.DataFrame,
    column: str = "risk",
    resampling: Resampling | None = None,
    threshold: str = "threshold",
) -> ForecastScores | None:
    """The scores of one column of risks, on rows that are all for the next visit or all for one horizon.

    It is None where `why_unscored`. Scores on the same patients are paired, so they can be subtracted.
    """
    if why_unscored(rows):
        return None
    return _scores(rows, [column], resampling or Resampling(rows.patient_id), threshold)[column]


def why_unscored(rows: pd.DataFrame) -> str:
    if rows.empty:
        return "there is no such forecast"
    if np.isnan(months := rows.horizon.iloc[0]):
        return ""
    reason = conversions_of(rows).why_unscored(months, eye_numbers(rows))
    return reason or next(iter(rows["flags"][rows.risk.isna()]), "")


def next_visit_section(
    rows: pd.DataFrame, threshold: str, covariates: Sequence[str], better_informed: Collection[str]
) -> Section:
    """The model beside each control. The controls in `better_informed` have inputs that the model lacks."""
    section = {"counts": count_rows(rows), "thresholds": sorted(set(rows[threshold]))}
    if note := why_unscored(rows):
        nothing = Estimate(None, note=note)
        scores = dict.fromkeys((*TITLES, "mean_risk", "observed_rate", *_CALIBRATION), nothing.as_json())
        return section | {"scores": scores, "controls": {}, "verdict": judge("AUC", nothing, {})}

    resampling = Resampling(rows.patient_id)
    model, controls = _model_and_controls(rows, covariates, resampling, threshold)
    slope, too_few = _slope(rows, resampling), _too_few(rows)

    def judged(scores: ForecastScores, without: Collection[str] = ()) -> Section:
        return judge_forecasts(scores, {n: own for n, own in controls.items() if n not in without}, too_few)

    overall = judged(model)
    section |= {
        "scores": _with_calibration(model, slope),
        "controls": _controls_json(model, controls, better_informed, [*TITLES, WITHIN_FOLDS]),
        "verdict": overall,
        **({} if too_few else _miscalibration(model, slope, "of outcomes were positive")),
    }
    if overall["best_control"] in better_informed and overall["outcome"] != "undefined":
        section["verdict_on_equal_inputs"] = judged(model, better_informed)
    if "risk_labels_withheld" in rows:
        withheld = score_forecasts(rows.label, rows.risk_labels_withheld, resampling, folds=rows.get("fold"))
        section["labels_withheld"] = {
            "scores": {name: own for name, own in withheld.as_json().items() if name in _NEED_NO_THRESHOLD},
            "verdict": judged(withheld, {*better_informed, *USE_LABELS}),
        }
    return section


def horizon_section(rows: pd.DataFrame, months: float, better_informed: Collection[str] = ()) -> Section:
    """The same for the rows of one horizon, with calibration in groups of rising risk."""
    times = conversions_of(rows)
    cases, reaching = times.converted_by(months) >= 0.5, times.low >= months
    counts = count_rows(rows) | {
        "events": int(cases.sum()),
        "censored_before": int((~times.converted & ~reaching).sum()),
        "eyes_converting": count_rows(rows[cases])["eyes"],
        "eyes_reaching": count_rows(rows[reaching])["eyes"],
    }
    if note := why_unscored(rows):
        nothing = Estimate(None, note=note)
        scores = dict.fromkeys((*HORIZON_SCORES, *_CALIBRATION), nothing.as_json())
        unscored = {"scored": False, "note": note, "counts": counts, "controls": {}, "calibration": []}
        return unscored | scores | {"verdict": judge("AUC", nothing, {})}

    resampling, too_few = Resampling(rows.patient_id), _too_few(rows)
    model, controls = _model_and_controls(rows, (), resampling)
    slope = _slope(rows, resampling)
    groups = risk_groups(rows.risk.to_numpy(), int(np.clip(counts["eyes_converting"] // 3, 2, 5)))
    return {
        "scored": True,
        "counts": counts,
        **_with_calibration(model, slope),
        "calibration": [_risk_group(rows.iloc[group], months) for group in groups],
        "controls": _controls_json(model, controls, better_informed, model.draws),
        "verdict": judge_forecasts(model, controls, too_few),
        **({} if too_few else _miscalibration(model, slope, "converted, allowing for censoring")),
    }


def group_sections(rows: pd.DataFrame, groups: Mapping[str, np.ndarray]) -> Section:
    """Counts and the model's scores, for each group of the rows for the next visit."""

    def alone(some: pd.DataFrame, threshold: str) -> Section:
        scores = score(some, threshold=threshold)
        return {"counts": count_rows(some), "scores": scores.as_json() if scores else {}}

    return {
        name: {key: alone(select(rows[members]), threshold) for key, (select, threshold) in SECTIONS.items()}
        for name, members in groups.items()
    }


def verdict_on(rows: pd.DataFrame, covariates: Sequence[str]) -> Section:
    """The fields of a run's `Verdict`, in a fraction of the time that a whole section takes."""
    if note := why_unscored(rows):
        return judge("AUC", Estimate(None, note=note), {})
    resampling, too_few = Resampling(rows.patient_id), _too_few(rows)
    model, controls = _model_and_controls(rows, covariates, resampling, brief=True)
    return judge_forecasts(model, controls, too_few) | {
        "auc": model["auc"].value,
        "miscalibration": "" if too_few else _how_wrong(model, _slope(rows, resampling)),
    }


def judge_forecasts(
    model: ForecastScores, controls: Mapping[str, tuple[str, ForecastScores]], too_few: str = ""
) -> Section:
    """The verdict on AUC, given each control's title and scores.

    Pooling folds can make a difference by itself, so a pooled one stands only if it holds within folds too.
    """

    def on(metric: str, title: str) -> Section:
        compared = {
            name: ControlScore(words, own[metric], model.minus(own, metric))
            for name, (words, own) in controls.items()
        }
        return judge(title, model[metric], compared, too_few)

    pooled = on("auc", "AUC")
    if WITHIN_FOLDS not in model.estimates or pooled["outcome"] not in ("better", "worse"):
        return pooled
    within = on(WITHIN_FOLDS, "AUC within folds")
    return pooled if within["outcome"] == pooled["outcome"] else within


def count_rows(rows: pd.DataFrame) -> dict[str, int]:
    return {
        "patients": rows.patient_id.nunique(),
        "eyes": len(set(eye_numbers(rows))),
        "forecasts": len(rows),
        "events": int(rows.label.sum()),
    }


def patients_with_rarer_outcome(rows: pd.DataFrame) -> int:
    return min(rows.patient_id[rows.label == label].nunique() for label in (0, 1))


def conversions_of(rows: pd.DataFrame) -> Conversions:
    return Conversions(rows.negative_until, rows.positive_by)


def eye_numbers(rows: pd.DataFrame) -> np.ndarray:
    return rows.groupby(["patient_id", "eye"]).ngroup().to_numpy()


def risk_groups(risks: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of up to `count` groups of equal size, lowest risks first. Equal risks stay together."""
    group = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    return [np.flatnonzero(group == number) for number in np.unique(group)]


def _scores(
    rows: pd.DataFrame, columns: Sequence[str], resampling: Resampling, threshold: str, brief: bool = False
) -> dict[str, ForecastScores]:
    folds = rows.fold.to_numpy() if "fold" in rows else None
    if not np.isnan(months := rows.horizon.iloc[0]):
        risks = {column: rows[column].to_numpy() for column in columns}
        return score_at_horizon(conversions_of(rows), risks, months, resampling, folds, brief)

    def scores(column: str) -> ForecastScores:
        own = threshold if column == "risk" else f"{threshold}_of_{column.removeprefix('control_')}"
        return score_forecasts(rows.label, rows[column], resampling, rows.get(own, 0.5), folds=folds)

    return {column: scores(column) for column in columns}


def _model_and_controls(
    rows: pd.DataFrame,
    covariates: Sequence[str],
    resampling: Resampling,
    threshold: str = "threshold",
    brief: bool = False,
) -> tuple[ForecastScores, dict[str, tuple[str, ForecastScores]]]:
    """The model's scores, and the title and scores of each control that answered every row."""
    titles = HORIZON_TITLES
    if rows.horizon.isna().all():
        titles = NEXT_VISIT_TITLES | {"covariates": f"Regression on {', '.join(covariates)}"}
    complete = rows.columns[rows.notna().all()]
    names = {column: name for name in titles if (column := f"control_{name}") in complete}
    scores = _scores(rows, ["risk", *names], resampling, threshold, brief)
    return scores["risk"], {name: (titles[name], scores[column]) for column, name in names.items()}


def _controls_json(
    model: ForecastScores,
    controls: Mapping[str, tuple[str, ForecastScores]],
    better_informed: Collection[str],
    compared: Collection[str],
) -> Section:
    return {
        name: {
            "title": title,
            "knows_more_than_model": name in better_informed,
            "scores": own.as_json(),
            "model_minus_control": {m: model.minus(own, m).as_json() for m in compared if m in own.draws},
        }
        for name, (title, own) in controls.items()
    }


def _excess_risk(model: ForecastScores) -> Estimate:
    return summarise(model.draws["mean_risk"] - model.draws["observed_rate"])


def _with_calibration(model: ForecastScores, slope: Estimate) -> Section:
    return model.as_json() | {
        "excess_risk": _excess_risk(model).as_json(),
        "calibration_slope": slope.as_json(),
    }


def _slope(rows: pd.DataFrame, resampling: Resampling) -> Estimate:
    if np.isnan(months := rows.horizon.iloc[0]):
        return calibration_slope(rows.label, rows.risk, resampling)
    times = conversions_of(rows)
    shares = times.converted_by(months)
    return calibration_slope(shares, rows.risk, resampling, lambda w: w * times.censoring_weights(w, months))


def _how_wrong(model: ForecastScores, slope: Estimate) -> str:
    """How the risks are clearly wrong, which no AUC shows, or ""."""
    for found, right, above, below in (
        (_excess_risk(model), 0, "too high", "too low"),
        (slope, 1, "spread too little", "spread too far"),
    ):
        if found.low is not None and found.high is not None and not found.low <= right <= found.high:
            return above if found.low > right else below
    return ""


def _miscalibration(model: ForecastScores, slope: Estimate, happened: str) -> dict[str, str]:
    if not (wrong := _how_wrong(model, slope)):
        return {}
    evidence = f"the calibration slope is {slope}, and should be 1"
    if wrong.startswith("too"):
        mean, observed = model["mean_risk"].value, model["observed_rate"].value
        evidence = f"they average {mean:.1%}, and {observed:.1%} {happened}"
    return {"miscalibration": f"The risks are {wrong} here: {evidence}."}


def _risk_group(rows: pd.DataFrame, months: float) -> Section:
    times, resampling = conversions_of(rows), Resampling(rows.patient_id)
    draws = resampling.apply(lambda weights: times.observed_risk(months, weights)[:, 0])
    observed = summarise_share(draws, resampling.patients)
    return {"forecasts": len(rows), "mean_risk": float(rows.risk.mean()), "observed_rate": observed.as_json()}


def _positive(rows: pd.DataFrame) -> np.ndarray:
    """The rows whose outcome is positive, or more likely than not to be a conversion by their horizon."""
    months = rows.horizon.iloc[0]
    return (
        rows.label.to_numpy() == 1 if np.isnan(months) else conversions_of(rows).converted_by(months) >= 0.5
    )


def _too_few(rows: pd.DataFrame) -> str:
    """Why the intervals of these rows can't carry a verdict, or ""."""
    positive = _positive(rows)
    fewest = min(rows.patient_id[some].nunique() for some in (positive, ~positive))
    return (
        f"the rarer outcome occurs in only {counted(fewest, 'patient')}" if fewest < FEWEST_PATIENTS else ""
    )
