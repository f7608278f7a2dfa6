"""The time encoding, attention and blocks against NumPy versions of the paper's equations."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.layers import DecoderBlock, EncoderBlock, TimePositionalEncoding, TimeSensitiveAttention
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
    t = layer.time_matrix(np.array([[0, 48, 96, 256]], "float32"))
    np.testing.assert_allclose(t[0, 0], np.exp([-2, -2.45, -2.9, -2.9]), rtol=1e-5)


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
