"""Cross-validation by patient, for cohorts too small to spare a test split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retinacast.console import remark
from retinacast.data.sources import Source
from retinacast.data.splits import cross_validation_splits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.forecasting.cohort import training_clips
from retinacast.forecasting.evaluation.folder import declare_files
from retinacast.forecasting.evaluation.report import report_forecasts
from retinacast.forecasting.evaluation.rows import backtest, columns_of, require_forecasts
from retinacast.forecasting.months import Months, checked_months
from retinacast.outputs import Outputs
from retinacast.reporting.held_out import HeldOut, whole_table
from retinacast.reporting.inputs import files_read
from retinacast.reporting.outputs import announce_records, results_folder
from retinacast.reporting.subgroups import match_columns
from retinacast.settings import ForecasterSettings, Settings
from retinacast.training.devices import announce_device


def cross_validate(
    table: Source,
    settings: Settings,
    folds: int,
    out: Path | str,
    *,
    by: Sequence[str] = (),
    options: TableOptions | None = None,
    overwrite: bool = False,
    config: Path | None = None,
    months: Months = None,
) -> dict[str, Any]:
    """Train a forecaster for each fold, and report on their test forecasts pooled, as `evaluate` does.

    Each fold has its own validation patients, calibration, thresholds and controls. A `split` column is
    ignored, and the models are not kept. `config` is the file that the settings came from, if any.
    """
    forecaster_settings = only_forecasters(settings)
    outputs = results_folder(Path(out), [*files_read(table), *files_read(config)], overwrite)
    horizons = checked_months(months, forecaster_settings, "The cross-validation")
    held_out = whole_table(table, settings, folds, options)
    return run_folds(held_out, forecaster_settings, folds, by, outputs, horizons)


def only_forecasters(settings: Settings) -> ForecasterSettings:
    if not isinstance(settings, ForecasterSettings):
        raise InputError(
            "--folds is for forecasters. A captioner is scored on its test split or another table."
        )
    return settings


def run_folds(
    held_out: HeldOut,
    settings: ForecasterSettings,
    folds: int,
    by: Sequence[str],
    out: Outputs,
    months: Sequence[float],
    measure: bool = False,
) -> dict[str, Any]:
    declare_files(out, months)
    announce_records(held_out, out)
    by = match_columns(by, columns_of(held_out.records))
    require_forecasts(held_out.records, held_out.provenance.data, settings)
    splits = cross_validation_splits(held_out.records, folds, settings.validation_share, settings.seed)
    for eyes in splits:  # A fold that can't be trained is refused before any other is.
        training_clips(eyes, settings)

    # These import TensorFlow, which a mistake above should not wait for.
    from retinacast.forecasting.forecaster import Forecaster
    from retinacast.forecasting.training import ForecastDatasets, finish
    from retinacast.training.fit import fit_new_model

    announce_device(settings)
    backtests = []
    for fold, eyes in enumerate(splits, start=1):
        remark(f"Fold {fold} of {folds}")
        model, history = fit_new_model(data := ForecastDatasets(eyes, settings))
        trained = finish(model, data, history)
        test = [eye for eye in eyes if eye.split == "test"]
        backtests.append(
            backtest(
                Forecaster(trained.model, settings, trained.facts),
                test,
                trained.history,
                fold,
                months,
                measure,
            )
        )
    return report_forecasts(held_out, backtests, settings, by, out)
