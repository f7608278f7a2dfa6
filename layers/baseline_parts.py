"""The small layers that Deep CNN, MIL-VT, CABNet and DeepGF need and Keras lacks."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from retinacast.layers.base import built, register
from retinacast.layers.image_embedding import NormalizedConvolution


@register
class ResponseNormalization(keras.layers.Layer):
    """Deep CNN's: x / (2 + 1e-4 · Σ x²)^0.75, summed over five neighbouring channels."""

    def call(self, maps: Any) -> Any:
        channels = range(maps.shape[-1])
        neighbours = ops.cast([[abs(one - other) <= 2 for one in channels] for other in channels], maps.dtype)
        return maps * (2 + 1e-4 * ops.matmul(ops.square(maps), neighbours)) ** -0.75


@register
class InstancePooling(keras.layers.Layer):
    """MIL-VT's: the class token, joined by an attention-weighted sum of the embedded patch tokens.

    (batch, 1 + patches, width) -> (batch, width + units).
    """

    def __init__(self, units: int = 256, dropout: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, layers = units, keras.layers

        def stage(width: int) -> list[keras.layers.Layer]:
            return [layers.Dense(width), layers.LayerNormalization(), layers.ReLU()]

        self.embed = keras.Sequential(stage(units))
        self.attend = keras.Sequential([*stage(max(units // 2, 1)), layers.Dropout(dropout), layers.Dense(1)])

    def build(self, tokens_shape: tuple) -> None:
        self.embed.build((None, None, tokens_shape[-1]))
        self.attend.build((None, None, self.units))

    def call(self, tokens: Any, training: bool = False) -> Any:
        instances = self.embed(tokens[:, 1:])
        weights = ops.softmax(self.attend(instances, training=training)[..., 0])
        return ops.concatenate([tokens[:, 0], ops.sum(weights[..., None] * instances, axis=1)], axis=-1)


@register
class TwoHeads(keras.layers.Layer):
    """MIL-VT's logit: the mean of a head on the first `split` features and one on the rest.

    In training each forecast comes from one head, drawn at random, so the expected loss is the mean of the
    two heads' losses.
    """

    def __init__(self, split: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.split, self.heads = split, [keras.layers.Dense(1), keras.layers.Dense(1)]
        self.seeds = keras.random.SeedGenerator()

    def build(self, features_shape: tuple) -> None:
        for head, width in zip(self.heads, (self.split, features_shape[-1] - self.split), strict=True):
            head.build((None, None, width))

    def call(self, features: Any, training: bool = False) -> Any:
        first, second = self.heads[0](features[..., : self.split]), self.heads[1](features[..., self.split :])
        if training:
            return ops.where(keras.random.uniform(tf.shape(first), seed=self.seeds) < 0.5, first, second)
        return (first + second) / 2


@register
class GlobalAttention(keras.layers.Layer):
    """CABNet's first block: weights for the channels, then for the places. The maps keep their shape."""

    def build(self, maps_shape: tuple) -> None:
        width = maps_shape[-1]
        self.dense = [built(keras.layers.Dense(width, kind), width) for kind in ("relu", "sigmoid")]

    def call(self, maps: Any) -> Any:
        maps = maps * self.dense[1](self.dense[0](ops.mean(maps, axis=(1, 2))))[:, None, None]
        return maps * ops.sigmoid(ops.mean(maps, axis=-1, keepdims=True))


@register
class CategoryAttention(keras.layers.Layer):
    """CABNet's second block: the maps, times the mean over classes of each class's score and map.

    A class has `detectors` channels. Its score is the mean of their maxima, and its map is their mean.
    """

    def __init__(self, classes: int = 2, detectors: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = classes, detectors
        self.detect = NormalizedConvolution(classes * detectors, 1, relu=True)

    def build(self, maps_shape: tuple) -> None:
        self.detect.build(maps_shape)

    def call(self, maps: Any, training: bool = False) -> Any:
        found = ops.reshape(self.detect(maps, training=training), (-1, *maps.shape[1:3], *self.groups))
        scores = ops.mean(ops.max(found, axis=(1, 2), keepdims=True), axis=-1)
        return maps * ops.mean(scores * ops.mean(found, axis=-1), axis=-1, keepdims=True)


@register
class PolarTransform(keras.layers.Layer):
    """The inner circle of (batch, size, size, channels), unrolled to the same shape, as the polar view is.

    Rows are angle, clockwise from three o'clock, and columns are radius.
    """

    def call(self, images: Any) -> Any:
        size, channels = images.shape[2:]
        angles = (np.arange(size)[:, None] + 0.5) * (2 * math.pi / size)
        radii = (np.arange(size) + 0.5) / 2
        y, x = (((size - 1) / 2 + wave(angles) * radii).ravel() for wave in (np.sin, np.cos))
        pixels, unrolled = ops.reshape(images, (-1, size * size, channels)), 0
        for row in (np.floor(y), np.floor(y) + 1):
            for column in (np.floor(x), np.floor(x) + 1):
                share = ((1 - np.abs(y - row)) * (1 - np.abs(x - column)))[:, None]
                index = (row.clip(0, size - 1) * size + column.clip(0, size - 1)).astype("int32")
                unrolled += ops.take(pixels, index, axis=1) * ops.cast(share, images.dtype)
        return ops.reshape(unrolled, (-1, size, size, channels))
