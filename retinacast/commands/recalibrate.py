"""From a run and another clinic's table to a run whose risks and thresholds suit that clinic."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retinacast.console import print_table, remark, say
from retinacast.data.clips import clips_with_targets, next_label
from retinacast.data.covariates import absent_covariates
from retinacast.data.records import EyeHistory
from retinacast.data.sources import Source, source_name
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import photograph_paths
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.reporting.held_out import held_out_of
from retinacast.reporting.inputs import files_read
from retinacast.reporting.verdict import FEWEST_PATIENTS
from retinacast.runs import Run, Trained
from retinacast.runs.model_card import recalibration_table
from retinacast.runs.provenance import describe
from retinacast.runs.run import MODEL
from retinacast.runs.seen import digests_kept
from retinacast.runs.workspace import claim
from retinacast.settings import ForecasterSettings


def recalibrate(
    run: Run | Path | str,
    table: Source,
    out: Path | str,
    *,
    test_share: float = 0.5,
    new_patients: bool = False,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> Run:
    """Save a forecaster in `out` with its calibration and thresholds fitted to a labelled `table`.

    `test_share` of the patients, or those that a `split` column marks as test, take no part in the fitting.
    Their scores before and after are printed, and kept in `facts.recalibration` of the run that is returned.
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
    eyes = _split(held_out.records, test_share, settings, source_name(table))
    fitting, test = ([eye for eye in eyes if eye.split == split] for split in ("validation", "test"))
    eyes += [replace(eye, split="train") for eye in reading.records if eye.patient_id in held_out.seen]
    data = describe(table, options, reading.records, folder, settings, reading.codings)
    data.trained_on, data.trained_on_simulated = run.trained_on, run.simulated
    recipe = {**run.manifest.recipe, "recalibrated": f"the model {run.manifest.files[MODEL][:12]}"}
    with claim(folder, settings, data, recipe) as workspace:
        workspace.refuse_to_replace((), [*files_read(table, run), *photograph_paths(reading)], overwrite)
        if workspace.holds_a_run() and not overwrite:
            raise InputError(
                f"{folder} holds a run already. Choose another --out, or replace it with --overwrite."
            )
        workspace.begin(overwrite)
        workspace.keep_skipped_rows(reading)

        # A mistake above should not wait for TensorFlow.
        from retinacast.forecasting.forecaster import Forecaster
        from retinacast.forecasting.recalibration import recalibrated

        forecaster = Forecaster.from_run(run)
        if absent := absent_covariates(forecaster.as_read(eyes), settings.covariates):
            remark(f"Warning: the model uses {', '.join(absent)}, which no visit here has.")
        digests = digests_kept(run)
        new = workspace.finish(
            Trained(run.model, run.history, recalibrated(forecaster, fitting, test), digests), eyes
        )
    patients = [counted(len({eye.patient_id for eye in some}), "patient") for some in (fitting, test)]
    name = data.name + " (simulated)" * data.simulated
    title = f"{name}: fitted on {patients[0]}, and scored on the other {patients[1]}"
    print_table(title, *recalibration_table(new.facts))
    say("In brackets are 95% intervals. Eyes with the same current label keep their order of risk.")
    return new


def _split(
    eyes: Sequence[EyeHistory], test_share: float, settings: ForecasterSettings, name: str
) -> list[EyeHistory]:
    """Each eye for validation, which is the fitting, or for test."""
    if not any(eye.split == "test" for eye in eyes):
        halves = assign_splits([replace(eye, split=None) for eye in eyes], test_share, 0, settings.seed)
        eyes = [replace(eye, split="test" if eye.split == "validation" else None) for eye in halves]
    eyes = [eye if eye.split == "test" else replace(eye, split="validation") for eye in eyes]
    patients: dict[int | None, set[str]] = {0: set(), 1: set(), None: set()}
    for clip in clips_with_targets([eye for eye in eyes if eye.split == "validation"], settings, 0):
        for index in clip.shown:
            patients[next_label(clip, index, settings)].add(clip.eye.patient_id)
    if (fewest := min(len(patients[0]), len(patients[1]))) < FEWEST_PATIENTS:
        raise InputError(
            f"{name} is too small to recalibrate on: among the patients to fit on, the rarer outcome "
            f"occurs in {fewest}, and {FEWEST_PATIENTS} are needed. Add patients, or lower --test-share."
        )
    return eyes
