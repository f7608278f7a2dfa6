"""What the benchmarks share: a line of results, timers, and a fresh process for each measurement."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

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
