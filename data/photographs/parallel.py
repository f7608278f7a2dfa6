"""Work on many photographs at once."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from retinacast.console import track

T = TypeVar("T")
R = TypeVar("R")

# Each thread may hold a photograph at full size.
_MAX_THREADS = 16


def map_in_parallel(work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    """`work` on each item, in order, under a progress bar. The first error stops the rest.

    Threads suffice, since hashing, decoding and OpenCV all release the interpreter's lock.
    """
    if len(items) <= 1:
        return [work(item) for item in items]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)

    def results(pool: ThreadPoolExecutor) -> Iterator[R]:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        return list(track(results(pool), description, len(items)))
