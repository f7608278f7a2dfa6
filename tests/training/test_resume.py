"""Real training processes, killed."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import retinacast
from retinacast.runs.migrate import migrate_plan
from tests.cohorts import QUICK, RETINACAST, eagerly, flags

STAGED = {
    **QUICK,
    "schedule": "staged",
    "stage_epochs": 10,
    "stage_learning_rates": "3e-3,1e-3,3e-4",
    "stage_shares": "1,0.6,0.4",
    "clip_visits": 6,
    "epochs": 30,
}


def epochs_done(folder):
    try:
        with np.load(folder / "unfinished" / "checkpoint.npz") as saved:
            return len(json.loads(saved["state"].tobytes())["history"])
    except FileNotFoundError:
        return 0


@pytest.mark.slow
def test_a_training_killed_at_several_moments_ends_in_the_unbroken_run(small_cohort, tmp_path, capsys):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    command = [*RETINACAST, "train", small_cohort, "--out", broken, *flags(STAGED)]
    moments = {
        "before the first epoch": lambda: (broken / "unfinished" / "plan.json").exists(),
        "after clips were dropped": lambda: epochs_done(broken) >= 13,
        "after the last epoch": lambda: epochs_done(broken) == 30,
    }
    for name, reached in moments.items():
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not reached():
                assert process.poll() is None, f"training ended before it could be killed {name}"
                time.sleep(0.02)
            process.kill()
    runs = [retinacast.train(small_cohort, folder, **STAGED) for folder in (broken, unbroken)]
    assert "Resuming after epoch 30" in capsys.readouterr().err
    assert runs[0].history == runs[1].history
    assert runs[0].history[-1]["examples"] < runs[0].history[0]["examples"]
    assert retinacast.forecast(runs[0], small_cohort) == retinacast.forecast(runs[1], small_cohort)
    assert not (broken / "unfinished").exists()


@eagerly
def test_a_training_that_the_first_release_left_unfinished_is_resumed(tmp_path, capsys):
    fixtures = Path(__file__).parents[1] / "fixtures"
    folder = shutil.copytree(fixtures / "unfinished-format-1", tmp_path / "run")
    settings = migrate_plan(json.loads((folder / "unfinished" / "plan.json").read_text()))["settings"]
    with np.load(folder / "unfinished" / "checkpoint.npz") as saved:
        state = json.loads(saved["state"].tobytes())
    run = retinacast.train(
        fixtures / "format-1" / "forecasters" / "simulated" / "visits.csv", folder, **settings
    )
    assert "Resuming after epoch 2" in capsys.readouterr().err
    assert [entry["loss"] for entry in run.history[:2]] == [entry["loss"] for entry in state["history"]]
    assert run.history[2]["examples"] == len(state["kept"])
    # The last epoch's learning rate is 1e-7, so weights in their right places score as they did.
    assert run.history[2]["val_loss"] == pytest.approx(state["history"][1]["val_loss"], abs=1e-4)
