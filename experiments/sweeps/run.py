"""Running a sweep: train and predict what its folder still lacks, then write its table."""

import gc
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from filelock import FileLock

from retinacast.commands.train import train_and_keep
from retinacast.console import print_table, progress_bar, remark, say
from retinacast.data.simulation.cohort import require_whole
from retinacast.data.sources import Source, path_of, source_name, source_path
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import photograph_paths
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.experiments.sweeps import pool, tables
from retinacast.experiments.sweeps.data import data_for
from retinacast.experiments.sweeps.experiment import Experiment, find, load, rows_of, swept_number
from retinacast.experiments.sweeps.plan import (
    PlannedRow,
    PlannedRun,
    Request,
    local_files,
    only_chosen,
    plan_rows,
    with_runs,
)
from retinacast.experiments.sweeps.results import About, results_of
from retinacast.experiments.sweeps.scores import save_predictions
from retinacast.files import make_private, write_csv, write_json, write_text
from retinacast.hardware import nvidia_gpus
from retinacast.outputs import Outputs
from retinacast.runs.provenance import Record, fingerprint, is_simulated, read_for

_OWN_FOLDERS = ("data", "jobs", "runs")
_RESULTS, _PICTURE = "results.json", "figure.png"
_MOST_PROCESSES = 4


class Job(NamedTuple):
    """What a worker is given. Paths may be relative to `working_folder`."""

    title: str
    run: PlannedRun
    requests: Sequence[Request]
    table: Source
    options: TableOptions
    working_folder: Path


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
    dry_run: bool = False,
    options: TableOptions | None = None,
    overwrite: bool = False,
    settings: Mapping[str, Any] | None = None,
    **further_settings: Any,
) -> dict[str, Any]:
    """Run an experiment, ours by name or a TOML file, and return what `out`/<name>/results.json holds.

    Runs that `out` already has, from this sweep or another, are not trained again. A run that fails is
    listed under "failures", and the others go on. `rows` names the only rows to train. `settings` and
    further keyword arguments override the file's base settings.
    """
    path, out, options = find(experiment), Path(out).absolute(), options or TableOptions()
    overrides, file = {**(settings or {}), **further_settings}, load(path)
    seeds = list(dict.fromkeys(np.ravel(file.seeds if seeds is None else seeds).tolist()))
    names = [rows] if isinstance(rows, str) else rows
    _check_arguments(path, out, seeds, processes)
    try:
        planned = plan_rows(file, preset, seeds, overrides)
        chosen = only_chosen(planned, names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    if data is None or (isinstance(data, str) and not data):
        data = path.parent / source_path(file.data) if file.data else None
    inputs = [path] if data is None else [path, *filter(None, [path_of(data)])]
    outputs = _outputs(file, out / path.stem, inputs, overwrite)
    found = data_for(file, data, planned[0].settings[0].task, out, dry_run, overwrite)
    if found.table is None:
        return _list_runs(f"{path.stem} on {found.name}, still to be made", chosen)
    planned, records = _with_runs(planned, found.table, options, out, outputs)
    planned = only_chosen(planned, names)
    if dry_run:
        return _list_runs(f"{path.stem} on {found.name}", planned)

    failures = _run_jobs(_jobs(planned, found.table, options), processes, scheduler)
    about = About(
        path.stem, found.name, is_simulated(records), any(each.split for each in records), overrides
    )
    results = results_of(about, file, planned, failures)
    _write(results, outputs)
    return results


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
    outputs.add("table.csv", "table.md", "table.tex", _RESULTS)
    if experiment.figure or swept_number([row.point for row in rows_of(experiment)]):
        outputs.add(_PICTURE)
    return outputs


def _with_runs(
    rows: Sequence[PlannedRow], table: Source, options: TableOptions, out: Path, outputs: Outputs
) -> tuple[list[PlannedRow], Sequence[Record]]:
    """Read the table as each row will, and name the runs. What they read is protected in `outputs`."""
    fingerprints: dict[object, str] = {}
    announced, named = set(), []
    for row in rows:
        settings = row.settings[0]
        reads = getattr(settings, "covariates", ()), getattr(settings, "reads_photographs", True)
        if reads not in fingerprints:
            reading = read_for(settings, table, options)
            if len(reading.skipped) not in announced:
                reading.announce()
            announced.add(len(reading.skipped))
            outputs.protect(photograph_paths(reading))
            fingerprints[reads] = fingerprint(reading.records, settings)
        outputs.protect(local_files(settings))
        named.append(row if row.skipped else with_runs(row, fingerprints[reads], out))
    encoders = {getattr(row.settings[0], "keyword_encoder", None) for row in rows}
    if len(encoders) > 1 and not any(record.keywords.strip() for record in reading.records):
        raise InputError(
            f"{source_name(table)} has no keywords, so there are no keyword encoders to compare."
        )
    return named, reading.records


def _list_runs(title: str, rows: Sequence[PlannedRow]) -> dict[str, Any]:
    listed, earlier = [], set()
    for row in rows:
        for number, settings in enumerate(row.settings):
            run = row.runs[number] if row.runs else None
            if row.skipped:
                state = f"skipped: {row.skipped}"
            elif run and run.is_trained:
                state = "finished" if run.has(row.requests) else "to score"
            else:
                state = "shares a training" if settings in earlier else "to train"
                earlier.add(settings)
            about = {"row": row.row.name, "seed": settings.seed, "preset": settings.preset}
            listed.append(about | {"run": run and run.name, "state": state})
    print_table(title, list(listed[0]), (list(run.values()) for run in listed))
    say(f"\n{counted(len(earlier), 'run')} to train. Nothing was changed.")
    return {"runs": listed, "failures": []}


def _jobs(rows: Sequence[PlannedRow], table: Source, options: TableOptions) -> list[Job]:
    """A job for each run that lacks some of its predictions. Several rows may share a run."""
    requests: dict[PlannedRun, dict[Request, None]] = defaultdict(dict)
    titles: dict[PlannedRun, str] = {}
    for row in rows:
        for run in row.runs:
            requests[run] |= dict.fromkeys(row.requests)
            titles.setdefault(run, f"{row.row.name}, seed {run.settings.seed}")
    jobs = [
        Job(titles[run], run, list(wanted), table, options, Path.cwd())
        for run, wanted in requests.items()
        if not run.has(wanted)
    ]
    remark(f"{counted(len(requests), 'run')}: {len(requests) - len(jobs)} finished, {len(jobs)} to do.")
    return jobs


def _run_jobs(jobs: Sequence[Job], processes: int | None, scheduler: str | None) -> dict[str, str]:
    """Do every job, showing progress, and return the cause of each failure by the name of its run."""
    if not jobs:
        return {}
    for job in jobs:
        job.run.log.parent.mkdir(parents=True, exist_ok=True)
    remark(f"Each writes its progress to {jobs[0].run.out / 'jobs'}/NAME/log.txt.")
    # Small runs gain little from a second core each, but runs on one GPU would compete for its memory.
    processes = processes or (1 if nvidia_gpus() else min(joblib.cpu_count(), _MOST_PROCESSES))
    ended = pool.on_dask(work, jobs, scheduler) if scheduler else pool.on_this_machine(work, jobs, processes)
    failures, start = {}, time.monotonic()
    with progress_bar() as bar, closing(ended):
        for done, (job, failure) in enumerate(bar.track(ended, len(jobs), description="Runs"), start=1):
            minutes = (time.monotonic() - start) / done * (len(jobs) - done) / 60
            left = f" About {max(minutes, 1):.0f} min left." if done < len(jobs) else ""
            remark(
                f"[{done}/{len(jobs)}] {job.title}, {f'FAILED: {failure}' if failure else 'is done.'}{left}"
            )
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
        if run.has(job.requests):
            return
        try:
            saved, records, model = train_and_keep(run.settings, job.table, run.folder, job.options)

            from retinacast.experiments.sweeps.protocols import tables_for  # This imports TensorFlow.

            requests = [request for request in job.requests if not run.has([request])]
            for request, table in zip(requests, tables_for(requests, saved, records, model), strict=True):
                save_predictions(table, run.file(request))
            remark("Finished.")
        except Exception:
            traceback.print_exc()
            raise
        finally:
            if keras := sys.modules.get("keras"):
                keras.utils.clear_session()  # Otherwise a layer's name would depend on the runs before.


def _write(results: tables.Results, outputs: Outputs) -> None:
    from retinacast.experiments.sweeps.figures import draw  # Matplotlib is slow to import.

    with outputs.writing(last=_RESULTS) as staging:
        picture = _PICTURE if draw(results, staging / _PICTURE) else None
        write_json(staging / _RESULTS, results)
        rows = tables.csv_rows(results)
        write_csv(staging / "table.csv", list(rows[0]), rows)
        write_text(staging / "table.tex", tables.latex(results))
        write_text(staging / "table.md", tables.markdown(results, picture))
    for part in tables.parts(results):
        print_table(part["title"], *tables.stacked(part))
    say("\n" + "\n".join(results["notes"]))
    for failure in results["failures"]:
        say(f"The log of {failure['row']}, seed {failure['seed']}: {failure['log']}")
    say(f"\n{outputs.folder} has {', '.join(sorted(outputs.digests))}.")
