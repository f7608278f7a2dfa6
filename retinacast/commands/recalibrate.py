"""From a run and another clinic's table to a run whose risks and thresholds suit that clinic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from sklearn.metrics import roc_auc_score

from retinacast.console import print_table, say
from retinacast.data.objectives import CLINICS_MONTHS
from retinacast.data.records import EyeHistory
from retinacast.data.sources import Source, source_name
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.forecasting.evaluate import (
    SECTIONS,
    horizon_section,
    next_visit_section,
    patients_with_rarer_outcome,
)
from retinacast.forecasting.forecasts import checked_eyes
from retinacast.forecasting.metrics import TITLES
from retinacast.forecasting.predictions import at_horizon, predictions, scored_visits
from retinacast.forecasting.validation import EYES, calibrate, record_test, record_validation
from retinacast.reporting.bootstrap import FEWEST_PATIENTS, Estimate
from retinacast.reporting.held_out import held_out_of
from retinacast.runs import Run, Trained
from retinacast.runs.facts import BeforeAndAfter, ForecasterFacts
from retinacast.runs.model_card import recalibration_table
from retinacast.runs.provenance import describe
from retinacast.runs.run import MODEL, files_read
from retinacast.runs.workspace import Workspace
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster


def recalibrate(
    run: Run | Path | str,
    table: Source,
    out: Path | str,
    *,
    test_share: float = 0.5,
    new_patients: bool = False,
    accept_columns: Sequence[str] = (),
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> Run:
    """Save a forecaster in `out` with its calibration and thresholds fitted to a labelled `table`.

    `test_share` of the patients, or those that a `split` column marks as test, take no part in the fitting.
    Their scores before and after are printed, and kept in `facts.recalibration` of the run that is returned.
    Patients whom the run was trained on are left out. `new_patients` and `accept_columns` are `evaluate`'s.
    `overwrite` replaces another run in `out`.
    """
    run, folder = Run.open(run), Path(out)
    if not isinstance(settings := run.settings, ForecasterSettings):
        raise InputError(f"{run.folder} holds a captioner, and only forecasters are calibrated.")
    if not 0 < test_share < 1:
        raise InputError(f"--test-share must lie between 0 and 1, but got {test_share:g}.")
    if folder.exists() and folder.samefile(run.folder):
        raise InputError(
            f"{folder} is the run to recalibrate, which is never replaced. Choose another --out."
        )
    held_out = held_out_of(run, table, options, new_patients)
    if held_out.design != "other_table" or not (reading := held_out.reading):
        raise InputError(f"{source_name(table)} is the table that {run.folder} was fitted on. Give another.")
    _, facts = checked_eyes(run, reading, table, accept_columns)
    eyes = _split(held_out.records, test_share, settings.seed)
    fitting, test = ([eye for eye in eyes if eye.split == split] for split in ("validation", "test"))
    if (fewest := patients_with_rarer_outcome(scored_visits(fitting, settings))) < FEWEST_PATIENTS:
        raise InputError(
            f"{source_name(table)} is too small to recalibrate on: among the patients to fit on, the rarer "
            f"outcome occurs in {fewest}, and {FEWEST_PATIENTS} are needed. Add patients, or lower "
            "--test-share."
        )

    # A mistake above should not wait for TensorFlow.
    from retinacast.forecasting.forecaster import Forecaster

    forecaster = Forecaster(run.model, settings, facts)
    _require_right_ranking(predictions(forecaster, fitting), source_name(table))
    eyes += [replace(eye, split="train") for eye in reading.records if eye.patient_id in held_out.seen]
    data = describe(table, options, reading, folder, settings)
    data.trained_on, data.trained_on_simulated = run.trained_on, run.simulated
    recipe = {**run.manifest.recipe, "recalibrated": f"the model {run.manifest.files[MODEL][:12]}"}
    with Workspace(folder, settings, data, recipe).claim() as workspace:
        workspace.refuse_to_replace(reading, files_read(table, run), overwrite)
        if workspace.holds_a_run() and not overwrite:
            raise InputError(
                f"{folder} holds a run already. Choose another --out, or replace it with --overwrite."
            )
        workspace.begin(overwrite)
        workspace.keep_skipped_rows(reading)
        trained = Trained(run.model, run.history, _recalibrated(forecaster, fitting, test))
        new = workspace.finish(trained, eyes, run)
    patients = [counted(len({eye.patient_id for eye in some}), "patient") for some in (fitting, test)]
    name = f"{data.name} (simulated)" if data.simulated else data.name
    title = f"{name}: fitted on {patients[0]}, and scored on the other {patients[1]}"
    print_table(title, *recalibration_table(new.facts))
    if held_out.seen:
        say(held_out.description)
    say("In brackets are 95% intervals. Eyes with the same current label keep their order of risk.")
    return new


def _split(eyes: Sequence[EyeHistory], test_share: float, seed: int) -> list[EyeHistory]:
    """Each eye for validation, which is the fitting, or for test."""
    if not any(eye.split == "test" for eye in eyes):
        halves = assign_splits([replace(eye, split=None) for eye in eyes], test_share, 0, seed)
        eyes = [replace(eye, split="test" if eye.split == "validation" else None) for eye in halves]
    return [eye if eye.split == "test" else replace(eye, split="validation") for eye in eyes]


def _require_right_ranking(table: pd.DataFrame, name: str) -> None:
    """A calibration keeps the order of the risks, so it can't mend an order that is reversed."""
    for key, (select, _) in SECTIONS.items():
        rows = select(table)
        if (
            patients_with_rarer_outcome(rows) >= FEWEST_PATIENTS
            and (auc := roc_auc_score(rows.label, rows.risk)) < 0.5
        ):
            raise InputError(
                f"The model ranks the eyes of {name} in reverse order (AUC {auc:.2f} for the next "
                f"visit of {EYES[key]} eyes), and no calibration can mend that. Check that the labels and "
                "measurements mean what they did in training. If they do, train a model on this table."
            )


def _recalibrated(
    forecaster: "Forecaster", fitting: Sequence[EyeHistory], test: Sequence[EyeHistory]
) -> ForecasterFacts:
    """New facts for the same weights. The controls stay as they were fitted."""
    before = list(_scores(forecaster, test))
    forecaster.facts = facts = forecaster.facts.model_copy(deep=True)
    calibrate(forecaster, fitting)
    record_validation(forecaster, fitting)
    record_test(forecaster, test)
    facts.recalibration = [
        BeforeAndAfter(forecasts=forecasts, score=name, before=earlier, after=later, goal=goal)
        for (forecasts, name, earlier, goal), (*_, later, _) in zip(
            before, _scores(forecaster, test), strict=True
        )
    ]
    return facts


def _scores(forecaster: "Forecaster", eyes: Sequence[EyeHistory]) -> Iterator[tuple[str, str, str, str]]:
    """A kind of forecast, a score's name, its estimate, and any value that it should have."""
    months = CLINICS_MONTHS if forecaster.objective.cumulative else ()
    table = predictions(forecaster, eyes, months)
    table = table.drop(columns=table.filter(regex="^control_|withheld").columns)
    sections = {
        f"Within {ahead:g} months": horizon_section(at_horizon(table, ahead), ahead) for ahead in months
    }
    for key in forecaster.objective.sections:
        select, threshold = SECTIONS[key]
        sections[f"Next visit, {EYES[key]}"] = next_visit_section(select(table), threshold, (), ())["scores"]
    for forecasts, scores in sections.items():
        if scores["mean_risk"]["value"] is not None:
            goals = {
                "mean_risk": f"{Estimate(**scores['observed_rate'])} observed",
                "calibration_slope": "1",
                "brier": "lower",
            }
            for name in (*goals, "sensitivity", "specificity"):
                if name in scores:
                    title = TITLES.get(name) or name.replace("_", " ").capitalize()
                    yield forecasts, title, str(Estimate(**scores[name])), goals.get(name, "")
