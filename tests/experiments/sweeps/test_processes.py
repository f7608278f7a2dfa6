"""Workers that are kept between jobs."""

import json
import sys
from contextlib import closing

import pytest

import retinacast
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.processes import Worker
from tests.cohorts import QUICK, flags

# The real worker, but for its work: a job's name says what happens.
STAND_IN = f"""#!{sys.executable}
import os, signal
from retinacast.console import exit_on_mistake
from retinacast.errors import InputError
from retinacast.experiments.sweeps import worker

earlier = []

def work(job, scorings):
    print(os.getpid(), flush=True)
    if job.name == "crashes" or (job.name == "needs-room" and earlier):
        os.kill(os.getpid(), signal.SIGKILL)
    if job.name == "mistaken":
        raise InputError("Fix this.")
    if job.name == "large":
        worker._MOST_GIGABYTES = 0.01 if os.path.exists("/proc") else -1
    earlier.append(job)

worker.work, worker._MOST_RUNS = work, 3
with exit_on_mistake():
    worker.serve()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run jobs by name on one worker. Each gives its failure, and the processes that tried, numbered."""
    (python := tmp_path / "python").write_text(STAND_IN)
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    numbers = {}

    def one(name):
        (job := Job(tmp_path, name)).folder.mkdir(parents=True)
        failure = worker.run(str(tmp_path), name, [], lambda: False)
        pids = filter(str.isdigit, job.log.read_text().splitlines())
        return failure, [numbers.setdefault(pid, len(numbers)) for pid in pids]

    with closing(worker := Worker(None)):
        yield one


@pytest.mark.slow
def test_a_process_is_kept_until_it_fails_grows_or_has_done_enough(run):
    assert [run(name) for name in ("a", "b", "c", "d")] == [("", [0]), ("", [0]), ("", [0]), ("", [1])]
    assert run("mistaken") == ("Fix this.", [1])
    assert run("e") == ("", [2])
    assert run("needs-room") == ("", [2, 3])
    failure, tried = run("crashes")
    assert ("killed by signal 9" in failure, tried) == (True, [3, 4])
    assert [run(name) for name in ("large", "f")] == [("", [5]), ("", [6])]


@pytest.mark.slow
def test_a_run_that_follows_another_is_that_of_a_new_process(small_cohort, tmp_path, program):
    (mine := tmp_path / "mine.toml").write_text("seeds = [0]\n[settings]\nepochs = 2")
    for out, seeds in (("second", "0,1"), ("first", "1")):
        arguments = "--data", small_cohort, "--out", tmp_path / out, "--seeds", seeds, "--processes", 1
        assert program("sweep", mine, *arguments, *flags(QUICK))[0] == 0
    (folder,) = tmp_path.glob("first/runs/*")
    first, second = (
        retinacast.Run.open(tmp_path / out / "runs" / folder.name) for out in ("first", "second")
    )
    assert (first.history, first.facts) == (second.history, second.facts)
    scores = [json.loads(path.read_bytes()) for path in tmp_path.glob(f"*/jobs/{folder.name}/visits-1.json")]
    assert scores[0] == scores[1]
