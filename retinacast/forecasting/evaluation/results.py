"""From a forecaster's rows to the contents of metrics.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retinacast.data.covariates import absent_covariates
from retinacast.data.tables.table import counted
from retinacast.forecasting import controls
from retinacast.forecasting.evaluation.comparison import compare, count_rows, score_rows
from retinacast.forecasting.evaluation.horizons import horizon_results
from retinacast.forecasting.evaluation.metrics import MODEL
from retinacast.forecasting.evaluation.rows import Backtest, ScoredForecast, exclusions
from retinacast.measuring.covariate import needs_measuring
from retinacast.reporting import subgroups
from retinacast.reporting.bootstrap import Resampling
from retinacast.reporting.held_out import HeldOut
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings

_FEW_EVENTS = 10
# The paper's protocol has no fitted controls, so a verdict there would flatter the model.
_WITHOUT_JUDGEMENT = ("counts", "thresholds", "scores", "controls")


def negative_now(rows: Sequence[ScoredForecast]) -> list[ScoredForecast]:
    return [row for row in rows if row.at_risk]


def control_titles(facts: Sequence[ForecasterFacts]) -> dict[str, str]:
    return controls.TITLES | {"covariates": f"Regression on {', '.join(_covariates_of_controls(facts))}"}


def _covariates_of_controls(facts: Sequence[ForecasterFacts]) -> list[str]:
    return sorted({name for each in facts if each.controls for name in each.controls.covariates})


def forecast_results(
    held_out: HeldOut, backtests: Sequence[Backtest], settings: ForecasterSettings, by: Sequence[str]
) -> dict[str, Any]:
    """docs/evaluation.md describes each key. There is one backtest, or one for each fold."""
    rows = [row for backtest in backtests for row in backtest.rows]
    unavailable = {name: reason for backtest in backtests for name, reason in backtest.unavailable.items()}
    facts = [backtest.facts for backtest in backtests]
    if backtests[0].months and not all(each.controls and each.controls.survival for each in facts):
        unavailable["conversion_by_a_date"] = "the run holds none, and `--folds` fits some"
    covariates, titles = _covariates_of_controls(facts), control_titles(facts)
    sees_discs = settings.image_encoder != "none" or facts[0].measures_ratio
    on_covariates = ("covariates", "decayed_means", "covariates_and_photograph")
    better_informed = {
        *(() if settings.conditional else ("times",)),  # GLIM-Net is not told when the next visit falls.
        *(() if settings.use_labels else controls.USE_LABELS),
        *(() if set(covariates) <= set(settings.covariates) else on_covariates),
        *(() if sees_discs else (controls.MEASURED_RATIO,)),
    }

    def section(some: Sequence[ScoredForecast], threshold: str) -> dict[str, Any]:
        return compare(some, threshold, titles, better_informed)

    everyone = section(rows, "threshold")
    paper = section([row for backtest in backtests for row in backtest.paper_rows], "threshold")
    return {
        "kind": "forecaster",
        **held_out.as_json(),
        "covariates": list(settings.covariates),
        "warnings": [*held_out.warnings, *_warnings(held_out, backtests, settings)],
        **everyone["scores"],
        "negative_now": section(negative_now(rows), "threshold_negative_now"),
        "all": everyone,
        "horizons": horizon_results(
            [row for b in backtests for row in b.at_horizons], backtests[0].months, better_informed
        ),
        "paper_protocol": {key: paper[key] for key in _WITHOUT_JUDGEMENT},
        "unavailable_controls": unavailable,
        "cohort": {
            "patients": len({eye.patient_id for eye in held_out.records}),
            "eyes": len(held_out.records),
            "visits": sum(len(eye.visits) for eye in held_out.records),
            "excluded_visits": exclusions(held_out.records, settings),
            "skipped_rows": held_out.skipped_rows,
            "current_label_unknown": sum(row.outcome.current_label is None for row in rows),
            "flagged_forecasts": sum(bool(row.outcome.flags) for row in rows),
        },
        "by_horizon": _groups(rows, subgroups.by_horizon([row.outcome.months_ahead for row in rows])),
        "by_history": _groups(rows, subgroups.by_history([row.history_visits for row in rows])),
        "by_fold": _by_value(rows, [row.fold for row in rows]) if len(backtests) > 1 else {},
        "by_column": {column: _by_value(rows, [row.cell(column) for row in rows]) for column in by},
    }


def _groups(rows: Sequence[ScoredForecast], groups: subgroups.Groups) -> dict[str, Any]:
    def alone(some: Sequence[ScoredForecast], threshold: str) -> dict[str, Any]:
        patients = [row.outcome.eye.patient_id for row in some]
        scores = score_rows(some, MODEL, threshold, Resampling(patients)).as_json() if some else {}
        return {"counts": count_rows(some), "scores": scores}

    members = {
        name: [rows[index] for index in np.flatnonzero(mask).tolist()] for name, mask in groups.items()
    }
    return {
        name: {
            "negative_now": alone(negative_now(some), "threshold_negative_now"),
            "all": alone(some, "threshold"),
        }
        for name, some in members.items()
    }


def _by_value(rows: Sequence[ScoredForecast], cells: Sequence[Any]) -> dict[str, Any]:
    return _groups(rows, subgroups.by_value(cells))


def _validation_conversions(backtests: Sequence[Backtest]) -> int:
    """The fewest, in any fold, of the validation forecasts that were negative now and turned positive."""
    scores = (score for backtest in backtests for score in backtest.facts.scores)
    counts = [s.positive for s in scores if (s.split, s.eyes) == ("validation", "never yet positive")]
    return min(counts, default=0)


def _warnings(held_out: HeldOut, backtests: Sequence[Backtest], settings: ForecasterSettings) -> list[str]:
    warnings = []
    where = " in at least one fold" if len(backtests) > 1 else ""
    absent = absent_covariates(held_out.records, settings.covariates)
    if any(backtest.facts.measures_ratio for backtest in backtests):
        absent = [name for name in absent if not needs_measuring(held_out.records, [name])]
    if absent:
        warnings.append(
            f"The model uses {', '.join(absent)}, which no visit here has. They count as missing."
        )
    if any(backtest.facts.threshold is None for backtest in backtests):
        warnings.append(f"The validation data could not set a threshold{where}, so it is 0.5.")
    elif any(b.facts.threshold_negative_now is None and negative_now(b.rows) for b in backtests):
        warnings.append(
            f"The validation data could not set a threshold for eyes never yet positive{where}, "
            "so they take the one for all eyes."
        )
    elif 0 < (events := _validation_conversions(backtests)) < _FEW_EVENTS:
        warnings.append(
            f"The threshold for eyes never yet positive rests on only {counted(events, 'positive outcome')} "
            f"in the validation data{where}, so it may balance sensitivity and specificity badly."
        )
    if any(not backtest.facts.calibration for backtest in backtests):
        warnings.append(f"Risks are not calibrated{where}: use them only to rank eyes.")
    return warnings
