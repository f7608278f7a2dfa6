"""The process that `run_job` starts: it trains one run unless that is done, and scores it."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from retinacast.allocator import collect_garbage_seldom
from retinacast.commands.train import train_and_keep
from retinacast.console import exit_on_mistake, remark
from retinacast.data.tables.options import TableOptions
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.files import write_json
from retinacast.settings import validate


def work(job: Job, scorings: list[Scoring]) -> None:
    # Two sweeps may share a run, and a worker that Dask has given up on may still be alive.
    with FileLock(job.folder / ".lock"):
        if not (scorings := [scoring for scoring in scorings if job.scores(scoring) is None]):
            return
        if not job.trained:
            job.forget_scores()
        arguments, start = json.loads(job.arguments_file.read_bytes()), time.monotonic()
        with suppress(OSError):  # Settings may name files relative to where the sweep was started.
            os.chdir(arguments["folder"])
        options = TypeAdapter(TableOptions).validate_python(arguments["options"])
        run, records, trained = train_and_keep(
            validate(arguments["settings"]), Path(arguments["table"]), job.run_folder, options
        )

        from retinacast.experiments.sweeps.scoring import score_all

        for scoring, scores in zip(scorings, score_all(run, records, trained, scorings), strict=True):
            write_json(job.scores_file(scoring), scores)
        remark(f"Finished in {time.monotonic() - start:.0f} s.")


def end_with_standard_input() -> None:
    """End at once when the sweep does. A run is safe to kill at any moment, and resumes."""
    # On Windows, a read that waits on standard input itself blocks the loading of libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    end_with_standard_input()
    collect_garbage_seldom()
    with exit_on_mistake():
        work(Job(Path(sys.argv[1]), sys.argv[2]), [Scoring(*each) for each in json.loads(sys.argv[3])])
