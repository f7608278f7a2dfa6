"""The paper's model at its full size, with each stage cut to one epoch."""

import numpy as np
import pytest

import retinacast
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import forecast_eyes, write_forecasts
from retinacast.models.registry import build_from
from tests.cohorts import read_rows, rows_from, run_program, write_rows


@pytest.mark.slow
def test_it_trains_through_six_stages_and_reloads_in_a_new_process(small_cohort, tmp_path, monkeypatch):
    visits = [row for row in rows_from(small_cohort) if row["image"].endswith(("_01.jpg", "_02.jpg"))][:10]
    for number, row in enumerate(visits):
        eye = number // 2
        row |= {
            "patient_id": eye,
            "label": eye % 2 * (number % 2),
            "split": "validation" if eye == 4 else "train",
        }
    table = write_rows(tmp_path / "visits.csv", visits)
    built = []
    monkeypatch.setattr(
        "retinacast.training.fit.build_from",
        lambda s, **arguments: built.append(build_from(s, **arguments)) or built[0],
    )
    monkeypatch.setattr("retinacast.training.fit.Checkpoint.on_epoch_end", lambda *_: None)  # They are large.
    run = retinacast.train(table, tmp_path / "run", preset="paper", stage_epochs=1, epochs=6)

    settings = run.settings
    assert (settings.image_size, settings.d_model, settings.batch_size) == (224, 512, 4)
    assert (settings.encoder_layers, settings.decoder_layers) == (6, 6)
    assert [entry["stage"] for entry in run.history] == [1, 2, 3, 4, 5, 6]
    assert np.isfinite([entry["loss"] for entry in run.history]).all()

    never_saved = forecast_eyes(run, Forecaster(built[0], settings, run.facts), run.training_records())
    write_forecasts(tmp_path / "here.csv", never_saved)
    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / "empty cache"))
    run_program("forecast", run.folder, table, "--out", tmp_path / "there.csv", check=True)
    assert read_rows(tmp_path / "there.csv") == read_rows(tmp_path / "here.csv")
    assert len({row.risk for row in never_saved}) == 5
