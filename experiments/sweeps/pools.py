"""Where a sweep's jobs run: in processes on this machine, or on the workers of a Dask scheduler."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from queue import SimpleQueue

from retinacast.console import progress_bar, remark
from retinacast.errors import InputError
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.experiments.sweeps.processes import Worker, run_alone
from retinacast.hardware import nvidia_gpus

Work = Mapping[Job, Sequence[Scoring]]
_MOST_PROCESSES = 4


def run_all(work: Work, titles: Mapping[Job, str], processes: int, scheduler: str | None) -> dict[Job, str]:
    """Run every job, showing progress and the time left, and return the cause of each failure."""
    failures, start = {}, time.monotonic()
    results = _on_dask(work, scheduler) if scheduler else _on_this_machine(work, processes)
    with progress_bar() as bar, closing(results):  # type: ignore[type-var]
        task = bar.add_task("Runs", total=len(work))
        for done, (job, failure) in enumerate(results, start=1):
            minutes_left = (time.monotonic() - start) / done * (len(work) - done) / 60
            left = f" About {max(minutes_left, 1):.0f} min left." if done < len(work) else ""
            remark(
                f"[{done}/{len(work)}] {titles[job]} {f'FAILED: {failure}' if failure else 'is done.'}{left}"
            )
            bar.advance(task)
            if failure:
                failures[job] = failure
    return failures


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usual_processes() -> int:
    """Small runs gain little from a second core each. But runs on one GPU would compete for its memory."""
    return 1 if nvidia_gpus() else min(cores(), _MOST_PROCESSES)


def _arguments(job: Job, work: Work) -> tuple[str, str, list]:
    return str(job.out), job.name, [list(scoring) for scoring in work[job]]


def _on_this_machine(work: Work, processes: int) -> Iterator[tuple[Job, str]]:
    processes = min(processes, len(work))
    threads = max(1, cores() // processes) if processes > 1 else None
    pool = ThreadPoolExecutor(processes)  # Each thread only waits for its process.
    ended, idle = threading.Event(), SimpleQueue[Worker]()
    for _ in range(processes):
        idle.put(Worker(threads))

    def run(job: Job) -> str:
        worker = idle.get()
        try:
            return worker.run(*_arguments(job, work), ended.is_set)
        finally:
            idle.put(worker)

    try:
        futures = {pool.submit(run, job): job for job in work}
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().close()


def _cancelled() -> bool:
    """Whether nobody waits for this Dask task any more. Dask itself lets a task that has begun run on."""
    import distributed

    worker = distributed.get_worker()
    return worker.state.tasks[worker.get_current_task()].state == "cancelled"


def _on_dask(work: Work, scheduler: str) -> Iterator[tuple[Job, str]]:
    """The scheduler hands a lost worker's job to another, which finds it finished or resumes it."""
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
        if not client.nthreads():
            remark("The scheduler has no workers yet. Waiting for some.")
        futures = {
            client.submit(run_alone, *_arguments(job, work), _cancelled, pure=False): job for job in work
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except Exception as error:  # Dask gave up on it, or lost its scheduler.
                yield futures[future], f"{type(error).__name__}: {str(error)[:300]}"
