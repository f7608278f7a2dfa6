"""From a saved run to metrics.json, predictions.csv and report.html."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retinacast.data.sources import Source, source_name
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.forecasting.evaluation.cross_validation import cross_validate, only_forecasters, run_folds
from retinacast.forecasting.evaluation.folder import declare_files
from retinacast.forecasting.evaluation.report import report_forecasts
from retinacast.forecasting.evaluation.rows import backtest, columns_of, require_forecasts
from retinacast.forecasting.months import Months, checked_months
from retinacast.reporting.held_out import for_folds, held_out_of, whole_table
from retinacast.reporting.inputs import files_read
from retinacast.reporting.outputs import announce_records, results_folder
from retinacast.reporting.pages import ResultSource
from retinacast.reporting.subgroups import match_columns
from retinacast.runs import Run
from retinacast.settings import ForecasterSettings

__all__ = ["cross_validate", "evaluate"]


def evaluate(
    run: Run | Path | str,
    table: Source | None = None,
    *,
    out: Path | str,
    by: Sequence[str] = (),
    folds: int | None = None,
    months: Months = None,
    beams: int = 3,
    measure: bool = False,
    new_patients: bool = False,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a run beside its controls, print a summary, and return what `out`/metrics.json holds.

    It scores the run's test split, or the whole of another `table`. `by` names columns to break the results
    down by. `folds` cross-validates a forecaster's settings instead, and `beams` is for a captioner.
    `months` are the horizons at which glim-survival or c-glim is scored: by default 12, 24 and 60.
    `measure` adds the measured cup-to-disc ratio to a forecaster's controls.
    `overwrite` lets the results replace files that `evaluate` did not write.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    settings, by = run.settings, [by] if isinstance(by, str) else by
    if table is None and options not in (None, TableOptions()):
        raise InputError(
            "Options for reading a table need a TABLE. The run's own is read as it was in training."
        )
    if not isinstance(settings, ForecasterSettings) and (measure or months is not None):
        raise InputError(
            f"--{'measure' if measure else 'months'} is for forecasters, and this run holds a captioner."
        )
    horizons = (
        checked_months(months, settings, run.folder) if isinstance(settings, ForecasterSettings) else []
    )
    outputs = results_folder(Path(out), files_read(table, run), overwrite)

    if folds is not None:
        settings = only_forecasters(settings)
        if recipe := run.manifest.recipe:
            raise InputError(
                f"--folds trains again from a run's settings, and those don't repeat {run.folder}, which "
                f"also has: {'; '.join(f'{name} {value}' for name, value in recipe.items())}."
            )
        held_out = (
            for_folds(run.training_records(), ResultSource.of_run(run), folds)
            if table is None
            else whole_table(table, settings, folds, options)
        )
        return run_folds(held_out, settings, folds, by, outputs, horizons, measure)

    held_out = held_out_of(run, table, options, new_patients)
    announce_records(held_out, outputs)
    if not isinstance(settings, ForecasterSettings):
        from retinacast.captioning.evaluation.report import report_captions

        return report_captions(run, held_out, by, beams, outputs)

    declare_files(outputs, horizons)
    by = match_columns(by, columns_of(held_out.own_table or held_out.records))
    require_forecasts(
        held_out.records, f"The test split of {run.folder}" if table is None else source_name(table), settings
    )

    from retinacast.forecasting.forecaster import (
        Forecaster,  # A mistake above should not wait for TensorFlow.
    )

    backtests = [backtest(Forecaster.from_run(run), held_out.records, run.history, None, horizons, measure)]
    return report_forecasts(held_out, backtests, settings, by, outputs)
