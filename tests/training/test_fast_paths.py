"""Each way of doing less work, or of doing it otherwise, against the plain one."""

import json

import keras
import numpy as np
import pytest

import retinacast
from retinacast.data.clips import clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.photographs import inspection, preparation
from retinacast.data.sources import read_visits
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.predictions import predictions
from retinacast.layers.image_embedding import NormalizedConvolution
from retinacast.layers.visit_embedding import EachPhotograph
from retinacast.models import SequenceModel, features
from retinacast.models.graph import encoder_function
from retinacast.models.registry import build_from
from retinacast.models.visits import image_encoder_of
from retinacast.settings import resolve
from tests.cohorts import QUICK, UNCALIBRATED, rows_from, write_rows
from tests.training.examples import Arrays, fitted


def test_after_one_new_visit_only_its_photograph_is_decoded_and_embedded(
    small_run, small_cohort, tmp_path, monkeypatch
):
    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / "cache"))
    rows, decoded, embedded = rows_from(small_cohort)[:5], set(), []
    retinacast.forecast(small_run, write_rows(tmp_path / "visits.csv", rows[:4]))
    for module in (inspection, preparation):
        monkeypatch.setattr(
            module,
            "decode",
            lambda content, side, plain=module.decode: decoded.add(content) or plain(content, side),
        )
    monkeypatch.setattr(
        features,
        "at_least_two",
        lambda pixels, plain=features.at_least_two: embedded.append(len(pixels)) or plain(pixels),
    )
    warm = retinacast.forecast(small_run, write_rows(tmp_path / "visits.csv", rows), months=range(1, 61))
    assert (len(decoded), embedded) == (1, [1])

    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / "empty cache"))
    (cold,) = retinacast.forecast(small_run, tmp_path / "visits.csv", months=37)
    assert cold.risk == pytest.approx(warm[36].risk, abs=1e-5)


def test_change_is_scored_over_clips_as_it_is_trained_and_augmentation_keeps_the_matched_light(small_cohort):
    settings = resolve("glim", "small", image_encoder="change", cnn_width=0, image_size=32)
    forecaster, eyes = (
        Forecaster(build_from(settings), settings, UNCALIBRATED),
        read_visits(small_cohort).records[:2],
    )
    forecaster.prepared(eyes)
    examples = ForecastExamples(
        clips_with_targets(eyes, settings, 6), forecaster.visuals.as_pixels(), settings
    )
    plain, varied = (
        examples.batch(range(len(examples)), rng).inputs for rng in (None, np.random.default_rng(0))
    )
    risks = predictions(forecaster, eyes, paper_protocol=True).risk
    assert len(examples) > 2
    np.testing.assert_allclose(risks, forecaster.model(plain).numpy().ravel(), atol=1e-5)
    before, after = (np.abs(np.diff(each["images"].astype(int), axis=1)).mean() for each in (plain, varied))
    assert after < 1.3 * before


def test_an_encoders_eager_first_call_gives_what_its_graph_does(small_run):
    encode = encoder_function(image_encoder_of(small_run.model), shape := (None, 16, 16, 3))
    pixels = np.random.default_rng(0).integers(0, 256, (2, *shape[1:]), "uint8")
    np.testing.assert_allclose(encode(pixels), encode(pixels), atol=1e-5)


def pictures():
    """Bright pictures are positive. The second visit of every other eye is padding."""
    eyes = np.arange(8)
    labels, mask = np.stack([eyes // 4] * 2, 1), np.stack([eyes >= 0, eyes % 2], 1)
    images = np.random.default_rng(0).uniform(0, 1, (8, 2, 8, 8, 3)) + labels[..., None, None, None]
    return Arrays({"images": images, "mask": mask}, labels, mask)


def trained(**settings):
    keras.utils.set_random_seed(0)
    parts = [
        keras.Input((8, 8, 3)),
        NormalizedConvolution(4, 3, relu=True),
        keras.layers.GlobalAveragePooling2D(),
    ]
    inputs = {
        "images": keras.Input((None, 8, 8, 3), name="images"),
        "mask": keras.Input((None,), name="mask"),
    }
    tokens = EachPhotograph(keras.Sequential(parts, name="image_encoder"))(inputs["images"], inputs["mask"])
    model = SequenceModel(inputs, keras.layers.Dense(1, "sigmoid")(tokens)[..., 0])
    settings = resolve("glim", "small", epochs=4, learning_rate=0.05, **settings)
    return model, np.array([entry["loss"] for entry in fitted(model, pictures(), pictures(), settings)])


@pytest.fixture(scope="module")
def plain_losses():
    return trained()[1]


@pytest.mark.slow
def test_xla_trains_to_the_same_losses(plain_losses):
    np.testing.assert_allclose(trained(xla=True)[1], plain_losses, rtol=1e-3)


@pytest.mark.slow
def test_a_step_that_xla_cannot_compile_is_refused(small_cohort, tmp_path):
    with pytest.raises(retinacast.InputError, match="XLA can't compile the training step of this dlstm"):
        retinacast.train(small_cohort, tmp_path, model="dlstm", **QUICK, xla=True)


def test_bfloat16_trains_to_nearly_the_same_losses_and_leaves_a_float32_model(plain_losses):
    model, halved = trained(precision="bfloat16")
    assert 1e-5 < np.abs(halved - plain_losses).max() < 0.02
    assert "bfloat16" not in json.dumps(keras.saving.serialize_keras_object(model))
