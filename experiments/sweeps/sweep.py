"""From an experiment file to its table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retinacast.data.simulation.cohort import require_whole
from retinacast.data.sources import Source, path_of, source_path
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.skipped import announce, photograph_paths
from retinacast.errors import InputError
from retinacast.experiments.sweeps.datasets import data_for, on_disk
from retinacast.experiments.sweeps.dry_run import list_runs
from retinacast.experiments.sweeps.experiment import find, load
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.names import job_for, local_files
from retinacast.experiments.sweeps.notes import DataFacts
from retinacast.experiments.sweeps.outputs import declare_outputs, write_outputs
from retinacast.experiments.sweeps.pending import forget_if_incomplete, only_chosen, run_pending
from retinacast.experiments.sweeps.plan import PlannedRow, chosen_rows, in_precision_begun, plan_rows
from retinacast.experiments.sweeps.pools import usual_processes
from retinacast.experiments.sweeps.results import results_of
from retinacast.outputs import Outputs
from retinacast.runs.provenance import Record, fingerprint, is_simulated, name_of, read_for
from retinacast.settings import Settings

_OWN_FOLDERS = ("data", "jobs", "runs")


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
    **settings: Any,
) -> dict[str, Any]:
    """Run an experiment, ours by name or a TOML file, and return what `out`/<name>/results.json holds.

    Runs that `out` already has, from this sweep or another, are not trained again. A run that fails is
    listed under "failures", and the others go on. `rows` names the only rows to train. Further keyword
    arguments override the base settings.
    """
    return sweep_with(
        experiment,
        Path(out),
        data,
        preset,
        seeds,
        rows,
        processes,
        scheduler,
        dry_run,
        options,
        overwrite,
        settings,
    )


def sweep_with(
    name_or_file: Path | str,
    out: Path,
    data: Source | None,
    preset: str | None,
    seeds: Sequence[int] | None,
    row_names: Sequence[str],
    processes: int | None,
    scheduler: str | None,
    dry_run: bool,
    options: TableOptions | None,
    overwrite: bool,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    path, out, options = find(name_or_file), out.absolute(), options or TableOptions()
    experiment = load(path)
    seeds = list(dict.fromkeys(np.ravel(experiment.seeds if seeds is None else seeds).tolist()))
    _check_arguments(path, out, seeds, processes)
    try:
        rows: Sequence[PlannedRow] = plan_rows(experiment, preset, seeds, overrides)
        chosen = chosen_rows(rows, [row_names] if isinstance(row_names, str) else row_names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    if data is None or (isinstance(data, str) and not data):
        data = path.parent / source_path(experiment.data) if experiment.data else None
    inputs = [path] if data is None else [path, *filter(None, [path_of(data)])]
    outputs = declare_outputs(experiment, out / path.stem, inputs, overwrite)
    found = data_for(experiment, data, rows[0].scoring.of_captions, out, dry_run, overwrite)
    if found.table is None:
        title = f"{path.stem} on {found.description}, still to be made"
        return list_runs(title, only_chosen(rows, chosen, {}), {})
    rows, jobs, facts = _jobs(rows, found.table, options, out, outputs)
    facts = facts._replace(name=found.description or facts.name)
    rows = only_chosen(rows, chosen, jobs)
    scorings = [(jobs[each], row.scoring) for row in rows if not row.skipped for each in row.settings]
    if dry_run:
        return list_runs(f"{path.stem} on {facts.name}", rows, jobs)

    table, options = on_disk(found.table, options, out, overwrite)
    for job, scoring in scorings:
        forget_if_incomplete(job, scoring, paired=bool(experiment.differences))
    failures = run_pending(rows, jobs, table, options, processes or usual_processes(), scheduler)
    results = results_of(path.stem, experiment, facts, rows, jobs, failures, overrides)
    write_outputs(results, outputs)
    return results


def _check_arguments(path: Path, out: Path, seeds: Sequence[int], processes: int | None) -> None:
    if not seeds:
        raise InputError("A sweep needs at least one seed.")
    if processes is not None:
        require_whole("processes", processes, 1, 1024)
    if path.stem in _OWN_FOLDERS:
        raise InputError(f"Rename {path}: the sweep keeps its own files in {out / path.stem}.")


def _jobs(
    rows: Sequence[PlannedRow], table: Source, options: TableOptions, out: Path, outputs: Outputs
) -> tuple[Sequence[PlannedRow], dict[Settings, Job], DataFacts]:
    """Read the table as each run will, and name the runs. What they read is protected in `outputs`."""
    first = rows[0].settings[0]
    reading, name = read_for(first, table, options), name_of(table)
    announce(reading, None)
    outputs.protect(photograph_paths(reading))
    records = reading.records
    _require_keywords(rows, records, name)
    fingerprints = {getattr(first, "covariates", ()): fingerprint(records, first)}
    for each in (each for row in rows if not row.skipped for each in row.settings):
        # Which rows are bad depends on the covariates that are read.
        if (covariates := getattr(each, "covariates", ())) not in fingerprints:
            own = read_for(each, table, options)
            if len(own.skipped) != len(reading.skipped):
                announce(own, None)
            fingerprints[covariates] = fingerprint(own.records, each)

    def job_of(settings: Settings) -> Job:
        return job_for(settings, fingerprints[getattr(settings, "covariates", ())], out)

    rows = in_precision_begun(rows, lambda each: job_of(each).run_folder.exists())
    jobs = {each: job_of(each) for row in rows if not row.skipped for each in row.settings}
    outputs.protect({file for each in jobs for file in local_files(each)})
    return rows, jobs, DataFacts(name, is_simulated(records), any(record.split for record in records))


def _require_keywords(rows: Sequence[PlannedRow], records: Sequence[Record], data: str) -> None:
    """With no keywords, every keyword encoder would be the same model under another name."""
    encoders = {getattr(row.settings[0], "keyword_encoder", None) for row in rows}
    if len(encoders) > 1 and not any(record.keywords.strip() for record in records):
        raise InputError(f"{data} has no keywords, so there are no keyword encoders to compare.")
