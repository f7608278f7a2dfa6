"""Running a sweep: train and predict what its folder still lacks, then write its table."""

import functools
import gc
import os
import re
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from filelock import FileLock

from retinacast.commands.train import Extras, Fold, sources_of, train_and_keep
from retinacast.console import print_table, progress_bar, quietly, remark, say
from retinacast.data.clips import PAPER_CLIP_VISITS, windows
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.simulation.cohort import require_whole
from retinacast.data.sources import Source, path_of, source_name, source_path
from retinacast.data.splits import assign_splits, cross_validation_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import photograph_paths, photographs_in
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.experiments.sweeps import pool, tables
from retinacast.experiments.sweeps.data import data_for, smaller
from retinacast.experiments.sweeps.dry_run import DryRun
from retinacast.experiments.sweeps.experiment import Experiment, find, load, rows_of, swept_number
from retinacast.experiments.sweeps.plan import (
    PlannedRow,
    PlannedRun,
    local_files,
    only_chosen,
    plan_rows,
    with_runs,
)
from retinacast.experiments.sweeps.results import About, results_of, selected
from retinacast.experiments.sweeps.scores import save_predictions
from retinacast.files import make_private, write_csv, write_json, write_text
from retinacast.hardware import nvidia_gpus
from retinacast.outputs import Outputs
from retinacast.parts import folder_of, import_module
from retinacast.runs.provenance import Record, fingerprint, is_simulated, read_for, split_key
from retinacast.runs.run import TENSORBOARD
from retinacast.settings import Settings

_OWN_FOLDERS = ("data", "jobs", "runs")
_RESULTS = "results.json"
_FIRST_COLUMNS = ("row", "seed", "fold", "patient_id", "eye", "months", "current_label", "label", "risk")
_MOST_PROCESSES = 4


class Job(NamedTuple):
    """A worker's task. Paths may be relative to `working_folder`. `modules` has where the user's are."""

    run: PlannedRun
    table: Source
    options: TableOptions
    working_folder: Path
    modules: Mapping[str, Path | None]


def sweep(
    experiment: Path | str,
    out: Path | str = "runs/sweeps",
    *,
    data: Source | None = None,
    preset: str | None = None,
    seeds: Sequence[int] | None = None,
    rows: Sequence[str] = (),
    processes: int | None = None,
    scheduler: str | None = None,
    dry_run: bool | DryRun = False,
    published_only: bool = False,
    options: TableOptions | None = None,
    overwrite: bool = False,
    settings: Mapping[str, Any] | None = None,
    **further_settings: Any,
) -> dict[str, Any]:
    """Run an experiment, ours by name or a TOML file, and return what `out`/<name>/results.json holds.

    Runs that `out` already has, from this sweep or another, are not trained again. A run that fails is
    listed under "failures", and the others go on. `rows` names the only rows to train. `settings` and
    further keyword arguments override the file's base settings. `published_only` leaves out the rows that
    the file's paper has no figures for. Several sweeps can add their costs to one `DryRun`.
    """
    path, out, options = find(experiment), Path(out).absolute(), options or TableOptions()
    overrides, file = {**(settings or {}), **further_settings}, load(path)
    if published_only and file.paper and file.paper.rows:
        file = file.model_copy(update={"rows": {n: r for n, r in file.rows.items() if n in file.paper.rows}})
    seeds = list(dict.fromkeys(np.ravel(file.seeds if seeds is None else seeds).tolist()))
    names = [rows] if isinstance(rows, str) else rows
    _check_arguments(path, out, seeds, processes)
    try:
        planned = plan_rows(file, preset, seeds, overrides, path.parent)
        chosen = only_chosen(planned, names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    if data is None or (isinstance(data, str) and not data):
        data = path.parent / source_path(file.data) if file.data else None
    inputs = [path] if data is None else [path, *filter(None, [path_of(data)])]
    outputs = _outputs(file, out / path.stem, inputs, overwrite)
    task = planned[0].settings[0].task
    found = data_for(file, data, task, out, bool(dry_run), overwrite)
    processes = processes or usual_processes()
    costs = dry_run if isinstance(dry_run, DryRun) else DryRun()
    if found.table is None:
        small, times_larger = smaller(file)
        with TemporaryDirectory() as scratch:
            with quietly():
                table = data_for(small, data, task, Path(scratch), False, False).table
            listed = costs.add(chosen, file.folds, found._replace(table=table), options, times_larger)
    else:
        planned, records = _with_runs(planned, file, found.table, options, out, outputs)
        planned, own_split = only_chosen(planned, names), any(record.split for record in records)
        listed = costs.add(planned, file.folds, found, options) if dry_run else []
    if dry_run or found.table is None:
        if costs is not dry_run:
            print_table(f"{path.stem} on {found.name}", list(listed[0]), ([*run.values()] for run in listed))
            costs.print_total(processes)
        return {"runs": listed, "failures": [], "estimate": costs.total()}

    _link_logs(planned, outputs.folder / TENSORBOARD)
    jobs, tested = _jobs(planned, found.table, options), planned
    if not scheduler:
        _prepare_views(jobs, records)
    failures = _run_jobs(jobs, processes, scheduler)
    if file.select:
        remark(f"Choosing each row's point by {file.select}, to score it on the test patients.")
        tested = selected(file, planned, own_split)
        failures |= _run_jobs(_jobs(tested, found.table, options), processes, scheduler)
    simulated = found.simulated or is_simulated(records)
    name = f"{found.name} (simulated)" if simulated and "simulated" not in found.name.split() else found.name
    about = About(path.stem, name, simulated, own_split, overrides)
    if task == "forecasting" and file.protocol != "visits":
        eyes = {(eye.patient_id, eye.eye): eye for eye in records}.values()
        clips = sum(len(windows(eye, PAPER_CLIP_VISITS)) for eye in eyes)
        about = about._replace(clips=clips, own_clips=all(eye.clips for eye in eyes))
    results, predictions = results_of(about, file, tested, planned if file.grid else (), failures)
    _write(results, predictions, outputs)
    return results


def usual_processes() -> int:
    """Small runs gain little from a second core each, but runs on one GPU would compete for its memory."""
    return 1 if nvidia_gpus() else min(joblib.cpu_count(), _MOST_PROCESSES)


def _check_arguments(path: Path, out: Path, seeds: Sequence[int], processes: int | None) -> None:
    if not seeds:
        raise InputError("A sweep needs at least one seed.")
    if processes is not None:
        require_whole("processes", processes, 1, 1024)
    if path.stem in _OWN_FOLDERS:
        raise InputError(f"Rename {path}: the sweep keeps its own files in {out / path.stem}.")


def _outputs(experiment: Experiment, folder: Path, inputs: Sequence[Path], overwrite: bool) -> Outputs:
    """Raises InputError now if the results would replace an input, or a file that is not a sweep's."""
    outputs = Outputs(folder, "sweep", inputs, overwrite)
    outputs.add("table.csv", "table.md", "table.tex", "notes.txt", "predictions.csv", _RESULTS)
    if experiment.differences:
        outputs.add("differences.csv")
    drawn = {
        "figure": experiment.figure,
        "grid": swept_number([row.point for row in rows_of(experiment)]),
        "differences": experiment.differences,
    }
    if names := [name for name, wanted in drawn.items() if wanted]:
        outputs.add(*(f"{name}.{kind}" for name in ("figure", *names[1:]) for kind in ("png", "pdf")))
    return outputs


def _with_runs(
    rows: Sequence[PlannedRow],
    experiment: Experiment,
    table: Source,
    options: TableOptions,
    out: Path,
    outputs: Outputs,
) -> tuple[list[PlannedRow], Sequence[Record]]:
    """Read the table as each row will, and name the runs. What they read is protected in `outputs`."""

    def columns_read(row: PlannedRow) -> object:
        return getattr(row.settings[0], "covariates", ()), row.settings[0].reads_photographs

    fingerprints, announced, readings = {}, set(), []
    for columns, row in {columns_read(row): row for row in rows}.items():
        reading = read_for(row.settings[0], table, options)
        if len(reading.skipped) not in announced:
            reading.announce()
        announced.add(len(reading.skipped))
        outputs.protect(photograph_paths(reading))
        fingerprints[columns] = fingerprint(reading.records, row.settings[0])
        readings.append(reading.records)
    records = [record for reading in readings for record in reading]
    if readings[1:] and not experiment.folds and (experiment.differences or experiment.select):
        _require_same_test_patients(readings, rows[0].settings)
    outputs.protect(file for row in rows for file in local_files(row.settings[0]))
    encoders = {getattr(row.settings[0], "keyword_encoder", None) for row in rows}
    if len(encoders) > 1 and not any(record.keywords.strip() for record in records):
        raise InputError(
            f"{source_name(table)} has no keywords, so there are no keyword encoders to compare."
        )

    @functools.cache
    def folds(validation_share: float) -> list[Fold]:
        """From all rows' readings together, and not by the seed, so that every run has the same folds."""
        splits = (
            cross_validation_splits(records, experiment.folds, validation_share, 0)
            if experiment.folds
            else []
        )
        return [
            Fold(n, {split_key(each): each.split or "train" for each in own})
            for n, own in enumerate(splits, 1)
        ]

    named = [
        with_runs(
            row, experiment, fingerprints[columns_read(row)], folds(row.settings[0].validation_share), out
        )
        for row in rows
    ]
    return [replace(row, runs=()) if row.skipped else row for row in named], records


def _require_same_test_patients(readings: Sequence[Sequence[Record]], seeds: Sequence[Settings]) -> None:
    """One patient fewer, as when a bad cell is skipped, is enough for a seed to draw another split."""
    for settings in seeds:
        shares = settings.validation_share, settings.test_share, settings.seed
        placed = {(split_key(r), r.split == "test") for own in readings for r in assign_splits(own, *shares)}
        if len(placed) > len(dict(placed)):
            raise InputError(
                "The rows read different parts of the table, so they would not be tested on the same "
                "patients. Add folds = 5 to the sweep's file, or give the table a column split."
            )


def _link_logs(rows: Sequence[PlannedRow], folder: Path) -> None:
    """TensorBoard calls a run by its folder's name, so each run's logs get a link with the run's title."""
    runs = [run for row in rows for run in row.runs if run.settings.tensorboard]
    try:
        for link in filter(Path.is_symlink, list(folder.glob("*, seed *"))):
            link.unlink()
        for run in runs:
            folder.mkdir(parents=True, exist_ok=True)
            link = folder / re.sub(r'[/\\:*?"<>|]', "-", run.title)
            link.symlink_to(os.path.relpath(run.folder / TENSORBOARD, folder), target_is_directory=True)
    except OSError as error:
        remark(f"TensorBoard's logs are in each run, but {folder} can't link to them: {error.strerror}.")
    else:
        if runs:
            remark(f"To watch the runs: tensorboard --logdir {folder}")


def _jobs(rows: Sequence[PlannedRow], table: Source, options: TableOptions) -> list[Job]:
    """A job for each run that lacks some of its predictions. Several rows may share a run."""
    runs: dict[str, PlannedRun] = {}
    for run in (run for row in rows for run in row.runs):
        first = runs.get(run.name, run)
        runs[run.name] = replace(first, requests=tuple(dict.fromkeys(first.requests + run.requests)))
    jobs = []
    for run in (run for run in runs.values() if not run.is_finished):
        modules = (path.partition(":")[0] for path in run.settings.own_parts.values())
        jobs.append(Job(run, table, options, Path.cwd(), {name: folder_of(name) for name in modules}))
    remark(f"{counted(len(runs), 'run')}: {len(runs) - len(jobs)} finished, {len(jobs)} to do.")
    return jobs


def _prepare_views(jobs: Sequence[Job], records: Sequence[Record]) -> None:
    """Runs that start together would each draw every view, before any could find it in the cache."""
    settings = (job.run.settings for job in jobs if job.run.settings.reads_photographs)
    for view, size in {(each.view, each.image_size) for each in settings}:
        with suppress(InputError):  # The runs report it, and the other rows go on.
            prepare_photographs(list(dict.fromkeys(photographs_in(records))), view, size)


def _run_jobs(jobs: Sequence[Job], processes: int, scheduler: str | None) -> dict[str, str]:
    """Do every job, showing progress, and return the cause of each failure by the name of its run."""
    if not jobs:
        return {}
    for job in jobs:
        job.run.log.parent.mkdir(parents=True, exist_ok=True)
    remark(f"Each writes its progress to {jobs[0].run.out / 'jobs'}/NAME/log.txt.")
    ended = pool.on_dask(work, jobs, scheduler) if scheduler else pool.on_this_machine(work, jobs, processes)
    failures, start = {}, time.monotonic()
    with progress_bar() as bar, closing(ended):
        for done, (job, failure) in enumerate(bar.track(ended, len(jobs), description="Runs"), start=1):
            minutes = (time.monotonic() - start) / done * (len(jobs) - done) / 60
            left = f" About {max(minutes, 1):.0f} min left." if done < len(jobs) else ""
            outcome = f"FAILED: {failure}" if failure else "is done."
            remark(f"[{done}/{len(jobs)}] {job.run.title}, {outcome}{left}")
            if failure:
                failures[job.run.name] = failure
    return failures


def work(job: Job) -> None:
    """In a worker's process: train the run unless that is done, and save its predictions."""
    run = job.run
    if not run.log.parent.is_dir():
        raise InputError(f"Every worker must see the sweep's folder at the same path, {run.out}.")
    gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects that are all kept.
    with suppress(OSError):
        os.chdir(job.working_folder)
    # Two sweeps may share a run, and a worker that Dask has given up on may still be alive.
    with FileLock(run.log.with_name(".lock")), run.log.open("ab") as log:
        make_private(run.log)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
        if run.is_finished:
            return
        try:
            for module, folder in job.modules.items():
                import_module(module, folder)
            if sources_of(run.settings) != dict(run.sources):
                raise InputError(
                    f"{' or '.join(job.modules)} changed during the sweep. Start the sweep again."
                )
            extras = Extras(fold=run.fold, fingerprint=run.fingerprint)
            saved, records, model = train_and_keep(
                run.settings, job.table, run.folder, job.options, extras=extras
            )

            from retinacast.experiments.sweeps.protocols import tables_for  # This imports TensorFlow.

            requests = [request for request in run.requests if not run.file(request).is_file()]
            for request, table in zip(requests, tables_for(requests, saved, records, model), strict=True):
                save_predictions(table, run.file(request))
            remark("Finished.")
        except Exception:
            traceback.print_exc()
            raise
        finally:
            if keras := sys.modules.get("keras"):
                keras.utils.clear_session()  # Otherwise a layer's name would depend on the runs before.


def _write(results: tables.Results, predictions: pd.DataFrame, outputs: Outputs) -> None:
    from retinacast.experiments.sweeps.figures import draw  # Matplotlib is slow to import.

    with outputs.writing(last=_RESULTS) as staging:
        captions, rows = draw(results, staging), tables.csv_rows(results)
        write_json(staging / _RESULTS, results)
        write_csv(staging / "table.csv", list(dict.fromkeys(name for row in rows for name in row)), rows)
        write_text(staging / "table.tex", tables.latex(results))
        write_text(staging / "table.md", tables.markdown(results, captions))
        notes = [*(f"{name}.pdf: {caption}" for name, caption in captions.items()), *results["notes"]]
        write_text(staging / "notes.txt", "\n".join([results["title"], "", *notes, ""]))
        if results["differences"]:
            write_csv(staging / "differences.csv", tables.DIFFERENCE_COLUMNS, results["differences"])
        columns = [name for name in _FIRST_COLUMNS if name in predictions or name in ("row", "seed", "fold")]
        columns += [name for name in predictions if name not in columns and name != "path"]
        cells = predictions.astype(object).where(predictions.notna(), None)
        write_csv(staging / "predictions.csv", columns, cells.to_dict("records"))
    for table in tables.tables(results):
        print_table(table.title, *tables.stacked(table))
    say("\n" + "\n".join(results["notes"]))
    for failure in results["failures"]:
        say(f"The log of {failure['title']}: {failure['log']}")
    say(f"\n{outputs.folder} has {', '.join(sorted(outputs.digests))}.")
