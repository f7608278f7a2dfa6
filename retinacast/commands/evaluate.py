"""From a saved run, or from settings to cross-validate, to metrics.json, predictions.csv and report.html."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from retinacast.commands.train import sources_of
from retinacast.console import remark
from retinacast.data.objectives import Months, checked_months
from retinacast.data.sources import Source, source_name
from retinacast.data.splits import cross_validation_splits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.forecasting.cohort import require_trainable
from retinacast.forecasting.forecasts import checked_eyes
from retinacast.forecasting.predictions import columns_of, excluded_visits
from retinacast.forecasting.report import Evaluation, declare_files
from retinacast.outputs import Outputs
from retinacast.reporting.held_out import (
    announce_records,
    for_folds,
    held_out_of,
    results_folder,
    whole_table,
)
from retinacast.reporting.pages import ResultSource
from retinacast.reporting.subgroups import match_columns
from retinacast.runs import Run
from retinacast.runs.run import files_read
from retinacast.settings import ForecasterSettings, Settings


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
    accept_columns: Sequence[str] = (),
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a run beside its controls, print a summary, and return what `out`/metrics.json holds.

    It scores the run's test split, or the patients of another `table` whom the run was not trained on.

    Args:
        by: columns to break the results down by.
        folds: cross-validate a forecaster's settings instead.
        months: the horizons at which glim-survival or c-glim is scored: by default 12, 24 and 60.
        beams: the width of a captioner's search.
        measure: add the measured cup-to-disc ratio to a forecaster's controls.
        new_patients: an id that the run was trained on is another person in `table`.
        accept_columns: covariates whose values are right, however unlike training's they are.
        overwrite: also replace files that `evaluate` did not write, or that have changed since.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    settings, by = run.settings, [by] if isinstance(by, str) else by
    if table is None and options not in (None, TableOptions()):
        raise InputError(
            "Options for reading a table need a TABLE. The run's own is read as it was in training."
        )
    outputs = results_folder(Path(out), files_read(table, run), overwrite)
    if not isinstance(settings, ForecasterSettings):
        given = {
            "folds": folds,
            "months": months,
            "measure": measure or None,
            "accept-column": accept_columns or None,
        }
        if flag := next((flag for flag, value in given.items() if value is not None), None):
            raise InputError(f"--{flag} is for forecasters, and this run holds a captioner.")
        announce_records(held_out := held_out_of(run, table, options, new_patients), outputs)

        from retinacast.captioning.evaluate import report_captions

        return report_captions(run, held_out, by, beams, outputs)

    horizons = checked_months(months, settings, run.folder)
    if folds is not None:
        if recipe := dict(run.manifest.recipe.items() - sources_of(settings).items()):
            raise InputError(
                f"--folds trains again from a run's settings, and those don't repeat {run.folder}, which "
                f"also has: {'; '.join(f'{name} {value}' for name, value in recipe.items())}."
                + (" That source has changed since." if any("source of" in name for name in recipe) else "")
            )
        held_out = (
            for_folds(run.training_records(), ResultSource.of_run(run), folds)
            if table is None
            else whole_table(table, settings, folds, options)
        )
        return _in_folds(Evaluation(held_out, settings, horizons, by, measure), folds, outputs)

    held_out, facts = held_out_of(run, table, options, new_patients), run.facts
    if table is not None and held_out.reading and held_out.design == "other_table":
        _, facts = checked_eyes(run, held_out.reading, table, accept_columns)
    name = f"The test split of {run.folder}" if table is None else source_name(table)
    evaluation = _checked(Evaluation(held_out, settings, horizons, by, measure), outputs, name)

    # A mistake above should not wait for TensorFlow.
    from retinacast.forecasting.forecaster import Forecaster

    tested = evaluation.test(Forecaster(run.model, settings, facts), held_out.records, run.history)
    if tested.table.empty:
        raise InputError(
            f"{name} has nothing to score: the run gives no risk for any visit that has an outcome. "
            "`retinacast forecast` gives each eye's reason."
        )
    return evaluation.report([tested], outputs)


def cross_validate(
    table: Source,
    settings: Settings,
    folds: int,
    out: Path | str,
    *,
    by: Sequence[str] = (),
    overwrite: bool = False,
    config: Path | None = None,
    months: Months = None,
) -> dict[str, Any]:
    """Train a forecaster for each fold, and report on their test forecasts pooled, as `evaluate` does.

    Each fold has its own validation patients, calibration, thresholds and controls. A `split` column is
    ignored, and the models are not kept. `config` is the file that the settings came from, if any.
    """
    if not isinstance(settings, ForecasterSettings):
        raise InputError("Only forecasters are cross-validated. A captioner is scored on its test split.")
    outputs = results_folder(Path(out), [*files_read(table), *files_read(config)], overwrite)
    horizons = checked_months(months, settings, "The cross-validation")
    held_out = whole_table(table, settings, folds, None)
    return _in_folds(Evaluation(held_out, settings, horizons, by, False), folds, outputs)


def _checked(asked: Evaluation, outputs: Outputs, name: str = "") -> Evaluation:
    """Raises InputError for all that can be known to fail without a model."""
    held_out, eyes = asked.held_out, asked.held_out.records
    by = match_columns(asked.by, columns_of(held_out.own_table or eyes))
    declare_files(outputs, asked.months)
    announce_records(held_out, outputs)
    if excluded_visits(eyes, asked.settings, None).total() == sum(len(eye.visits) for eye in eyes):
        raise InputError(
            f"{name or held_out.provenance.data} has nothing to score: no visit that the model would "
            "forecast from is followed by a labelled one. For risks alone, use `retinacast forecast`."
        )
    return replace(asked, by=by)


def _in_folds(asked: Evaluation, folds: int, outputs: Outputs) -> dict[str, Any]:
    evaluation = _checked(asked, outputs)
    settings, tested = evaluation.settings, []
    splits = cross_validation_splits(
        evaluation.held_out.records, folds, settings.validation_share, settings.seed
    )
    for eyes in splits:  # A fold that can't be trained is refused before any other is.
        require_trainable(eyes, settings)

    # These import TensorFlow, which a mistake above should not wait for.
    from retinacast.forecasting.training import ForecastDatasets, fitted_forecaster
    from retinacast.training.devices import announce_device
    from retinacast.training.fit import fit_new_model

    announce_device(settings)
    for fold, eyes in enumerate(splits, start=1):
        remark(f"Fold {fold} of {folds}")
        model, history = fit_new_model(data := ForecastDatasets(eyes, settings))
        tested.append(evaluation.test(fitted_forecaster(model, data, settings), data.part("test"), history))
    return evaluation.report(tested, outputs)
