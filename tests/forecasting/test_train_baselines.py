"""Each baseline and control, and the embedding of change, from the command line."""

import numpy as np
import pytest

import retinacast
from retinacast.data.clips import Question, clips_with_targets, cut
from retinacast.forecasting.forecaster import Forecaster
from retinacast.models.registry import build_from
from retinacast.settings import resolve
from retinacast.settings.baselines import BASELINES
from tests.cohorts import eye_of, flags, read_rows, rows_from, write_rows

CASES = {
    **{name: {"model": name} for name in BASELINES},
    **{name: {"model": name, "image_encoder": "linear"} for name in ("transformer", "dlstm", "tlstm")},
    "photograph-regression": {
        "model": "photograph-regression",
        "image_encoder": "linear",
        "covariates": "age",
    },
    "change": {"model": "glim", "image_encoder": "change", "cnn_width": 0},
}


@pytest.fixture(scope="module")
def table(small_cohort, tmp_path_factory):
    """Each eye's last three visits."""
    rows = rows_from(small_cohort)
    later = [*rows[3:], {}, {}, {}]
    last = [
        r
        for r, on in zip(rows, later, strict=True)
        if (on.get("patient_id"), on.get("eye")) != (r["patient_id"], r["eye"])
    ]
    return write_rows(tmp_path_factory.mktemp("table") / "visits.csv", last)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_trains_saves_reloads_and_forecasts(case, table, tmp_path, program, monkeypatch):
    built = []

    def build(settings, **arguments):
        built.extend([model := build_from(settings, **arguments), model.get_weights()])
        return model

    monkeypatch.setattr("retinacast.training.fit.build_from", build)
    settings = {"preset": "small", "image_size": 32, "epochs": 1, "batch_size": 16, **CASES[case]}
    assert program("train", table, "--out", tmp_path / "run", *flags(settings))[0] == 0
    assert program("forecast", tmp_path / "run", table, "--out", tmp_path / "risks.csv")[0] == 0

    run, (model, first_weights) = retinacast.Run.open(tmp_path / "run"), built
    # Every part takes part in the loss.
    pairs = zip(model.weights, first_weights, strict=True)
    assert [
        w.path for w, first in pairs if w.trainable and "kernel" in w.name and (w.numpy() == first).all()
    ] == []
    # The whole model that was never saved, on each eye's pixels, against the reloaded one's cached features.
    _, _, inputs = next(retinacast.model_inputs(run, table))
    unsaved = Forecaster(model, run.settings, run.facts)
    risks = [float(row["risk"]) for row in read_rows(tmp_path / "risks.csv")]
    clips = [cut(eye, run.settings) for eye in run.training_records()]
    questions = [Question(clip, clip.shown[-1]) for clip in clips]
    np.testing.assert_allclose(risks, unsaved.predict(questions).risk, atol=1e-5)
    assert unsaved.raw_risks(questions[:1]).item() == pytest.approx(float(model(inputs)[0, -1]), abs=1e-5)

    if case == "deep-cnn":  # A model without attention has pages and a report too.
        one_eye = write_rows(tmp_path / "eye.csv", read_rows(table)[:3])
        retinacast.forecast(run, one_eye, report=tmp_path / "eyes", measure=False)
        page = next((tmp_path / "eyes").glob("eye*.html")).read_text()
        assert "Grad-CAM" in page
        assert "Attention" not in page
        assert retinacast.evaluate(run, out=tmp_path / "report")["model"] == "deep-cnn"


def test_with_a_target_visit_each_clip_forecasts_that_visit_alone():
    settings = resolve("deepgf", "paper", target_visit=5)
    clips = clips_with_targets([eye_of([0] * 7)], settings, settings.clip_visits, settings.target_visit)
    assert [clip.shown for clip in clips] == [(0, 1, 2, 3), (1, 2, 3, 4)]
    assert [[visit for visit in clip.shown if clip.target(visit)] for clip in clips] == [[3], [4]]
