"""The process of a `Worker`. For each job, it trains the run unless that is done, and scores it."""

import gc
import json
import mmap
import os
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue

from filelock import FileLock
from pydantic import TypeAdapter

from retinacast.commands.train import train_and_keep
from retinacast.console import exit_on_mistake, remark
from retinacast.data.tables.options import TableOptions
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.experiments.sweeps.processes import READY, RETIRING
from retinacast.files import write_json
from retinacast.settings import validate

# TensorFlow never frees all of a graph, so a worker grows with each run until it retires.
_MOST_RUNS, _MOST_GIGABYTES = 12, 2.0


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


def serve() -> None:
    """Do each job that standard input names, with its output in its log, and answer on standard output."""
    orders, answers = _orders(), os.dup(1)
    for done in count(1):
        out, name, scorings = json.loads(orders.get())
        job = Job(Path(out), name)
        with job.log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        work(job, [Scoring(*each) for each in scorings])
        sys.stdout.flush()
        sys.stderr.flush()
        if done >= _MOST_RUNS or _gigabytes_held() > _MOST_GIGABYTES:
            os.write(answers, RETIRING)
            os._exit(0)  # TensorFlow takes seconds to tidy up.
        if keras := sys.modules.get("keras"):
            keras.utils.clear_session()  # Otherwise a layer's name would depend on the runs before.
        os.write(answers, READY)


def _orders() -> SimpleQueue[bytes]:
    """The lines of standard input. At its end so does this process: a run is safe to kill, and resumes."""
    # On Windows, a read that waits on standard input itself blocks the loading of libraries.
    pipe, orders = os.dup(0), SimpleQueue[bytes]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def read() -> None:
        # Unbuffered, since Python can't shut down while a thread holds a buffer's lock.
        for line in os.fdopen(pipe, "rb", buffering=0):
            orders.put(line)
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    return orders


def _gigabytes_held() -> float:
    """This process's memory, or 0 where there is no /proc. `getrusage` would count its parent's too."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e9
    return 0.0


if __name__ == "__main__":
    gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects, which are all kept.
    with exit_on_mistake():
        serve()
