"""What the benchmarks share: a line of results, timers, and a fresh process for each measurement."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeVar

from retinacast.errors import InputError

T = TypeVar("T")


class Figure(NamedTuple):
    what: str
    measured: str
    goal: str = ""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(repeats: int, work: Callable[[], object]) -> float:
    return min(seconds(work) for _ in range(repeats))


def apart(measure: Callable[..., T], *arguments: Any) -> T:
    """The result of a function in a new process, which inherits no graph and has its own peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def in_checkout(checkout: Path | None, script: str, scratch: Path, *arguments: object) -> dict[str, Any]:
    """The result of one of the `timed_` scripts, run on another checkout's code or else on ours."""
    result, file = Path(mkdtemp(dir=scratch), "result.json"), Path(__file__).with_name(f"{script}.py")
    checkout = checkout and checkout.resolve()
    environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    command = [sys.executable, "-P", *map(str, (file, result, *arguments))]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise InputError(f"{file.name} failed in {checkout or 'this checkout'}: {finished.stderr[-1000:]}")
    timings = json.loads(result.read_bytes())
    if checkout and not Path(timings["models_file"]).is_relative_to(checkout):
        raise InputError(f"Python took the models from {timings['models_file']}, and not from {checkout}.")
    return timings
