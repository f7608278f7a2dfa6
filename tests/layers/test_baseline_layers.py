"""The baselines' layers against their equations, written out in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from retinacast.data.photographs.views import Window, draw_polar
from retinacast.layers.baseline_parts import (
    CategoryAttention,
    PolarTransform,
    ResponseNormalization,
    TwoHeads,
)
from retinacast.layers.change_embedding import ChangeEmbedding
from retinacast.layers.image_embedding import NormalizedConvolution, rectified
from retinacast.layers.time_lstm import DistancedLSTM, OverVisits

RNG = np.random.default_rng(0)
TOKENS, MONTHS = RNG.normal(size=(1, 4, 3)).astype("float32"), np.array([[0, 5, 30, 36]], "float32")
ONES, YEARS = np.ones((1, 4), "float32"), MONTHS[0] / 12


def lstm(cell, inputs, forget_inside=ONES[0], input_gate=ONES[0], forget_gate=ONES[0]):
    """The hidden state after each of `inputs`, with a factor for each step at three places in the cell."""
    hidden, memory, states = np.zeros(2), np.zeros(2), []
    for step, values in enumerate(inputs):
        gates = values @ cell.kernel.numpy() + hidden @ cell.recurrent.numpy() + cell.bias.numpy()
        i, f, g, o = np.split(gates, 4)
        memory = forget_gate[step] * expit(f * forget_inside[step]) * memory + input_gate[step] * expit(
            i
        ) * np.tanh(g)
        states.append(hidden := expit(o) * np.tanh(memory))
    return np.array(states)


def test_deepgf_scales_the_forget_gates_preactivation_by_the_gap():
    states = (layer := OverVisits("variable-interval", 2, 12.0))(TOKENS, MONTHS, ONES)
    expected = lstm(layer.rnn.cell, TOKENS[0], forget_inside=expit(-0.5 * np.diff(YEARS, prepend=0) + 2))
    np.testing.assert_allclose(states[0], expected, atol=1e-6)


def test_tlstm_gives_every_gate_the_gap():
    states = (layer := OverVisits("time-modulated", 2, 12.0))(TOKENS, MONTHS, ONES)
    expected = lstm(layer.rnn.cell, np.column_stack([TOKENS[0], np.diff(YEARS, prepend=0)]))
    np.testing.assert_allclose(states[0], expected, atol=1e-6)


def test_dlstm_weighs_both_gates_by_the_distance_to_each_prefixs_latest_visit():
    (layer := DistancedLSTM(2, 12.0)).build(TOKENS.shape)
    layer.a.assign(0.8)
    layer.c.assign(0.5)
    for latest, state in enumerate(layer(TOKENS, MONTHS, ONES)[0]):
        weights = 0.8 * np.exp(-0.5 * (YEARS[latest] - YEARS))
        expected = lstm(layer, TOKENS[0, : latest + 1], input_gate=weights, forget_gate=np.roll(weights, 1))
        np.testing.assert_allclose(state, expected[-1], atol=1e-6)


def test_the_polar_layer_draws_the_polar_view():
    down, across = np.indices((48, 48))
    picture = np.stack([4 * down, 5 * across, 2 * (down + across)], axis=-1).astype("uint8")
    expected = draw_polar(picture, Window(23.5, 23.5, 24), 48)
    np.testing.assert_allclose(
        PolarTransform()(picture[None].astype("float32"))[0][:, :-1], expected[:, :-1], atol=1.5
    )


def test_response_normalization_is_tensorflows():
    maps = RNG.uniform(0, 100, (2, 3, 3, 8)).astype("float32")
    expected = tf.nn.local_response_normalization(maps, 2, 2, 1e-4, 0.75)
    np.testing.assert_allclose(ResponseNormalization()(maps), expected, rtol=1e-5)


def test_category_attention():
    maps, layer = RNG.normal(size=(1, 3, 3, 4)).astype("float32"), CategoryAttention()
    attended = layer(maps)[0]
    by_class = np.split(layer.detect(maps).numpy()[0], 2, axis=-1)
    attention = np.mean([own.max(axis=(0, 1)).mean() * own.mean(axis=-1) for own in by_class], axis=0)
    np.testing.assert_allclose(attended, maps[0] * attention[..., None], atol=1e-6)


def test_mil_vt_trains_each_head_half_the_time_and_forecasts_with_their_mean():
    features, layer = np.ones((1, 2000, 2), "float32"), TwoHeads(1)
    keras.utils.set_random_seed(0)
    layer.build(features.shape)
    for head, weight in zip(layer.heads, (1.0, 3.0), strict=True):
        head.kernel.assign([[weight]])
    assert set(layer(features).numpy().ravel()) == {2.0}
    drawn = layer(features, training=True).numpy().ravel()
    assert set(drawn) == {1.0, 3.0}
    assert drawn.mean() == pytest.approx(2, abs=0.1)


def test_guided_backpropagation_passes_only_positive_gradients_through_active_units():
    values = tf.constant([1.0, 1.0, -1.0])
    with tf.GradientTape() as tape:
        tape.watch(values)
        total = tf.reduce_sum(rectified(values, guided=True) * [2.0, -3.0, 4.0])
    assert tape.gradient(total, values).numpy().tolist() == [2, 0, 0]


@pytest.mark.parametrize(("side", "window", "stride"), [(2, 3, 2), (3, (7, 1), 1), (4, (1, 7), 2), (5, 5, 2)])
def test_a_tiny_map_padded_by_hand_is_convolved_as_keras_would(side, window, stride):
    maps, layer = (
        RNG.normal(size=(4, side, side, 3)).astype("float32"),
        NormalizedConvolution(2, window, stride),
    )
    ours = layer(maps, training=True)
    expected = keras.layers.BatchNormalization()(
        keras.ops.conv(maps, layer.kernel, stride, "same"), training=True
    )
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_change_looks_where_brightness_rises_steadily_and_not_at_a_flash():
    images = np.full((1, 4, 32, 32, 3), 100, "float32")
    images[0, :, 19:22, 9:12] += 20 * np.arange(4)[:, None, None, None]
    images[0, 2, 4:7, 24:27] = 250
    layer = ChangeEmbedding(4, cnn_width=0, places=1)
    latest = layer(images, MONTHS, ONES).numpy()[0, -1]

    def after_dimming(row, column):
        changed = images.copy()
        changed[0, :, row, column] *= 0.5
        return layer(changed, MONTHS, ONES).numpy()[0, -1]

    assert (after_dimming(22, 8) != latest).any()
    for outside in ((5, 25), (23, 10), (20, 7)):
        np.testing.assert_array_equal(after_dimming(*outside), latest)


def test_a_strided_shortcuts_gradient_is_right_for_any_number_of_photographs():
    layer, rng = NormalizedConvolution(16, 1, 2), np.random.default_rng(0)
    layer.build((None, 12, 12, 8))
    for count in range(1, 130):
        maps = rng.uniform(size=(count, 12, 12, 8)).astype("float32")
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(layer(maps))
        expected = maps[:, ::2, ::2].sum(axis=(0, 1, 2), dtype="float64")
        np.testing.assert_allclose(tape.gradient(total, layer.kernel)[0, 0, :, 0], expected, rtol=2e-3)
