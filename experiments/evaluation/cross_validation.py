"""Cross-validation by patient, for cohorts too small to spare a test split.

`retinacast evaluate RUN --folds 5` starts from a run's settings. This starts from a preset, with no run:

    python -m retinacast.experiments.evaluation.cross_validation TABLE --out DIR [--set KEY=VALUE]...
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retinacast.console import exit_on_mistake, remark
from retinacast.data.splits import cross_validation_splits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.experiments.evaluation.forecast_report import report_forecasts
from retinacast.experiments.evaluation.forecast_rows import backtest, columns_of, require_forecasts
from retinacast.experiments.evaluation.held_out import HeldOut, whole_table
from retinacast.experiments.evaluation.outputs import check_folder
from retinacast.experiments.evaluation.subgroups import match_columns
from retinacast.experiments.training.cohort import training_clips
from retinacast.settings import ForecasterSettings, Settings, combine, parse_assignments


def cross_validate(
    table: Path | str,
    settings: Settings,
    folds: int,
    out: Path | str,
    *,
    by: Sequence[str] = (),
    options: TableOptions | None = None,
) -> dict[str, Any]:
    """Train a forecaster for each fold, and report on their test forecasts pooled, as `evaluate` does.

    Each fold has its own validation patients, calibration, thresholds and controls. A `split` column is
    ignored, and the models are not kept.
    """
    forecaster_settings = only_forecasters(settings)
    check_folder(Path(out), Path(table))
    return run_folds(
        whole_table(Path(table), settings, folds, options), forecaster_settings, folds, by, Path(out)
    )


def only_forecasters(settings: Settings) -> ForecasterSettings:
    if not isinstance(settings, ForecasterSettings):
        raise InputError(
            "--folds is for forecasters. A captioner is scored on its test split or another table."
        )
    return settings


def run_folds(
    held_out: HeldOut, settings: ForecasterSettings, folds: int, by: Sequence[str], out: Path
) -> dict[str, Any]:
    by = match_columns(by, columns_of(held_out.records))
    require_forecasts(held_out.records, held_out.provenance.data)
    splits = cross_validation_splits(held_out.records, folds, settings.validation_share, settings.seed)
    for eyes in splits:  # A fold that can't be trained is refused before any other is.
        training_clips(eyes, settings)

    # These import TensorFlow, which a mistake above should not wait for.
    from retinacast.experiments.training.forecaster import train_forecaster
    from retinacast.forecasting import Forecaster

    backtests = []
    for fold, eyes in enumerate(splits, start=1):
        remark(f"Fold {fold} of {folds}")
        trained = train_forecaster(eyes, settings)
        test = [eye for eye in eyes if eye.split == "test"]
        backtests.append(
            backtest(Forecaster(trained.model, settings, trained.facts), test, trained.history, fold)
        )
    return report_forecasts(held_out, backtests, settings, by, out)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Cross-validate a forecaster by patient.")
    parser.add_argument("table", type=Path, help="A visit table, or a published data set.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for the results.")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--model")
    parser.add_argument("--preset")
    parser.add_argument("--config", type=Path, help="A TOML file of settings.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Repeatable.")
    parser.add_argument("--by", action="append", default=[], metavar="COLUMN", help="Repeatable.")
    given = parser.parse_args(arguments)
    with exit_on_mistake():
        settings = combine(given.model, given.preset, given.config, parse_assignments(given.set))
        cross_validate(given.table, settings, given.folds, given.out, by=given.by)


if __name__ == "__main__":
    main()
