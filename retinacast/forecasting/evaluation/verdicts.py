"""What a run keeps of its test split: its scores, and its verdicts against the controls."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from retinacast.data.records import EyeHistory
from retinacast.forecasting.evaluation.comparison import verdict_on
from retinacast.forecasting.evaluation.horizons import horizon_forecasts, horizon_results, tested_months
from retinacast.forecasting.evaluation.results import control_titles, negative_now
from retinacast.forecasting.evaluation.rows import scored_rows
from retinacast.forecasting.months import CLINICS_MONTHS
from retinacast.forecasting.validation import split_scores
from retinacast.runs.facts import Verdict

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster


def record_test_results(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> None:
    """Add them to its `facts`. Nothing is chosen by them."""
    facts, outcomes = forecaster.facts, forecaster.backtest(eyes)
    facts.scores += split_scores("test", outcomes, forecaster.settings)
    settings, facts.verdicts = forecaster.settings, []
    at_horizons = horizon_forecasts(forecaster, eyes, CLINICS_MONTHS if settings.conditional else ())
    facts.tested_months = tested_months(at_horizons)
    if outcomes and settings.survival:
        for months, its in horizon_results(at_horizons, CLINICS_MONTHS).items():
            name = f"Conversion within {months} months"
            facts.verdicts.append(Verdict(forecasts=name, months=float(months), **its["verdict"]))
    elif outcomes:
        rows, _ = scored_rows(forecaster, outcomes, facts.controls)
        name, some = ("eyes never yet positive", now) if (now := negative_now(rows)) else ("all eyes", rows)
        verdict = verdict_on(some, control_titles([facts]))
        facts.verdicts.append(Verdict(forecasts=f"The next visit of {name}", **verdict))
