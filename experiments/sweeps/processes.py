"""The processes that run a sweep's jobs, one job at a time.

They are what makes a sweep robust: a run that crashes or runs out of memory takes no other with it.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from retinacast.experiments.sweeps.jobs import Job

# What a worker answers to a job that it has finished. After a failure it ends without an answer.
READY, RETIRING = b"ready\n", b"retiring\n"
_THREAD_LIMITS = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Worker:
    """A process that is kept from job to job, to spare its start, and replaced once it fails or retires.

    It ends when its standard input is closed: by `close`, or by the system when this process dies, even of
    SIGKILL.
    """

    def __init__(self, threads: int | None) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS if threads else (), str(threads))
        # A sweep's runs are each on one machine, whatever cluster this process belongs to.
        self._environment = limits | {key: value for key, value in os.environ.items() if key != "TF_CONFIG"}
        self._process: Any = None

    def run(self, out: str, name: str, scorings: list[Any], abandoned: Callable[[], bool]) -> str:
        """Train and score, and return "" or else why that failed. It stops once `abandoned` is true."""
        job, used = Job(Path(out), name), self._process is not None
        try:
            with job.log.open("ab") as log:
                start = log.tell()
                self._process = self._process or subprocess.Popen(
                    [sys.executable, "-m", "retinacast.experiments.sweeps.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self._environment,
                )
            answer = self._answer(json.dumps([out, name, scorings]), abandoned)
            status = 0 if answer == READY else self.close()
            lines = job.log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
        except OSError as error:
            return (
                f"{error.filename}: {error.strerror}. Every worker must see the sweep's folder at this path."
            )
        if answer:
            return ""
        errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
        if used and not errors and not abandoned():  # Earlier runs may be to blame, so a new process tries.
            return self.run(out, name, scorings, abandoned)
        if status < 0:
            return f"It was killed by signal {-status}, perhaps because it ran out of memory."
        return (errors or lines or [f"It ended with status {status}."])[-1][:400]

    def close(self) -> int:
        """End the process, if there is one, and return its status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(OSError), process:  # This closes its pipes.
            pass
        return process.returncode

    def _answer(self, order: str, abandoned: Callable[[], bool]) -> bytes:
        process = self._process
        with suppress(OSError):  # It has died, which the lack of an answer shows.
            process.stdin.write(f"{order}\n".encode())
            process.stdin.flush()
        with ThreadPoolExecutor(1) as reader:
            answer = reader.submit(process.stdout.readline)
            while not wait([answer], timeout=1).done:
                if abandoned():
                    process.kill()
        return answer.result()


def run_alone(out: str, name: str, scorings: list[Any], abandoned: Callable[[], bool]) -> str:
    """One job in a process of its own. Its arguments are plain, to suit Dask."""
    with closing(Worker(None)) as worker:
        return worker.run(out, name, scorings, abandoned)
