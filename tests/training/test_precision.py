"""The precision `auto`, on processors that are said to have bfloat16 or to lack it."""

import json

import keras
import numpy as np
import pytest

import retinacast
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph
from retinacast.forecasting.forecaster import Forecaster
from retinacast.models.encoders.vit import build_vit
from retinacast.models.features import photograph_features
from retinacast.settings import common, resolve


@pytest.fixture
def machine(monkeypatch):
    def become(bfloat16, gpus=0):
        monkeypatch.setattr(common, "has_fast_bfloat16", lambda: bfloat16)
        monkeypatch.setattr(common, "nvidia_gpus", lambda: gpus)

    return become


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    """The folder of a DINOv2 of one narrow block, without weights."""
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "patch_size": 16}
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", **sizes}))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return str(folder)


@pytest.mark.parametrize(
    ("model", "preset", "overrides", "expected"),
    [
        ("glim", "default", {}, "bfloat16"),
        ("captioner", "default", {}, "bfloat16"),
        ("glim", "small", {"cnn_width": 32}, "bfloat16"),
        ("glim", "small", {"cnn_width": 16}, "float32"),
        ("glim", "small", {"cnn_width": 16, "stem_stride": 1}, "bfloat16"),
        ("glim", "small", {"cnn_width": 8, "stem_stride": 1}, "float32"),
        ("glim", "paper", {}, "bfloat16"),
        ("glim", "small", {}, "float32"),
        ("captioner", "small", {}, "float32"),
        ("carry-forward", "default", {}, "float32"),
        ("glim", "default", {"image_encoder": "mine.keras"}, "float32"),
    ],
)
def test_auto_is_bfloat16_only_for_a_large_encoder_on_a_processor_that_has_it(
    model, preset, overrides, expected, machine
):
    def chosen(**processor):
        machine(**processor)
        return resolve(model, preset, precision="auto", **overrides).precision

    assert chosen(bfloat16=True) == expected
    assert chosen(bfloat16=False) == chosen(bfloat16=True, gpus=1) == "float32"


@pytest.fixture(scope="module")
def views(small_cohort):
    paths = sorted((small_cohort.parent / "images").iterdir())[:9]
    return prepare_photographs([Photograph(path) for path in paths], "disc", 224)


def test_in_bfloat16_no_photographs_features_depend_on_the_rest_of_its_batch(views, tmp_path, monkeypatch):
    """oneDNN rounds by the size of the batch. This encoder's features show that size, on any processor."""

    @keras.saving.register_keras_serializable("tests")
    class PlusBatchSize(keras.layers.Layer):
        def call(self, colours):
            return colours + keras.ops.cast(keras.ops.shape(colours)[0], colours.dtype)

    encoder = keras.Sequential(
        [keras.Input((224, 224, 3)), keras.layers.GlobalMaxPooling2D(), PlusBatchSize()]
    )

    def first_of(count, bfloat16):
        monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / str(count)))
        return tuple(photograph_features(encoder, views[:count], bfloat16)[0])

    assert len({first_of(count, bfloat16=False) for count in (1, 3, 9)}) == 3
    assert len({first_of(count, bfloat16=True) for count in (1, 3, 9)}) == 1


def test_features_in_bfloat16_are_near_the_plain_ones_and_cached_apart(tiny_vit, views):
    keras.utils.set_random_seed(0)
    encoder = build_vit(tiny_vit, 224, None)
    halved, plain = (photograph_features(encoder, views[:2], bfloat16) for bfloat16 in (True, False))
    assert 1e-4 < np.linalg.norm(halved - plain) / np.linalg.norm(plain) < 0.03
    np.testing.assert_array_equal(photograph_features(encoder, views[:2], True), halved)
    assert "bfloat16" not in json.dumps(keras.saving.serialize_keras_object(encoder))


@pytest.mark.slow
def test_a_run_saves_what_auto_became_and_keeps_it_on_another_machine(
    tiny_vit, small_cohort, tmp_path, machine, monkeypatch
):
    monkeypatch.setattr(
        "retinacast.models.encoders.build_vit", lambda name, size, _: build_vit(name, size, None)
    )
    settings = {"image_encoder": tiny_vit, "image_size": 32, "d_model": 16, "epochs": 1, "precision": "auto"}
    machine(bfloat16=True)
    retinacast.train(small_cohort, tmp_path, model="photograph-regression", **settings)

    machine(bfloat16=False)
    run = retinacast.Run.open(tmp_path)
    assert run.manifest.settings["precision"] == "bfloat16"
    features = np.stack(list(Forecaster.from_run(run).features(run.training_records()[:1]).values()))
    np.testing.assert_array_equal(features, keras.ops.cast(keras.ops.cast(features, "bfloat16"), "float32"))
    with pytest.raises(retinacast.InputError, match="precision was 'bfloat16' and is now 'float32'"):
        retinacast.train(small_cohort, tmp_path, model="photograph-regression", **settings)
