"""A forecaster's evaluation as files and as a few lines on the screen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retinacast.console import say
from retinacast.forecasting.evaluation import figures
from retinacast.forecasting.evaluation.metrics import TITLES
from retinacast.forecasting.evaluation.results import forecast_results, negative_now
from retinacast.forecasting.evaluation.rows import MODEL, Backtest, ScoredForecast
from retinacast.forecasting.evaluation.summary import print_summary
from retinacast.outputs import Outputs
from retinacast.reporting.figures import learning_curves
from retinacast.reporting.held_out import HeldOut
from retinacast.reporting.outputs import REPORT, write_results
from retinacast.reporting.pages import render
from retinacast.settings import ForecasterSettings


def report_forecasts(
    held_out: HeldOut,
    backtests: Sequence[Backtest],
    settings: ForecasterSettings,
    by: Sequence[str],
    out: Outputs,
) -> dict[str, Any]:
    """Score the backtests, write the three files, print a summary and return the metrics."""
    metrics = forecast_results(held_out, backtests, settings, by)
    rows = [row for backtest in backtests for row in backtest.rows]
    histories = [backtest.history for backtest in backtests]
    page = render(
        "forecaster.html",
        title="How well does the model forecast?",
        provenance=held_out.provenance,
        metrics=metrics,
        titles=TITLES,
        use_labels=settings.use_labels,
        curves={
            "negative_now": _curves(negative_now(rows), metrics["negative_now"]),
            "all": _curves(rows, metrics["all"]),
        },
        loss_curve=learning_curves(histories, {"loss": "Training", "val_loss": "Validation"}, "Loss"),
        auc_curve=learning_curves(histories, {"val_auc": "Validation"}, "AUC"),
    )
    write_results(out, held_out, metrics, [row.for_csv(by, held_out.seen) for row in rows], page)
    print_summary(metrics)
    say(f"\nReport: {out.folder / REPORT}")
    return metrics


def _curves(rows: Sequence[ScoredForecast], section: Mapping[str, Any]) -> dict[str, Any]:
    labels = np.array([row.outcome.label for row in rows])
    if len(set(labels)) < 2:
        return {}
    by_name = {
        name: np.array([row.calls[name].risk for row in rows]) for name in (MODEL, *section["controls"])
    }
    risks = figures.Risks(labels, by_name, [row.outcome.eye.patient_id for row in rows])
    drawings = (figures.roc, figures.precision_recall, figures.calibration, figures.decision)
    return {draw.__name__: draw(risks) for draw in drawings} | {"legend": figures.legend(risks)}
