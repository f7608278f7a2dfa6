"""Listing a sweep's runs without training them."""

from collections.abc import Mapping, Sequence
from typing import Any

from retinacast.console import print_table, say
from retinacast.data.tables.table import counted
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.settings import Settings


def list_runs(title: str, rows: Sequence[PlannedRow], jobs: Mapping[Settings, Job]) -> dict[str, Any]:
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
