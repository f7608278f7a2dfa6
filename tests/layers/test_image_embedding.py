"""The multi-scale embedding against NumPy, and the handling of padding around it."""

import keras
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from retinacast.layers import MultiScaleEmbedding
from retinacast.layers.image_embedding import NormalizedConvolution
from retinacast.layers.visit_embedding import EachPhotograph

RNG = np.random.default_rng(0)


def windows(maps, window, stride, fill=0.0):
    """Patches with "same" padding: (batch, rows, columns, channels, *window)."""
    extra = [
        max((-(-n // stride) - 1) * stride + k - n, 0) for n, k in zip(maps.shape[1:3], window, strict=True)
    ]
    padded = np.pad(maps, [(0, 0), *((e // 2, e - e // 2) for e in extra), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, window, axis=(1, 2))[:, ::stride, ::stride]


def convolve(layer, maps, window, stride=1):
    kernel, gamma, beta, mean, variance = layer.get_weights()
    maps = np.einsum("bhwcij,ijco->bhwo", windows(maps, window, stride), kernel)
    return (maps - mean) / np.sqrt(variance + 1e-3) * gamma + beta


def block(layer, maps, stride):
    twice, once, five, seven = layer.branches
    branches = [
        convolve(twice[1], np.maximum(convolve(twice[0], maps, (3, 3), stride), 0), (3, 3)),
        convolve(once[0], maps, (3, 3), stride),
        convolve(five[1], convolve(five[0], maps, (5, 1)), (1, 5), stride),
        convolve(seven[1], convolve(seven[0], maps, (7, 1)), (1, 7), stride),
    ]
    shortcut = maps if stride == 1 else convolve(layer.shortcut, maps, (1, 1), stride)
    return np.maximum(convolve(layer.projection, np.concatenate(branches, -1), (1, 1)) + shortcut, 0)


def test_embedding_matches_numpy():
    images = RNG.uniform(0, 255, (2, 40, 40, 3)).astype("float32")
    layer = MultiScaleEmbedding(width=3, output_dim=7)
    layer.build(images.shape)
    for weight in layer.weights:
        if weight.ndim == 1:
            low, high = (0.5, 1.5) if weight.name in ("gamma", "moving_variance") else (-0.3, 0.3)
            weight.assign(RNG.uniform(low, high, weight.shape))
    maps = np.maximum(convolve(layer.stem, images / 127.5 - 1, (7, 7), 2), 0)
    maps = windows(maps, (3, 3), 2, -np.inf).max(axis=(-2, -1))
    for each, stride in zip(layer.blocks, (1, 2, 2, 2), strict=True):
        maps = block(each, maps, stride)
    assert maps.any()
    np.testing.assert_allclose(layer(images), maps.mean(axis=(1, 2)), rtol=1e-3, atol=1e-3)


def test_fused_normalisation_trains_as_keras_does():
    maps = RNG.normal(1, 2, (8, 24, 24, 3)).astype("float32")
    ours = NormalizedConvolution(4, 3, 2)
    layers = [
        keras.layers.Conv2D(4, 3, 2, "same", use_bias=False),
        keras.layers.BatchNormalization(momentum=0.9),
    ]
    plain = keras.Sequential([keras.Input(maps.shape[1:]), *layers])
    ours.build(maps.shape)
    plain.set_weights(ours.get_weights())
    np.testing.assert_allclose(ours(maps, training=True), plain(maps, training=True), atol=1e-4)
    np.testing.assert_allclose(ours(maps), plain(maps), rtol=1e-3, atol=1e-3)


def test_padding_and_missing_photographs_stay_out_of_the_batch_statistics():
    images = RNG.uniform(0, 255, (1, 5, 32, 32, 3)).astype("float32")
    images[0, 1] = 0
    padded, plain = (EachPhotograph(MultiScaleEmbedding(2, 4)) for _ in range(2))
    padded.build(images.shape)
    plain.build(images.shape)
    plain.set_weights(padded.get_weights())
    features = padded(images, np.array([[1, 1, 1, 1, 0]], "float32"), training=True).numpy()
    expected = plain(images[:, [0, 2, 3]], np.ones((1, 3), "float32"), training=True)
    np.testing.assert_allclose(features[:, [0, 2, 3]], expected, atol=1e-5)
    assert not features[:, [1, 4]].any()
    for ours, theirs in zip(padded.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_batch_without_photographs_leaves_the_statistics_finite():
    layer = EachPhotograph(MultiScaleEmbedding(2, 4))
    features = layer(np.zeros((2, 2, 32, 32, 3), "float32"), np.ones((2, 2), "float32"), training=True)
    assert not features.numpy().any()
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())


def test_the_papers_size_has_five_and_a_half_million_parameters():
    layer = MultiScaleEmbedding()
    layer.build((None, 224, 224, 3))
    assert layer.count_params() == pytest.approx(5.5e6, rel=0.01)
