"""Work on many photographs at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib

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
    with ThreadPoolExecutor(min(joblib.cpu_count(), _MAX_THREADS)) as pool:
        return list(track(pool.map(work, items), description, len(items)))
