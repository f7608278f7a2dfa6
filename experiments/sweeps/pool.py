"""Running tasks in other processes, here or on a Dask scheduler's workers, so that a crash stops no other.

A new process imports this module before it limits its threads, so nothing here may import NumPy.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import loky
import pebble
from loky.backend import get_context

from retinacast.console import remark
from retinacast.errors import InputError

Task = TypeVar("Task")

# TensorFlow never frees all of a graph, so a process grows with each run.
_TASKS_PER_PROCESS = 8
_POLL_SECONDS = 1
_THREAD_LIMITS = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


def on_this_machine(
    work: Callable[[Task], None], tasks: Sequence[Task], processes: int
) -> Generator[tuple[Task, str], None, None]:
    """Each task as it ends, with the cause of its failure or else ""."""
    processes = min(processes, len(tasks))
    with _pool(processes, max(1, loky.cpu_count() // processes) if processes > 1 else None) as pool:
        futures: dict[Future, Task] = {pool.schedule(work, [task]): task for task in tasks}
        for future in as_completed(futures):
            yield futures[future], _failure_of(future)


def on_dask(
    work: Callable[[Task], None], tasks: Sequence[Task], scheduler: str
) -> Generator[tuple[Task, str], None, None]:
    """The same on Dask, which gives a lost worker's task to another worker."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. In the project's folder, run: pip install '.[dask]'"
        ) from None
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        futures = {client.submit(_on_dask_worker, work, task, pure=False): task for task in tasks}
        if not (workers := len(client.nthreads())):
            remark("The scheduler has no workers yet. Waiting for some.")
        while futures:
            for future in [future for future in futures if future.done()]:
                try:
                    failure = future.result()
                except Exception as error:  # Dask gave up on the task, or lost its scheduler.
                    failure = f"{type(error).__name__}: {str(error)[:300]}"
                yield futures.pop(future), failure
            with suppress(OSError):  # Without a scheduler, the futures fail by themselves.
                before, workers = workers, len(client.nthreads())
                if futures and before and not workers:
                    remark(
                        "No worker is left. Waiting for a new worker. "
                        "If none will come, press Ctrl-C: the same command resumes the sweep."
                    )
            time.sleep(_POLL_SECONDS)


def _on_dask_worker(work: Callable[[Task], None], task: Task) -> str:
    """The task has a process of its own, which ends once nobody waits for the result."""
    import distributed

    multiprocessing.current_process().daemon = (
        False  # Dask's workers are daemons, which may start no process.
    )
    worker = distributed.get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    with _pool(1, None) as pool:
        future = pool.schedule(work, [task])
        while not wait([future], _POLL_SECONDS).done:
            if state.state == "cancelled":
                return "It was cancelled."
        return _failure_of(future)


@contextmanager
def _pool(processes: int, threads: int | None) -> Iterator[pebble.ProcessPool]:
    """pebble replaces a process that dies. loky starts a process without running the user's script again."""
    context = get_context("loky")
    reader, writer = context.Pipe(duplex=False)
    pool = pebble.ProcessPool(processes, _TASKS_PER_PROCESS, _start_process, (threads, reader), context)
    with reader, writer:
        try:
            yield pool
        finally:
            pool.stop()
            pool.join()


def _start_process(threads: int | None, from_parent: Connection) -> None:
    os.environ.pop("TF_CONFIG", None)  # Each run is on one machine, whatever cluster the sweep belongs to.
    for name in _THREAD_LIMITS if threads else ():
        os.environ.setdefault(name, str(threads))

    def end_with_parent() -> None:
        """The system closes the pipe even if the parent is killed. A run is safe to kill, and resumes."""
        with suppress(EOFError, OSError):
            from_parent.recv_bytes()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _failure_of(future: "Future[Any]") -> str:
    error = future.exception()
    if isinstance(error, pebble.ProcessExpired):
        return f"Its process died with status {error.exitcode}, perhaps because it ran out of memory."
    if error is None:
        return ""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"[:400]
