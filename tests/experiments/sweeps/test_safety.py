"""A sweep replaces no file of its user's, and leaves no process behind."""

import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock

import retinacast
from retinacast.experiments.sweeps import pending
from retinacast.experiments.sweeps.jobs import Job, Scoring
from retinacast.files import write_csv, write_json
from tests.cohorts import rows_from
from tests.foreign_files import assert_spares_foreign_files, contents

EXPERIMENT = '[settings]\nmodel = "carry-forward"\n[grid]\ntest_share = [0.3, 0.4]'


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "clinic.toml").write_text(EXPERIMENT)
    return tmp_path / "clinic.toml"


@pytest.fixture
def trained(monkeypatch):
    """The jobs that were run. Each gets scores without any training."""
    jobs = []

    def run_all(work, *_):
        for job, scorings in work.items():
            jobs.append(job)
            write_json(job.run_folder / "run.json", {})
            job.log.write_text("Trained.")
            auc = {"value": 0.7, "low": 0.6, "high": 0.8}
            write_json(job.scores_file(scorings[0]), {"scores": {"auc": auc}, "scored": 9})
        return {}

    monkeypatch.setattr(pending, "run_all", run_all)
    return jobs


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_the_table_that_is_read_is_never_replaced(flags, clinic, small_cohort, tmp_path, program, trained):
    rows = rows_from(small_cohort)
    write_csv(table := tmp_path / "clinic" / "table.csv", list(rows[0]), rows)
    clinic.write_text(f'data = "clinic/table.csv"\n{EXPERIMENT}')
    before = table.read_bytes()
    status, printed = program("sweep", clinic, "--out", tmp_path, *flags)
    assert (status, "is read by this command" in printed) == (2, True)
    assert (table.read_bytes(), trained) == (before, [])


@pytest.mark.slow
def test_a_foreign_file_under_any_name_needs_overwrite(clinic, small_cohort, tmp_path, trained):
    def sweep(out, overwrite=False):
        retinacast.sweep(clinic, out, data=small_cohort, overwrite=overwrite)

    sweep(first := tmp_path / "first")
    runs = [name for name in contents(first) if name.startswith("runs/")]  # Those are `train`'s to check.
    assert len(contents(first)) - len(runs) == 11
    assert_spares_foreign_files(sweep, first, tmp_path / "out", runs)
    (first / "clinic" / "table.md").write_text("mine")
    sweep(first, overwrite=True)
    assert "Seeds: " in (first / "clinic" / "table.md").read_text(encoding="utf-8")


def test_a_figure_that_is_no_longer_drawn_goes_only_if_it_is_ours(clinic, small_cohort, tmp_path, trained):
    retinacast.sweep(clinic, tmp_path, data=small_cohort)
    figure = tmp_path / "clinic" / "figure.png"
    assert figure.is_file()
    clinic.write_text('[settings]\nmodel = "carry-forward"')
    retinacast.sweep(clinic, tmp_path, data=small_cohort)
    assert not figure.exists()
    figure.write_text("mine")
    retinacast.sweep(clinic, tmp_path, data=small_cohort)
    assert figure.read_text() == "mine"


@pytest.mark.parametrize("name", ["simulated-visits.csv", "simulated-captions.csv"])
def test_a_users_table_is_neither_replaced_by_the_simulated_one_nor_taken_for_it(name, clinic, program):
    write_csv(table := clinic.parent / "data" / name, ["patient_id"], [{"patient_id": "mine"}])
    status, printed = program("sweep", clinic, "--out", clinic.parent)
    assert (status, "--overwrite" in printed, "mine" in table.read_text()) == (2, True, True)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_dataframe_and_its_copy_for_the_workers_name_the_runs_as_its_file_does(
    library, clinic, small_cohort, tmp_path, trained, monkeypatch
):
    frame = pytest.importorskip(library).read_csv(small_cohort)
    monkeypatch.chdir(small_cohort.parent)
    assert retinacast.sweep(clinic, tmp_path / "out", data=frame, dry_run=True)["runs"]
    assert not (tmp_path / "out").exists()
    assert retinacast.sweep(clinic, tmp_path / "out", data=frame)["data"] == "a DataFrame"
    (copy,) = (tmp_path / "out" / "data").iterdir()
    assert copy.name in trained[0].arguments_file.read_text()
    for table in (small_cohort, copy):
        retinacast.sweep(
            clinic, tmp_path / "out", data=table, options=retinacast.TableOptions(image_folder=".")
        )
    assert len(trained) == 2


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_the_workers_of_a_killed_sweep_end(how, tmp_path):
    psutil = pytest.importorskip("psutil")
    job = Job(tmp_path, "held")
    job.folder.mkdir(parents=True)
    script = (
        "import signal; from pathlib import Path; from retinacast.experiments.sweeps.pools import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"job = Job(Path({str(tmp_path)!r}), 'held')\n"
        f"run_all({{job: [{Scoring('visits', 1)}]}}, {{}}, 1, None)"
    )
    # While this lock is held, the worker can only wait: it has no other reason to end.
    with FileLock(job.folder / ".lock"), subprocess.Popen([sys.executable, "-c", script]) as sweep:
        while not (workers := psutil.Process(sweep.pid).children()):
            assert sweep.poll() is None
            time.sleep(0.05)
        sweep.send_signal(how)
        wait_for_the_end_of(workers[0], psutil)
    assert job.log.read_text() == ""


@pytest.mark.slow
def test_on_dask_a_worker_ends_when_its_sweep_is_killed(tmp_path):
    distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")
    job = Job(tmp_path, "held")
    job.folder.mkdir(parents=True)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster,
        FileLock(job.folder / ".lock"),
    ):
        script = (
            "from pathlib import Path; from retinacast.experiments.sweeps.pools import *\n"
            f"job = Job(Path({str(tmp_path)!r}), 'held')\n"
            f"run_all({{job: [{Scoring('visits', 1)}]}}, {{}}, 1, {cluster.scheduler_address!r})"
        )
        with subprocess.Popen([sys.executable, "-c", script]) as sweep:
            while not (
                workers := [p for p in psutil.Process().children() if "sweeps.worker" in str(p.cmdline())]
            ):
                assert sweep.poll() is None
                time.sleep(0.05)
            with pytest.raises(psutil.TimeoutExpired):
                workers[0].wait(timeout=2)
            sweep.kill()
        wait_for_the_end_of(workers[0], psutil)
    assert job.log.read_text() == ""


def wait_for_the_end_of(process, psutil):
    try:
        for _ in range(1200):
            if process.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
    except psutil.NoSuchProcess:
        return
    process.kill()
    pytest.fail("The worker outlived its sweep.")
