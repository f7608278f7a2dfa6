"""What a forecaster's scores come to, in sentences."""

from collections.abc import Mapping
from typing import Any

from retinacast.forecasting.evaluation.metrics import WITHIN_FOLDS, ForecastScores
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.verdict import ControlScore, judge


def judge_forecasts(
    model: ForecastScores, controls: Mapping[str, tuple[str, ForecastScores]], too_few: str = ""
) -> dict[str, Any]:
    """The verdict on AUC, given each control's title and scores.

    Pooling folds can make a difference by itself, so a pooled one stands only if it holds within folds too.
    """

    def on(metric: str, title: str) -> dict[str, Any]:
        compared = {
            n: ControlScore(name, its[metric], model.minus(its, metric))
            for n, (name, its) in controls.items()
        }
        return judge(title, model[metric], compared, too_few)

    pooled = on("auc", "AUC")
    if WITHIN_FOLDS not in model.estimates or pooled["outcome"] not in ("better", "worse"):
        return pooled
    within = on(WITHIN_FOLDS, "AUC within folds")
    return pooled if within["outcome"] == pooled["outcome"] else within


def miscalibration(model: ForecastScores, excess: Estimate, happened: str) -> str:
    """A sentence if the risks are clearly too high or too low on average, which no AUC shows."""
    if excess.low is None or excess.high is None or excess.low <= 0 <= excess.high:
        return ""
    return (
        f"The risks are too {'high' if excess.low > 0 else 'low'} here: they average "
        f"{model['mean_risk'].value:.1%}, and {model['observed_rate'].value:.1%} {happened}."
    )
