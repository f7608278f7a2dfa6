"""The time encoding, attention and blocks against NumPy versions of the paper's equations."""

import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from retinacast.layers import (
    DecoderBlock,
    EachPhotograph,
    EncoderBlock,
    TimePositionalEncoding,
    TimeSensitiveAttention,
)
from retinacast.layers.time_encoding import ElapsedMonths, VisitIndex

RNG = np.random.default_rng(0)
STATES, SOURCE = RNG.normal(size=(2, 2, 4, 8)).astype("float32")
MONTHS = np.array([[0, 0.03, 14.5, 170], [0, 30, 31, 0]], "float32")
PRESENT = np.array([[1, 1, 1, 1], [1, 1, 1, 0]], "float32")


def attention(layer, query, source, *, causal=True, timed=True, delta=96, divisor=8**0.5):
    """Eqs. 2-8, a visit and a head at a time."""
    w_q, w_k, w_v, w_o, *a_b = layer.get_weights()
    result = np.zeros(query.shape)
    for eye, i in np.ndindex(*PRESENT.shape):
        seen = [j for j in range(4) if PRESENT[eye, j] and (j <= i or not causal)]
        gaps = np.minimum(np.abs(MONTHS[eye, i] - MONTHS[eye, seen]), delta) / delta
        t = 1 / np.exp(a_b[0] * gaps + a_b[1]) if timed else 1
        heads = []
        for head in (slice(0, 4), slice(4, 8)):
            q, k, v = (
                query[eye, i] @ w_q[:, head],
                source[eye, seen] @ w_k[:, head],
                source[eye, seen] @ w_v[:, head],
            )
            weights = np.exp(k @ q * t / divisor)
            heads.append(weights / weights.sum() @ v)
        result[eye, i] = np.concatenate(heads) @ w_o
    return result


def add_and_norm(layer, states, update):
    gamma, beta = layer.get_weights()
    total = states + update
    return (total - total.mean(-1, keepdims=True)) / np.sqrt(
        total.var(-1, keepdims=True) + 1e-5
    ) * gamma + beta


def feed_forward(block, states):
    (w_1, b_1), (w_2, b_2) = block.widen.get_weights(), block.narrow.get_weights()
    return add_and_norm(block.after_feed_forward, states, np.maximum(states @ w_1 + b_1, 0) @ w_2 + b_2)


def scrambled(layer):
    layer.build(STATES.shape)
    layer.set_weights([np.random.default_rng(n).normal(0, 0.5, w.shape) for n, w in enumerate(layer.weights)])
    return layer


@given(st.floats(0, 400, width=32), st.integers(1, 33))
def test_time_encoding_is_equation_1(months, d_model):
    expected = [
        (math.cos if q % 2 else math.sin)(months / 10000 ** (2 * (q // 2) / d_model)) for q in range(d_model)
    ]
    np.testing.assert_allclose(
        TimePositionalEncoding(d_model)(np.array([[months]]))[0, 0], expected, atol=1e-4
    )


def test_time_encoding_of_one_month():
    encoding = TimePositionalEncoding(4)(np.array([[0, 1]]))
    np.testing.assert_allclose(encoding[0], [[0, 1, 0, 1], [0.841471, 0.540302, 0.01, 0.99995]], atol=1e-5)


def test_positions_count_from_the_first_real_visit():
    months, present = np.array([[np.nan, 5, 7.5, 99]], "float32"), np.array([[0, 1, 1, 0]], "float32")
    assert ElapsedMonths()(months, present).numpy().tolist() == [[0, 0, 2.5, 0]]
    assert VisitIndex()(present).numpy()[0, 1:3].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "equation"),
    [
        ({}, {}),
        ({"causal": False}, {"causal": False}),
        ({"use_time": False}, {"timed": False}),
        ({"delta_months": 24}, {"delta": 24}),
        ({"score_scale": "head"}, {"divisor": 2}),
    ],
)
def test_attention_is_equations_2_to_8(arguments, equation):
    layer = scrambled(TimeSensitiveAttention(8, 2, **arguments))
    expected = attention(layer, STATES, SOURCE, **equation)
    np.testing.assert_allclose(layer(STATES, SOURCE, MONTHS, PRESENT), expected, atol=1e-4)


def test_time_matrix_starts_at_the_papers_values_and_clips_at_delta():
    layer = TimeSensitiveAttention(8, 2)
    layer.build(STATES.shape)
    months = np.array([[0, 48, 96, 256]], "float32")
    t = layer.apply_time(1.0, layer.gaps(months, months))
    np.testing.assert_allclose(t[0, 0, 0], np.exp([-2, -2.45, -2.9, -2.9]), rtol=1e-5)


def test_encoder_block():
    block = scrambled(EncoderBlock(8, 2, 16, dropout=0.5))
    states = add_and_norm(block.after_self_attention, STATES, attention(block.self_attention, STATES, STATES))
    np.testing.assert_allclose(block(STATES, MONTHS, PRESENT), feed_forward(block, states), atol=1e-4)


@pytest.mark.parametrize("causal", [True, False])
def test_decoder_block_never_unmasks_its_labels(causal):
    block = scrambled(DecoderBlock(8, 2, 16, dropout=0.5, attention={"causal": causal}))
    states = add_and_norm(block.after_self_attention, STATES, attention(block.self_attention, STATES, STATES))
    attended = attention(block.cross_attention, states, SOURCE, causal=causal)
    states = add_and_norm(block.after_cross_attention, states, attended)
    np.testing.assert_allclose(block(STATES, SOURCE, MONTHS, PRESENT), feed_forward(block, states), atol=1e-4)


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="10 and 4"):
        TimeSensitiveAttention(10, 4)


def test_queries_at_other_times_see_the_visits_up_to_their_own():
    layer = scrambled(TimeSensitiveAttention(8, 2))
    w_q, w_k, _, _, a, b = layer.get_weights()
    query, times = STATES[:, :3], np.array([[-1, 14.5, 200], [30.5, 90, 0]], "float32")
    weights = layer.attention_weights(query, SOURCE, MONTHS, PRESENT, times).numpy()
    for eye, n in np.ndindex(*times.shape):
        seen = PRESENT[eye] * (MONTHS[eye] <= times[eye, n])
        t = np.exp(-(a * np.minimum(abs(times[eye, n] - MONTHS[eye]), 96) / 96 + b))
        expected = seen * np.exp(SOURCE[eye] @ w_k[:, :4] @ (query[eye, n] @ w_q[:, :4]) * t / 8**0.5)
        np.testing.assert_allclose(weights[eye, 0, n], expected / (expected.sum() or 1), atol=1e-5)
    attended = layer(query, SOURCE, MONTHS, PRESENT, query_months=times).numpy()
    assert attended.shape == query.shape and attended[0, 1].any() and not attended[0, 0].any()
    with pytest.raises(ValueError, match="give query_months"):
        layer(query, SOURCE, MONTHS, PRESENT)


@keras.saving.register_keras_serializable("tests")
class AdditiveTime(TimeSensitiveAttention):
    def apply_time(self, scores, gaps):
        return scores - self.a * gaps


def test_another_time_mechanism_is_one_method_and_is_saved(tmp_path):
    states, months = keras.Input((None, 8)), keras.Input((None,))
    attended = AdditiveTime(8, 2, initial_a=3.0, delta_months=10, name="own")(states, states, months)
    keras.Model([states, months], attended).save(tmp_path / "own.keras")
    layer, blank = keras.saving.load_model(tmp_path / "own.keras").get_layer("own"), np.zeros((1, 3, 8))
    weights = layer.attention_weights(blank, blank, np.array([[0, 15, 20]]))
    np.testing.assert_allclose(weights[0, 0, 2], softmax([-3, -1.5, 0]), rtol=1e-5)


LAYERS = {
    "attention": (lambda **own: TimeSensitiveAttention(8, 2, causal=False, **own), 2),
    "encoder": (lambda **own: EncoderBlock(8, 2, 16, attention={"causal": False}, **own), 1),
    "decoder": (lambda **own: DecoderBlock(8, 2, 16, attention={"causal": False}, **own), 2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("make", "streams"), LAYERS.values(), ids=LAYERS)
def test_boolean_masks_and_keras_masks_mark_padding(make, streams):
    layer, padded = scrambled(make()), STATES * PRESENT[..., None]
    expected = layer(*[padded] * streams, MONTHS, PRESENT).numpy()
    np.testing.assert_array_equal(layer(*[padded] * streams, MONTHS, PRESENT > 0), expected)
    assert not np.allclose(layer(*[padded] * streams, MONTHS), expected, atol=1e-3)

    states, months = keras.Input((None, 8)), keras.Input((None,))
    attended = layer(*[keras.layers.Masking()(states)] * streams, months)
    means = keras.Model([states, months], keras.layers.GlobalAveragePooling1D()(attended))([padded, MONTHS])
    np.testing.assert_allclose(means, [expected[0].mean(axis=0), expected[1, :3].mean(axis=0)], atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_keras_mask_passes_from_the_photographs_to_the_attention():
    images, months = keras.Input((None, 2, 2, 8)), keras.Input((None,))
    tokens = EachPhotograph(keras.layers.GlobalAveragePooling2D())(keras.layers.Masking(9.0)(images))
    block = scrambled(LAYERS["encoder"][0]())
    model = keras.Model([images, months], block(tokens, months))
    pixels = np.where(PRESENT[..., None], abs(STATES), 9)[:, :, None, None] * np.ones((2, 2, 1))
    expected = block(abs(STATES), MONTHS, PRESENT)
    np.testing.assert_allclose(model([pixels, MONTHS])[PRESENT > 0], expected[PRESENT > 0], atol=1e-4)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_times_stay_float32_under_a_mixed_policy(policy):
    months = np.array([[257, 2049.5]], "float32")
    encoding = TimePositionalEncoding(8, dtype=policy)(months)
    assert encoding.dtype == policy.removeprefix("mixed_")
    np.testing.assert_allclose(
        keras.ops.cast(encoding, "float32"), TimePositionalEncoding(8)(months), atol=5e-3
    )
    for make, streams in LAYERS.values():
        layer, months = scrambled(make(dtype=policy)), MONTHS.round()
        early, late = (layer(*[STATES] * streams, own, PRESENT) for own in (months, months + 2**20))
        assert early.dtype == encoding.dtype and (early == late).numpy()[PRESENT > 0].all()
