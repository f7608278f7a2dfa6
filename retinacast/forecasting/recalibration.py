"""Fitting a forecaster's calibration and thresholds again, and what that changes for other patients."""

from collections.abc import Iterator, Sequence

from retinacast.data.clips import never_positive
from retinacast.data.records import EyeHistory
from retinacast.forecasting.evaluation.horizons import horizon_forecasts, horizon_results
from retinacast.forecasting.evaluation.metrics import calibration_slope, score_forecasts
from retinacast.forecasting.evaluation.verdicts import record_test_results
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.months import CLINICS_MONTHS
from retinacast.forecasting.validation import calibrate, set_thresholds, split_scores
from retinacast.reporting.bootstrap import Estimate, Resampling
from retinacast.runs.facts import BeforeAndAfter, ForecasterFacts

# A kind of forecast, a score's name, its estimate, and the value that it should have, if there is one.
_Score = tuple[str, str, Estimate, str]


def recalibrated(
    forecaster: Forecaster, fitting: Sequence[EyeHistory], test: Sequence[EyeHistory]
) -> ForecasterFacts:
    """New facts for the same weights. The controls stay as they were fitted."""
    before = list(_scores(forecaster, test))
    forecaster.facts = facts = forecaster.facts.model_copy(deep=True)
    calibrate(forecaster, fitting)
    set_thresholds(forecaster, outcomes := forecaster.backtest(fitting))
    facts.scores = split_scores("validation", outcomes, forecaster.settings)
    record_test_results(forecaster, test)
    facts.recalibration = [
        BeforeAndAfter(forecasts=forecasts, score=name, before=str(earlier), after=str(later), goal=goal)
        for (forecasts, name, earlier, goal), (*_, later, _) in zip(
            before, _scores(forecaster, test), strict=True
        )
    ]
    return facts


def _scores(forecaster: Forecaster, eyes: Sequence[EyeHistory]) -> Iterator[_Score]:
    if forecaster.settings.survival:
        rows = horizon_forecasts(forecaster, eyes, CLINICS_MONTHS)
        for months, its in horizon_results(rows, CLINICS_MONTHS).items():
            if its["scored"]:
                names = ("mean_risk", "observed_rate", "calibration_slope", "brier")
                yield from _calibration(f"Within {months} months", *(Estimate(**its[name]) for name in names))
    outcomes, facts = forecaster.backtest(eyes), forecaster.facts
    negative = [
        outcome for outcome in outcomes if never_positive(outcome.eye, outcome.visit, forecaster.settings)
    ]
    groups = [
        ("Next visit, never yet positive", negative, facts.for_negative_now),
        ("Next visit, all eyes", outcomes, facts.for_all),
    ]
    for forecasts, some, threshold in groups[: 2 - forecaster.settings.survival]:
        if some:
            labels, risks = [outcome.label for outcome in some], [outcome.risk for outcome in some]
            resampling = Resampling([outcome.eye.patient_id for outcome in some])
            scores, slope = (
                score_forecasts(labels, risks, resampling, threshold),
                calibration_slope(labels, risks, resampling),
            )
            yield from _calibration(
                forecasts, scores["mean_risk"], scores["observed_rate"], slope, scores["brier"]
            )
            yield from (
                (forecasts, name.capitalize(), scores[name], "") for name in ("sensitivity", "specificity")
            )


def _calibration(
    forecasts: str, mean: Estimate, observed: Estimate, slope: Estimate, brier: Estimate
) -> list[_Score]:
    return [
        (forecasts, "Mean risk", mean, f"{observed} observed"),
        (forecasts, "Calibration slope", slope, "1"),
        (forecasts, "Brier score", brier, "lower"),
    ]
