"""Table IV on any cohort."""

import json

import numpy as np
import pytest

from retinacast.errors import InputError
from retinacast.experiments.studies.time_mechanisms import ablation
from retinacast.experiments.studies.time_mechanisms.__main__ import main
from retinacast.experiments.studies.time_mechanisms.figure import time_matrix
from retinacast.layers import TimeSensitiveAttention
from tests.cohorts import eye_of


def test_dropped_visits_leave_the_others_with_their_dates():
    eyes = [eye_of([0] * 10, patient=str(n)) for n in range(100)]
    kept = ablation.thinned(eyes, 0.5)
    assert 450 < sum(len(eye.visits) for eye in kept) < 550
    assert all(visit in eyes[0].visits for visit in kept[0].visits)
    assert ablation.thinned(eyes, 0) == eyes


def test_the_plotted_time_matrix_is_the_layers():
    layer, gaps = (
        TimeSensitiveAttention(2, 1, initial_a=1.5, initial_b=-1, delta_months=24),
        np.array([0, 6, 60], "float32"),
    )
    layer.build((None, None, 2))
    np.testing.assert_allclose(
        time_matrix(1.5, -1, 24, gaps),
        layer.apply_time(1.0, layer.gaps(gaps[None], gaps[None]))[0, 0, 0],
        rtol=1e-5,
    )


def test_an_embedding_that_reads_dates_is_refused(small_cohort, tmp_path):
    with pytest.raises(InputError, match="reads dates itself"):
        main(tmp_path, small_cohort, assignments=["preset=small", "image_encoder=change"])


def test_a_model_that_sees_the_future_is_refused(small_cohort, tmp_path):
    with pytest.raises(InputError, match="sees_future makes none"):
        main(tmp_path, small_cohort, assignments=["preset=small", "sees_future=true"])


@pytest.mark.slow
def test_rows_on_a_runs_frozen_embedding_are_paired(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "ROWS", {name: ablation.ROWS[name] for name in ("GLIM-Net", "neither")})
    main(tmp_path, small_run.folder, assignments=["epochs=1"])
    (study,) = (json.loads(path.read_bytes()) for path in tmp_path.glob("*.json"))
    whole, neither = (row["AUC"] for row in study["rows"].values())
    assert neither["lead"]["value"] == pytest.approx(whole["score"]["value"] - neither["score"]["value"])
    assert study["title"].endswith("(simulated)") and (tmp_path / "time-matrix.png").is_file()
    (learned,) = study["learned"]
    assert len(learned) == 3 and learned["decoder_1/cross_attention"]["A"] != pytest.approx(0.9, abs=1e-6)


def test_with_no_data_it_uses_the_history_cohorts_measured_cups(tmp_path, monkeypatch):
    def stop(eyes, settings, seeds, folds, frozen):
        assert (len(eyes), settings.image_encoder, folds) == (4000, "none", 0)
        assert {eye.split for eye in eyes} == {"train", "validation", "test"}
        assert all(len(eye.visits) == 6 and "cup" in eye.visits[0].covariates for eye in eyes)
        raise InterruptedError

    monkeypatch.setattr(f"{main.__module__}.ablate", stop)
    with pytest.raises(InterruptedError):
        main(tmp_path)
