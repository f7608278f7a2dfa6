"""A failed task stops no other, and no process outlives its sweep. Dask runs on 127.0.0.1 only."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from retinacast.errors import InputError
from retinacast.experiments.sweeps import pool

ROOT = Path(__file__).parents[3]
LONG_ADVICE = "Fix this. " * 60
LOCAL = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "threads_per_worker": 1}


def work(path):
    """The name says what happens. The lock is free once the process has finished or died."""
    with FileLock(f"{path}.lock"):
        with path.open("a") as file:
            print(os.getpid(), file=file)
        if path.name == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        if path.name == "mistaken":
            raise InputError(LONG_ADVICE)
        if path.name == "faulty":
            raise KeyError("oops")
        if path.name == "slow-at-first" and len(pids(path)) == 1:
            time.sleep(600)


def pids(path):
    return path.read_text().split() if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_ends_with_its_script(call, how, task):
    """The script has no `if __name__ == "__main__"`, as a user's need not."""
    (script := task.with_name("script.py")).write_text(
        f"import signal, sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.experiments.sweeps.test_pool import Path, pool, work\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"tasks = [Path({str(task)!r})]\n"
        f"list({call})"
    )
    with subprocess.Popen([sys.executable, script], stderr=subprocess.DEVNULL) as sweep:
        wait_until(lambda: pids(task) or sweep.poll() is not None)
        assert sweep.poll() is None
        sweep.send_signal(how)
    with FileLock(f"{task}.lock", timeout=120):
        assert len(pids(task)) == 1


def test_a_failure_stops_no_other_task_and_a_process_is_kept_until_it_dies(tmp_path):
    tasks = [tmp_path / name for name in ("a", "mistaken", "faulty", "crashes", "b")]
    failures = {task.name: cause for task, cause in pool.on_this_machine(work, tasks, 1)}
    assert "ran out of memory" in failures.pop("crashes")
    assert failures == {"a": "", "mistaken": LONG_ADVICE, "faulty": "KeyError: 'oops'", "b": ""}
    assert pids(tasks[0]) == pids(tasks[3]) != pids(tasks[4])


def test_a_process_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    """In a clone without symbolic links, the folder retinacast/ lacks most of the package."""
    (tmp_path / "retinacast").mkdir()
    (tmp_path / "retinacast" / "__init__.py").touch()
    (tmp_path / "retinacast" / "experiments").write_text("../experiments")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    assert list(pool.on_this_machine(work, [tmp_path / "a"], 1)) == [(tmp_path / "a", "")]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_processes_of_a_killed_sweep_end(how, tmp_path):
    assert_ends_with_its_script("pool.on_this_machine(work, tasks, 1)", how, tmp_path / "slow-at-first")


@pytest.mark.slow
def test_on_dask_a_task_ends_when_its_sweep_is_killed(tmp_path):
    with pytest.importorskip("distributed").LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster:
        call = f"pool.on_dask(work, tasks, {cluster.scheduler_address!r})"
        assert_ends_with_its_script(call, signal.SIGKILL, tmp_path / "slow-at-first")


@pytest.mark.slow
def test_on_dask_it_says_that_no_worker_is_left_and_goes_on_with_the_next(tmp_path, monkeypatch):
    remarks, tasks = [], [tmp_path / "slow-at-first", tmp_path / "crashes"]
    monkeypatch.setattr(pool, "remark", remarks.append)
    with (
        ThreadPoolExecutor(1) as sweep,
        pytest.importorskip("distributed").LocalCluster(n_workers=1, **LOCAL) as cluster,
    ):
        failures = sweep.submit(dict, pool.on_dask(work, tasks, cluster.scheduler_address))
        wait_until(lambda: pids(tasks[0]) or failures.done())
        cluster.scale(0)  # As when a job's time on Slurm is up.
        wait_until(lambda: remarks or failures.done())
        assert "No worker is left" in remarks[0]
        cluster.scale(1)
        slow, crashed = map(failures.result(200).get, tasks)
    assert (slow, "ran out of memory" in crashed) == ("", True)
    assert [len(pids(task)) for task in tasks] == [2, 1]
