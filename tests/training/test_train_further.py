"""`train` with a researcher's callbacks, loss, encoder and DataFrame, and going on from a run."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import retinacast
from retinacast import InputError
from retinacast.models.visits import image_encoder_of
from tests.cohorts import QUICK, eagerly, read_rows, rows_from, write_rows

pytestmark = pytest.mark.slow


def own_encoder():
    convolutions = [keras.layers.Conv2D(4, 3, activation="tanh") for _ in range(2)]
    return keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 255), *convolutions])


@eagerly
def test_callbacks_see_the_whole_model_and_its_validation_scores_and_can_steer_it(small_cohort, tmp_path):
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", monitor="val_auc", save_best_only=True),
        keras.callbacks.ReduceLROnPlateau(factor=0.1, patience=1, min_delta=100),
        keras.callbacks.EarlyStopping(patience=2, min_delta=100),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(mine=epoch * 2)),
    ]
    table, encoder = pd.DataFrame(rows_from(small_cohort)), own_encoder()
    settings = {**QUICK, "image_encoder": encoder, "epochs": 6, "csv_log": True, "tensorboard": True}
    run = retinacast.train(table, tmp_path / "run", **settings, callbacks=callbacks)

    cosine = 3e-3 * (1 + np.cos(np.pi * np.arange(3) / 6)) / 2
    assert [entry["learning_rate"] for entry in run.history] == pytest.approx(cosine * [1, 1, 0.1], rel=1e-5)
    assert [entry["mine"] for entry in run.history] == [0, 2, 4]
    logged = [float(row["val_loss"]) for row in read_rows(run.folder / "training-log.csv")]
    assert logged == pytest.approx([entry["val_loss"] for entry in run.history])
    assert list((run.folder / "tensorboard" / "validation").glob("events.*"))
    assert "images" in keras.saving.load_model(tmp_path / "best.keras").input
    np.testing.assert_equal(image_encoder_of(run.model).get_weights(), encoder.get_weights())

    with pytest.raises(InputError, match="trained on a DataFrame"):
        retinacast.evaluate(run, out=tmp_path / "report")
    with pytest.raises(InputError, match="image_encoder was 'the Keras model"):
        retinacast.train(table, run.folder, **{**settings, "image_encoder": own_encoder()})


def test_fine_tuning_moves_only_the_last_blocks_and_at_the_lower_rate_under_ones_own_loss(
    small_cohort, tmp_path
):
    encoder = own_encoder()
    one_step = {"epochs": 1, "batch_size": 64, "learning_rate": 0.01, "fine_tune_rate_factor": 0.05}
    settings = {**QUICK, **one_step, "image_encoder": encoder, "fine_tune_blocks": 1}
    run = retinacast.train(small_cohort, tmp_path, **settings, loss=lambda y, p: 100 + (y - p) ** 2)
    moved = [
        np.abs(a - b).max()
        for a, b in zip(image_encoder_of(run.model).get_weights(), encoder.get_weights(), strict=True)
    ]
    assert moved == pytest.approx([0, 0, 5e-4, 5e-4], rel=0.02)  # Adam's first step is the rate itself.
    assert 100 < run.history[0]["val_loss"] < 101
    with pytest.raises(InputError, match="loss was '<lambda>' and is now ''"):
        retinacast.train(small_cohort, tmp_path, **settings)


@eagerly
def test_a_warm_start_begins_at_the_runs_weights_and_keeps_its_patients_splits(
    small_run, small_cohort, tmp_path
):
    before = small_run.model.get_weights()
    run = retinacast.train(small_cohort, tmp_path, start_from=small_run, epochs=1, learning_rate=1e-7, seed=5)
    assert (run.settings.model, run.settings.covariates, run.patients) == (
        "c-glim",
        ("iop",),
        small_run.patients,
    )
    gaps = [np.abs(a - b).max() for a, b in zip(run.model.get_weights(), before, strict=True)]
    assert 0 < max(gaps) < 1e-5
    np.testing.assert_equal(small_run.model.get_weights(), before)
    with pytest.raises(InputError, match="d_model is 16 in the run to start from, and can't become 32"):
        retinacast.train(small_cohort, tmp_path / "wider", start_from=small_run, d_model=32)


def test_a_warm_start_never_tests_on_patients_of_the_earlier_training(small_run, small_cohort, tmp_path):
    rows = rows_from(small_cohort)
    met = {f"new {patient}" for patient, split in small_run.patients.items() if split != "test"}
    renamed = [{**row, "patient_id": f"new {row['patient_id']}"} for row in rows]
    table = write_rows(tmp_path / "renamed.csv", renamed)

    def held_out(**arguments):
        return {eye.patient_id for eye in retinacast.datasets(table, seed=5, **arguments).part("test")}

    assert held_out(**QUICK) & met
    assert not held_out(start_from=small_run) & met

    first, second, *_ = sorted(met)
    splits = {first: "test", second: "validation"}
    write_rows(table, [{**row, "split": splits.get(row["patient_id"], "train")} for row in renamed])
    with pytest.raises(InputError, match=f"holds out 1 patient whom .* was trained on: .?{first}"):
        held_out(start_from=small_run)

    unknown = shutil.copytree(
        small_run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("split.csv", "*-digests.txt")
    )
    with pytest.raises(InputError, match="--set test_share=0"):
        retinacast.datasets(small_cohort, start_from=unknown)
    assert not retinacast.datasets(small_cohort, start_from=unknown, test_share=0).part("test")


@eagerly
def test_more_epochs_extend_the_history_and_never_lose_the_best_model(
    small_run, small_cohort, tmp_path, program
):
    folder = shutil.copytree(small_run.folder, tmp_path / "run")
    assert program("train", small_cohort, "--out", folder, "--more-epochs", 2)[0] == 0
    run = retinacast.Run.open(folder)
    assert [entry["epoch"] for entry in run.history] == [1, 2, 3, 4]
    assert [entry["loss"] for entry in run.history[:2]] == [entry["loss"] for entry in small_run.history]
    assert run.history[2]["learning_rate"] == pytest.approx(3e-3 / 2)
    (best,) = (entry for entry in run.history if entry["best"])
    assert best["val_loss"] == min(entry["val_loss"] for entry in run.history)
    status, printed = program("train", small_cohort, "--out", folder, "--more-epochs", 1, "--set", "seed=3")
    assert (status, "seed was 0 and is now 3" in printed) == (2, True)


@pytest.mark.parametrize("names", [["model.keras"], ["model.keras", "history.json", "model-card.md"]])
def test_a_users_own_files_under_a_runs_names_are_kept(names, small_cohort, tmp_path):
    for name in names:
        (tmp_path / name).write_text("Mine")
    with pytest.raises(InputError, match=r"model\.keras is there already.*--overwrite"):
        retinacast.train(small_cohort, tmp_path, **QUICK)
    assert [(tmp_path / name).read_text() for name in names] == ["Mine"] * len(names)
