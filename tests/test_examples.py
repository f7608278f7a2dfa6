"""The scripts in examples/, run as they are on simulated eyes."""

import runpy
import sys
from pathlib import Path

import pytest

import retinacast
from tests.cohorts import read_rows

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, table):
        monkeypatch.setattr(sys, "argv", [name, str(table), str(tmp_path / "run")])
        return runpy.run_path(str(ROOT / "examples" / name)), retinacast.Run.open(tmp_path / "run")

    return run


def test_glim_net(example, small_cohort, tmp_path):
    script, run = example("glim_net.py", small_cohort)
    whole = len(script["data"].train.examples)
    assert [entry["examples"] for entry in run.history[4:6]] == [whole, round(whole / 2)]
    assert [entry["learning_rate"] for entry in run.history[4:6]] == pytest.approx([3e-3, 1e-3])
    assert run.facts.calibration and (tmp_path / "run-report" / "report.html").exists()


def test_captioner(example, small_cohort, capsys):
    _, run = example("captioner.py", small_cohort.with_name("captions.csv"))
    assert run.history[-1]["loss"] < run.history[0]["loss"] / 10
    assert "cup" in capsys.readouterr().out.splitlines()[-1].partition(":")[2].lower()


def test_own_encoder_and_loss(example, small_cohort):
    _, run = example("own_encoder_and_loss.py", small_cohort)
    assert "BinaryFocalCrossentropy" in run.manifest.recipe["loss"]
    assert len(read_rows(run.folder / "training-log.csv")) == len(run.history)
    assert all(0 < row.risk < 1 for row in retinacast.forecast(run, small_cohort))
