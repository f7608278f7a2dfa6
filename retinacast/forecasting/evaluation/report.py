"""A forecaster's evaluation as files and as a few lines on the screen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retinacast.console import say
from retinacast.forecasting.evaluation import figures, horizon_figures
from retinacast.forecasting.evaluation.cohort_table import cohort_table
from retinacast.forecasting.evaluation.folder import COHORT, CURVES, HORIZONS, figure_name
from retinacast.forecasting.evaluation.horizons import HorizonForecast
from retinacast.forecasting.evaluation.metrics import MODEL, TITLES
from retinacast.forecasting.evaluation.results import forecast_results, negative_now
from retinacast.forecasting.evaluation.rows import Backtest, ScoredForecast
from retinacast.forecasting.evaluation.summary import print_summary
from retinacast.forecasting.survival import FEWEST_EYES
from retinacast.outputs import Outputs
from retinacast.reporting.figures import FigureFiles, learning_curves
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
    """Score the backtests, write the files, print a summary and return the metrics."""
    metrics, files = forecast_results(held_out, backtests, settings, by), FigureFiles(held_out.provenance)
    rows = [row for backtest in backtests for row in backtest.rows]
    at_horizons, months = [row for backtest in backtests for row in backtest.at_horizons], backtests[0].months
    histories, cohort = [backtest.history for backtest in backtests], cohort_table(held_out)
    sections = {"negative_now": negative_now(rows), "all": [] if settings.survival else rows}
    page = render(
        "forecaster.html",
        title="How well does the model forecast?",
        provenance=held_out.provenance,
        metrics=metrics,
        titles=TITLES,
        settings=settings,
        fewest_eyes=FEWEST_EYES,
        cohort_table=cohort,
        curves={name: _curves(some, name, metrics[name], files) for name, some in sections.items()},
        horizon_curves=_horizon_curves(at_horizons, months, metrics["horizons"], files),
        loss_curve=learning_curves(histories, {"loss": "Training", "val_loss": "Validation"}, "Loss"),
        auc_curve=learning_curves(histories, {"val_auc": "Validation"}, "AUC"),
    )
    tables = {COHORT: cohort, HORIZONS: [line for row in at_horizons for line in row.for_csv(months)]}
    predictions = [row.for_csv(by) for row in rows]
    write_results(out, held_out, metrics, predictions, page, tables, files.contents)
    print_summary(metrics, settings)
    say(f"\nReport: {out.folder / REPORT}")
    return metrics


def _curves(
    rows: Sequence[ScoredForecast], name: str, section: Mapping[str, Any], files: FigureFiles
) -> dict[str, Any]:
    labels = np.array([row.outcome.label for row in rows])
    if len(set(labels)) < 2:
        return {}
    by_name = {
        system: np.array([row.calls[system].risk for row in rows]) for system in (MODEL, *section["controls"])
    }
    risks = figures.Risks(labels, by_name, [row.outcome.eye.patient_id for row in rows])
    drawn = {curve: getattr(figures, curve)(risks, files.named(figure_name(curve, name))) for curve in CURVES}
    return drawn | {"legend": figures.legend(risks)}


def _horizon_curves(
    rows: Sequence[HorizonForecast], months: Sequence[float], results: Mapping[str, Any], files: FigureFiles
) -> dict[str, tuple[str, str]]:
    return {
        name: (
            horizon_figures.calibration(
                its["calibration"], ahead, files.named(figure_name("calibration", name, "months"))
            ),
            horizon_figures.kaplan_meier(
                rows, place, ahead, files.named(figure_name("kaplan_meier", name, "months"))
            ),
        )
        for place, (ahead, (name, its)) in enumerate(zip(months, results.items(), strict=True))
        if its["scored"]
    }
