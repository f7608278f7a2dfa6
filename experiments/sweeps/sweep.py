"""From an experiment file to its table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from retinacast.console import print_table, remark, say
from retinacast.data.simulation.cohort import require_whole
from retinacast.data.sources import source_path
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.experiments.sweeps.datasets import data_for
from retinacast.experiments.sweeps.experiment import find, load
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.experiments.sweeps.notes import Source
from retinacast.experiments.sweeps.outputs import write_outputs
from retinacast.experiments.sweeps.plan import PlannedRow, chosen_rows, plan_rows
from retinacast.experiments.sweeps.pools import run_all, usual_processes
from retinacast.experiments.sweeps.results import results_of
from retinacast.files import digest_of, file_digest, require_writable_folder, write_json
from retinacast.runs.provenance import Record, fingerprint, is_simulated, name_of, read_for
from retinacast.settings import Settings

_OWN_FOLDERS = ("data", "jobs", "runs")


def sweep(
    experiment: Path | str,
    out: Path | str = "runs/sweeps",
    *,
    data: Path | str | None = None,
    preset: str | None = None,
    seeds: Sequence[int] | None = None,
    rows: Sequence[str] = (),
    processes: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    options: TableOptions | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run an experiment, ours by name or a TOML file, and return what `out`/<name>/results.json holds.

    Runs that `out` already has, from this sweep or another, are not trained again. A run that fails is
    listed under "failures", and the others go on. `rows` names the only rows to train. Further keyword
    arguments override the base settings.
    """
    return sweep_with(
        experiment, Path(out), data, preset, seeds, rows, processes, scheduler, dry_run, options, settings
    )


def sweep_with(
    name_or_file: Path | str,
    out: Path,
    data: Path | str | None,
    preset: str | None,
    seeds: Sequence[int] | None,
    row_names: Sequence[str],
    processes: int | None,
    scheduler: str | None,
    dry_run: bool,
    options: TableOptions | None,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    path, out, options = find(name_or_file), out.absolute(), options or TableOptions()
    experiment = load(path)
    seeds = list(dict.fromkeys(np.ravel(experiment.seeds if seeds is None else seeds).tolist()))
    _check_arguments(path, out, seeds, processes)
    try:
        rows = plan_rows(experiment, preset, seeds, overrides)
        chosen = chosen_rows(rows, [row_names] if isinstance(row_names, str) else row_names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    named = (
        source_path(data) if data else path.parent / source_path(experiment.data) if experiment.data else None
    )
    found = data_for(experiment, named, rows[0].scoring.of_captions, out, dry_run)
    if found.table is None:
        return _dry_run(f"{path.stem} on {found.description}, still to be made", _only(rows, chosen, {}), {})
    table = found.table.absolute()
    reading = read_for(rows[0].settings[0], table, options)
    reading.announce()
    records, fingerprints, jobs = reading.records, {}, {}
    for each in (each for row in rows if not row.skipped for each in row.settings):
        if (covariates := getattr(each, "covariates", ())) not in fingerprints:
            fingerprints[covariates] = fingerprint(records, each)
        jobs[each] = Job(out, _name(each, fingerprints[covariates]))
    source = Source(found.description or name_of(table), is_simulated(records), any(r.split for r in records))
    _require_keywords(rows, records, source.name)
    rows = _only(rows, chosen, jobs)
    del reading, records
    if dry_run:
        return _dry_run(f"{path.stem} on {source.name}", rows, jobs)

    for row in rows:
        for each in row.settings if not row.skipped else ():
            _forget_if_incomplete(jobs[each], row.scoring, bool(experiment.differences))
    failures = _run(rows, jobs, table, options, processes or usual_processes(), scheduler)
    results = results_of(path.stem, experiment, source, rows, jobs, failures, overrides)
    write_outputs(results, out / path.stem)
    return results


def _check_arguments(path: Path, out: Path, seeds: Sequence[int], processes: int | None) -> None:
    if not seeds:
        raise InputError("A sweep needs at least one seed.")
    if processes is not None:
        require_whole("processes", processes, 1, 1024)
    if path.stem in _OWN_FOLDERS:
        raise InputError(f"Rename {path}: the sweep keeps its own files in {out / path.stem}.")
    require_writable_folder(out / path.stem)


def _require_keywords(rows: Sequence[PlannedRow], records: Sequence[Record], data: str) -> None:
    """With no keywords, every keyword encoder would be the same model under another name."""
    encoders = {getattr(row.settings[0], "keyword_encoder", None) for row in rows}
    if len(encoders) > 1 and not any(record.keywords.strip() for record in records):
        raise InputError(f"{data} has no keywords, so there are no keyword encoders to compare.")


def _only(rows: Sequence[PlannedRow], chosen: Sequence[bool], jobs: dict[Settings, Job]) -> list[PlannedRow]:
    """Skip the rows that are not chosen. Those already scored stay, so a table can be filled bit by bit."""

    def scored(row: PlannedRow) -> bool:
        return all(each in jobs and jobs[each].scores(row.scoring) for each in row.settings)

    return [
        row if wanted or row.skipped or scored(row) else replace(row, skipped="not chosen with --row")
        for row, wanted in zip(rows, chosen, strict=True)
    ]


def _name(settings: Settings, data: str) -> str:
    """Defaults are left out, so that a later release's new settings don't rename finished runs."""
    values = settings.model_dump(mode="json", exclude_defaults=True)
    if (glove := Path(values.get("glove_file", "")).expanduser()).is_file():
        data += file_digest(glove)
    return f"{settings.model}-{digest_of(sorted(values.items()), data)[:12]}"


def _run(
    rows: Sequence[PlannedRow],
    jobs: dict[Settings, Job],
    table: Path,
    options: TableOptions,
    processes: int,
    scheduler: str | None,
) -> dict[Job, str]:
    work: dict[Job, list[Scoring]] = defaultdict(list)
    titles: dict[Job, str] = {}
    if options.image_folder is not None:
        options = replace(options, image_folder=Path(options.image_folder).absolute())
    plain_options = TypeAdapter(TableOptions).dump_python(options, mode="json")
    arguments = {"folder": str(Path.cwd()), "table": str(table), "options": plain_options}
    for row in rows:
        for settings in row.settings if not row.skipped else ():
            job = jobs[settings]
            if job.scores(row.scoring) is None and row.scoring not in work[job]:
                work[job].append(row.scoring)
                titles.setdefault(job, f"{row.row.name}, seed {settings.seed},")
                write_json(job.arguments_file, {**arguments, "settings": settings.model_dump(mode="json")})
    total = len({jobs[settings] for row in rows if not row.skipped for settings in row.settings})
    remark(f"{counted(total, 'run')}: {total - len(work)} finished, {len(work)} to do.")
    if not work:
        return {}
    remark(f"Each writes its progress to {next(iter(work)).out / 'jobs'}/NAME/log.txt.")
    return run_all(work, titles, processes, scheduler)


def _forget_if_incomplete(job: Job, scoring: Scoring, paired: bool) -> None:
    """Captions are scored again if WordNet, a control or the draws for a difference have come since."""
    if not (scoring.of_captions and (saved := job.scores(scoring))):
        return
    # NLTK is slow to import.
    from retinacast.captioning.evaluation.controls import CONTROLS
    from retinacast.captioning.evaluation.meteor import has_wordnet

    scored = saved.get("controls", {"": saved}).values()
    if (
        saved.get("offered", list(CONTROLS)) != list(CONTROLS)
        or (paired and any("draws" not in each for each in scored))
        or (any(each["scores"]["meteor_2005"]["value"] is None for each in scored) and has_wordnet())
    ):
        job.scores_file(scoring).unlink()


def _dry_run(title: str, rows: Sequence[PlannedRow], jobs: dict[Settings, Job]) -> dict[str, Any]:
    runs: list[dict[str, Any]] = []
    met: set[Settings] = set()
    for row in rows:
        for settings in row.settings:
            job = jobs.get(settings)
            if row.skipped:
                state = f"skipped: {row.skipped}"
            elif job and job.trained:
                state = "finished" if job.scores(row.scoring) else "to score"
            else:
                state = "shares a training" if settings in met else "to train"
            runs.append(
                {
                    "row": row.row.name,
                    "seed": settings.seed,
                    "preset": settings.preset,
                    "run": job and job.name,
                    "state": state,
                }
            )
            met.add(settings)
    print_table(title, list(runs[0]), (list(run.values()) for run in runs))
    say(f"\n{counted(sum(run['state'] == 'to train' for run in runs), 'run')} to train. Nothing was changed.")
    return {"runs": runs, "failures": []}
