"""What a run keeps of its test split: its scores, and its verdicts against the controls."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from retinacast.data.records import EyeHistory
from retinacast.forecasting.evaluation.comparison import verdict_on
from retinacast.forecasting.evaluation.horizons import horizon_forecasts, horizon_results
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
    if not outcomes:
        verdicts = {}
    elif forecaster.settings.survival:
        results = horizon_results(horizon_forecasts(forecaster, eyes, CLINICS_MONTHS), CLINICS_MONTHS)
        verdicts = {f"Conversion within {months} months": its["verdict"] for months, its in results.items()}
    else:
        rows, _ = scored_rows(forecaster, outcomes, facts.controls)
        name, some = ("eyes negative now", now) if (now := negative_now(rows)) else ("all eyes", rows)
        verdicts = {f"The next visit of {name}": verdict_on(some, control_titles([facts]))}
    facts.verdicts = [Verdict(forecasts=name, **its) for name, its in verdicts.items()]
