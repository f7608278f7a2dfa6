"""What the benchmarks share: a line of results, timers, and a fresh process for each measurement."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar
from unittest import mock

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


def peak_gigabytes() -> float:
    """The most memory that this process has held. Linux counts it in KiB, and macOS in bytes."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def apart(measure: Callable[..., T], *arguments: Any) -> T:
    """The result of a function in a new process, which inherits no graph and has its own peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


@contextmanager
def batches_timed() -> Iterator[list[tuple[float, float]]]:
    """For each training step in the block, when it asked for its batch and when that came."""
    import retinacast.backend  # noqa: F401
    from retinacast.training.feed import Feed

    moments: list[tuple[float, float]] = []
    plain = Feed.next_of

    def timed(feed: Feed, batches: Iterator[Any]) -> Any:
        asked, batch = time.perf_counter(), plain(feed, batches)
        moments.append((asked, time.perf_counter()))
        return batch

    with mock.patch.object(Feed, "next_of", timed):
        yield moments
