"""The `paper` preset against the values of GLIM-Net's released code."""

import keras
import numpy as np
import pytest

from retinacast.layers import MultiScaleEmbedding
from retinacast.layers.base import all_layers
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.models import build
from retinacast.models.base import load_model, save_model

TINY = {"image_size": 32, "cnn_width": 2, "cnn_blocks": 1, "d_model": 8, "heads": 2, "feed_forward": 8}
TINY |= {"encoder_layers": 1, "decoder_layers": 1}


@pytest.fixture(scope="module")
def tiny():
    return build("glim", "paper", **TINY)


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
    network = build("glim", "paper", **TINY).get_layer("image_embedding").encoder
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
