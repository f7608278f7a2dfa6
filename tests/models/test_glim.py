"""GLIM-Net and C-GLIM-Net with several blocks, and the `paper` preset against the released code."""

from functools import cache

import keras
import numpy as np
import pytest

from retinacast.layers import MultiScaleEmbedding
from retinacast.layers.base import all_layers
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.models import build, time_parameters
from retinacast.models.base import load_model, save_model
from retinacast.models.registry import build_from
from retinacast.models.visits import from_features, image_encoder_of
from retinacast.settings import resolve
from tests.models.forecasters import inputs_for

TINY = {
    "image_size": 32,
    "d_model": 16,
    "heads": 2,
    "feed_forward": 16,
    "encoder_layers": 2,
    "decoder_layers": 2,
}
ONE_BLOCK = TINY | {"cnn_width": 2, "cnn_blocks": 1, "d_model": 8, "encoder_layers": 1, "decoder_layers": 1}
LINEAR = {"image_encoder": "linear"}
VARIANTS = {
    "glim": ("glim", "paper", {"cnn_width": 2, "cnn_blocks": 1}),
    "c-glim": ("c-glim", "small", LINEAR),
    "default": ("glim", "default", {"image_encoder": "resnet18", "covariates": ["iop"]}),
}


@cache
def model_of(variant):
    name, preset, settings = VARIANTS[variant]
    model = build_from(resolve(name, preset, **TINY, **settings), pretrained=False)
    if variant == "default":  # It starts near zero, and an untrained ResNet's features are small too.
        kernel = model.get_layer("feature_projection").kernel
        kernel.assign(1000 * kernel)
    return model


def predictor(variant):
    return lambda inputs: model_of(variant)(inputs).numpy()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_later_visit_changes_no_earlier_forecast(variant):
    inputs, predict = inputs_for(model_of(variant), 2, 4), predictor(variant)
    before = predict(inputs)
    changes = {"images": lambda x: 255 - x, "labels": lambda x: 1 - x, "months": lambda x: x + 17}
    changes |= {name: lambda x: x + 3 for name in ("covariates", "horizon_months") if name in inputs}
    for name, change in changes.items():
        changed = inputs[name].copy()
        changed[0, 1], changed[1, 3] = change(changed[0, 1]), change(changed[1, 3])
        after = predict({**inputs, name: changed})
        for eye, visit in ((0, 1), (1, 3)):
            np.testing.assert_array_equal(after[eye, :visit], before[eye, :visit], f"{name} of visit {visit}")
            assert (after[eye, visit] != before[eye, visit]).any(), f"{name} of visit {visit} is ignored"


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_and_batch_mates_change_nothing(variant):
    batch, predict = inputs_for(model_of(variant), 3, 8), predictor(variant)
    for real in (slice(0, 3), slice(5, 8)):
        alone = predict({name: values[:1, real] for name, values in batch.items()})
        padded = {name: values.copy() for name, values in batch.items()}
        padded["mask"][0] = 0
        padded["mask"][0, real] = 1
        padded["months"][0, padded["mask"][0] == 0] = np.nan
        np.testing.assert_allclose(predict(padded)[:1, real], alone, atol=1e-5)


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("variant", ["glim", "c-glim"])
def test_any_number_of_visits(variant, count):
    risks = model_of(variant)(inputs_for(model_of(variant), 1, count)).numpy()
    assert risks.shape == ((1, count) if variant == "glim" else (1, count, 2))
    assert ((risks > 0) & (risks < 1)).all()


def test_each_horizon_is_its_own_pass():
    inputs, predict = inputs_for(model_of("c-glim"), 2, 4), predictor("c-glim")
    together = predict(inputs)
    only = np.full_like(inputs["horizon_months"], -1)
    assert not predict({**inputs, "horizon_months": only}).any()
    only[1, 2, 1] = inputs["horizon_months"][1, 2, 1]
    np.testing.assert_allclose(predict({**inputs, "horizon_months": only}), together * (only > 0), atol=1e-6)


@pytest.mark.parametrize("variant", ["glim", "c-glim", "default"])
def test_embedding_photographs_apart_gives_the_whole_models_output(variant):
    model = model_of(variant)
    inputs = inputs_for(model, 1, 3)
    whole = predictor(variant)(inputs)
    inputs["features"] = image_encoder_of(model)(inputs.pop("images")[0]).numpy()[None]
    np.testing.assert_allclose(from_features(model)(inputs), whole, atol=1e-5)


def test_the_released_protocol_sees_later_photographs_but_not_later_labels():
    model = build("glim", "small", **TINY, **LINEAR, sees_future=True)
    inputs = inputs_for(model, 1, 3)
    images, labels = inputs["images"].copy(), inputs["labels"].copy()
    images[0, 2], labels[0, 2] = 255 - images[0, 2], 1 - labels[0, 2]
    first = model(inputs).numpy()[0, 0]
    assert model({**inputs, "images": images}).numpy()[0, 0] != first
    assert model({**inputs, "labels": labels}).numpy()[0, 0] == first


def test_without_both_time_modules_dates_do_not_matter():
    model = build("glim", "small", **TINY, **LINEAR, time_encoding=False, time_attention=False)
    inputs = inputs_for(model, 1, 4)
    np.testing.assert_array_equal(model(inputs), model({**inputs, "months": inputs["months"] * 3}))


def test_a_b_and_delta_reach_all_three_kinds_of_attention():
    model = build("glim", "small", **TINY, **LINEAR, initial_a=1.5, initial_b=4, delta_months=24)
    decoder = model.get_layer("decoder_2")
    for layer in (
        model.get_layer("encoder_1").self_attention,
        decoder.self_attention,
        decoder.cross_attention,
    ):
        months = np.array([[0, 12, 100]], "float32")
        t = layer.apply_time(1.0, layer.gaps(months, months))
        np.testing.assert_allclose(t[0, 0, 0], np.exp([-4, -4.75, -5.5]), rtol=1e-5)


def test_the_l2_penalty_covers_matrices_and_kernels():
    model = build("glim", "small", **TINY, **LINEAR, l2=5e-6)
    squares = sum(np.square(w.numpy()).sum() for w in model.trainable_weights if w.ndim > 1)
    assert sum(float(loss) for loss in model.losses) == pytest.approx(5e-6 * squares, rel=1e-4)


@pytest.fixture(scope="module")
def tiny():
    return build("glim", "paper", **ONE_BLOCK)


def test_the_penalty_starts_at_the_released_codes_value():
    model = build("glim", "paper", feed_forward=8)  # The penalty does not reach the feed-forward networks.
    assert float(sum(model.losses)) == pytest.approx(0.028, abs=5e-4)


def test_the_penalty_is_on_the_embedding_and_a_and_b_also_after_loading(tiny, tmp_path):
    embedding = sum(np.square(w.numpy()).sum() for w in tiny.get_layer("image_embedding").trainable_weights)
    save_model(tiny, tmp_path / "model.keras")
    for model in (tiny, load_model(tmp_path / "model.keras")):
        assert float(sum(model.losses)) == pytest.approx(5e-6 * (embedding + 3 * (0.9**2 + 2**2)) / 2, 1e-4)


def test_dropout_is_on_both_inputs_the_attention_weights_and_the_head_alone(tiny):
    layers = all_layers(tiny)
    dropping = {id(each) for each in layers if isinstance(each, keras.layers.Dropout) and each.rate}
    named = [tiny.get_layer(f"{place}_dropout") for place in ("encoder", "decoder", "head")]
    expected = named + [each.dropout for each in layers if isinstance(each, TimeSensitiveAttention)]
    assert dropping == set(map(id, expected)) and [each.rate for each in expected] == [0.5] * 6
    assert tiny.get_layer("head").activation is keras.activations.linear


def test_attention_drops_its_weights_in_training_only(tiny):
    states, times = (
        np.random.default_rng(0).normal(size=(8, 1, 8)).astype("float32"),
        np.ones((8, 1), "float32"),
    )
    block = tiny.get_layer("encoder_1")
    assert not np.allclose(block(states, times, times, training=True), block(states, times, times))
    np.testing.assert_array_equal(block(states, times, times), block(states, times, times))


def test_pixels_are_in_0_to_1_and_the_momentum_is_99_hundredths():
    network = build("glim", "paper", **ONE_BLOCK).get_layer("image_embedding").encoder
    kernel = np.zeros(network.stem.kernel.shape, "float32")
    kernel[3, 3, 0] = 1
    network.stem.kernel.assign(kernel)
    network(np.full((2, 32, 32, 3), 51, "float32"), training=True)
    np.testing.assert_allclose(network.stem.mean.numpy(), 0.01 * 51 / 255, rtol=1e-4)


def test_depth_and_the_stems_stride_set_the_maps_sizes():
    network = MultiScaleEmbedding(2, 5, blocks=3, stem_stride=2)
    network.build((None, 32, 32, 3))
    maps = network.feature_maps(np.zeros((2, 32, 32, 3), "float32"))
    assert [tuple(each.shape[1:]) for each in maps] == [(16, 16, 2), (8, 8, 4), (4, 4, 5)]


def test_time_parameters_are_named_by_block_and_attention(tiny):
    names = ["encoder_1/self_attention", "decoder_1/self_attention", "decoder_1/cross_attention"]
    assert time_parameters(tiny) == {name: pytest.approx({"A": 0.9, "B": 2}) for name in names}
