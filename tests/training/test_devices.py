"""Two devices, and two machines, against one device: with active convergence, a stop and a resumption."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import retinacast
from tests.cohorts import QUICK, free_port
from tests.training import on_devices

# Dropout is off, since its masks depend on how a batch is shared. Batches of five give uneven shares.
SETTINGS = {
    **QUICK,
    **{"epochs": 4, "batch_size": 5, "clip_visits": 6, "dropout": 0, "l2": 1e-3, "clip_norm": 1.0},
    **{
        "schedule": "staged",
        "stage_epochs": 1,
        "stage_learning_rates": "3e-4,2e-4,1e-4",
        "stage_shares": "1,0.5,0.2",
    },
}


@pytest.fixture(scope="module")
def alone(small_cohort, tmp_path_factory):
    return retinacast.train(small_cohort, tmp_path_factory.mktemp("alone"), **SETTINGS)


def on_machines(commands):
    """What each of Python's commands prints and remarks, run together as the machines of a TF_CONFIG."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in commands]}
    processes = [
        subprocess.Popen(
            [sys.executable, *command],
            env={
                **os.environ,
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for n, command in enumerate(commands)
    ]
    try:
        return [process.communicate(timeout=1200) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(("machines", "cpus"), [(1, 2), (2, 1)], ids=["two devices", "two machines"])
def test_the_result_is_one_devices(machines, cpus, alone, small_cohort, tmp_path):
    command = ["-m", on_devices.__name__, small_cohort, tmp_path, str(cpus), json.dumps(SETTINGS)]
    for printed, remarks in on_machines([command] * machines):
        assert "Resuming after epoch 2" in remarks
        assert printed, remarks
        assert json.loads(printed)["replicas"] == 2
        np.testing.assert_allclose(json.loads(printed)["weights"], on_devices.normalised_weights(), atol=1e-4)
        assert "Device: 2 x CPU. Precision: float32." in remarks
        devices_that_kept, seeds = json.loads(printed)["dropout"]
        assert (set(devices_that_kept), seeds) == ({0, 1, 2}, [[0, 1]] * cpus)

    shared = retinacast.Run.open(tmp_path)
    assert [entry["examples"] for entry in shared.history] == [entry["examples"] for entry in alone.history]
    for ours, theirs in zip(shared.history, alone.history, strict=True):
        assert (ours["loss"], ours["val_loss"]) == pytest.approx(
            (theirs["loss"], theirs["val_loss"]), abs=1e-4
        )
    risks = ([row.risk for row in retinacast.forecast(run, small_cohort)] for run in (shared, alone))
    np.testing.assert_allclose(*risks, atol=1e-4)


@pytest.mark.slow
def test_machines_that_were_given_different_commands_both_stop(small_cohort, tmp_path):
    command = ["-m", "retinacast", "train", small_cohort, "--out", tmp_path, "--preset", "small", "--set"]
    (_, first), (_, second) = on_machines([[*command, "epochs=1"], [*command, "epochs=2"]])
    assert "Another machine of TF_CONFIG can't read" in first
    assert "This machine of TF_CONFIG can't read" in second
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    "text", ["two", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}']
)
def test_a_wrong_tf_config_is_named(text, small_cohort, tmp_path, program, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    status, printed = program("train", small_cohort, "--out", tmp_path / "run", "--preset", "small")
    assert (status, "TF_CONFIG must list workers" in printed) == (2, True)
