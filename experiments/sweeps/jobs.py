"""One training with the ways that it is scored, and running it in a process of its own.

That process is what makes a sweep robust: a run that crashes or runs out of memory takes no other with it.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from retinacast.outputs import is_ours, json_with

holds_scores = json_with("scores")
_THREAD_LIMITS = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Scoring(NamedTuple):
    """`count` is the visits ahead of a forecast, or the beams of a caption."""

    protocol: str
    count: int  # type: ignore[assignment]
    figure: str = ""

    @property
    def of_captions(self) -> bool:
        return self.protocol in ("captions", "controls")


@dataclass(frozen=True)
class Job:
    """`name` has a digest of the settings and the data, so equal trainings have one name in every sweep."""

    out: Path
    name: str

    @property
    def run_folder(self) -> Path:
        return self.out / "runs" / self.name

    @property
    def folder(self) -> Path:
        return self.out / "jobs" / self.name

    @property
    def arguments_file(self) -> Path:
        """The working folder, the table, its options and the settings, as JSON."""
        return self.folder / "arguments.json"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def trained(self) -> bool:
        return (self.run_folder / "run.json").is_file()

    def forget_scores(self) -> None:
        """Those of a run that was deleted would pass for the scores of the one trained in its place."""
        for path in self.folder.glob("*-*.json"):
            if is_ours(path, holds_scores):
                path.unlink()

    def scores_file(self, scoring: Scoring) -> Path:
        return self.folder / f"{'-'.join(filter(None, map(str, scoring)))}.json"

    def scores(self, scoring: Scoring) -> dict[str, Any] | None:
        """None until the run has been trained and scored, or if it has since been removed."""
        try:
            saved = json.loads(self.scores_file(scoring).read_bytes())
            return saved if "scores" in saved and self.trained else None
        except (OSError, ValueError, TypeError):
            return None


def run_job(
    out: str, name: str, scorings: list[Any], threads: int | None, abandoned: Callable[[], bool]
) -> str:
    """Train and score, and return "" or else why that failed. Its arguments are plain, to suit Dask.

    The worker ends when its standard input is closed: by this function once `abandoned` is true, or by
    the system when this process dies, even of SIGKILL.
    """
    job, limits = Job(Path(out), name), dict.fromkeys(_THREAD_LIMITS if threads else (), str(threads))
    # A sweep's runs are each on one machine, whatever cluster this process belongs to.
    environment = {**limits, **{key: value for key, value in os.environ.items() if key != "TF_CONFIG"}}
    command = [sys.executable, "-m", "retinacast.experiments.sweeps.worker", out, name, json.dumps(scorings)]
    try:
        with job.log.open("ab") as log:
            start = log.tell()
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            ) as worker:
                while worker.poll() is None and not abandoned():
                    with suppress(subprocess.TimeoutExpired):
                        worker.wait(timeout=1)
        status = worker.returncode
        lines = job.log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
    except OSError as error:
        return f"{error.filename}: {error.strerror}. Every worker must see the sweep's folder at this path."
    if status < 0:
        return f"It was killed by signal {-status}, perhaps because it ran out of memory."
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return (errors or lines or [f"It ended with status {status}."])[-1][:400] if status else ""
