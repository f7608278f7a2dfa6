"""What is left to train and score, given what the sweep's folder already holds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from retinacast.console import remark
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.experiments.sweeps.pools import run_all
from retinacast.files import write_json
from retinacast.settings import Settings


def only_chosen(
    rows: Sequence[PlannedRow], chosen: Sequence[bool], jobs: Mapping[Settings, Job]
) -> list[PlannedRow]:
    """Skip the rows that are not chosen. Those already scored stay, so a table can be filled bit by bit."""

    def scored(row: PlannedRow) -> bool:
        return all(each in jobs and jobs[each].scores(row.scoring) for each in row.settings)

    return [
        row if wanted or row.skipped or scored(row) else replace(row, skipped="not chosen with --row")
        for row, wanted in zip(rows, chosen, strict=True)
    ]


def run_pending(
    rows: Sequence[PlannedRow],
    jobs: Mapping[Settings, Job],
    table: Path,
    options: TableOptions,
    processes: int,
    scheduler: str | None,
) -> dict[Job, str]:
    work: dict[Job, list[Scoring]] = defaultdict(list)
    titles: dict[Job, str] = {}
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


def forget_if_incomplete(job: Job, scoring: Scoring, paired: bool) -> None:
    """Captions are scored again if WordNet, a control or the draws for a difference have come since."""
    if not (scoring.of_captions and (saved := job.scores(scoring))):
        return
    # NLTK is slow to import.
    from retinacast.captioning.controls import CONTROLS
    from retinacast.captioning.metrics import has_wordnet

    scored = saved.get("controls", {"": saved}).values()
    if (
        saved.get("offered", list(CONTROLS)) != list(CONTROLS)
        or (paired and any("draws" not in each for each in scored))
        or (any(each["scores"]["meteor_2005"]["value"] is None for each in scored) and has_wordnet())
    ):
        job.scores_file(scoring).unlink()
