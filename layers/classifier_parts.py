"""The layers that three single-image baselines need and Keras lacks."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register
from retinacast.layers.convolution import NormalizedConvolution


@register
class ResponseNormalization(keras.layers.Layer):
    """Deep CNN's: x / (2 + 1e-4 · Σ x²)^0.75, summed over five neighbouring channels."""

    def call(self, maps: Any) -> Any:
        channels = range(maps.shape[-1])
        neighbours = ops.cast([[abs(one - other) <= 2 for one in channels] for other in channels], maps.dtype)
        return maps * (2 + 1e-4 * ops.matmul(ops.square(maps), neighbours)) ** -0.75

    def compute_output_shape(self, maps_shape: tuple) -> tuple:
        return maps_shape


@register
class InstancePooling(ConfiguredLayer):
    """MIL-VT's: the class token, joined by an attention-weighted sum of the embedded patch tokens.

    (batch, 1 + patches, width) -> (batch, width + units).
    """

    def __init__(self, units: int = 256, dropout: float = 0.2, **kwargs: Any) -> None:
        super().__init__({"units": units, "dropout": dropout}, **kwargs)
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

    def compute_output_shape(self, tokens_shape: tuple) -> tuple:
        return (tokens_shape[0], tokens_shape[-1] + self.units)


@register
class TwoHeads(ConfiguredLayer):
    """MIL-VT's logit: the mean of a head on the first `split` features and one on the rest.

    In training each forecast comes from one head, drawn at random, so the expected loss is the mean of the
    two heads' losses.
    """

    def __init__(self, split: int, **kwargs: Any) -> None:
        super().__init__({"split": split}, **kwargs)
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

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return (*features_shape[:-1], 1)


@register
class GlobalAttention(keras.layers.Layer):
    """CABNet's first block: weights for the channels, then for the places. The maps keep their shape."""

    def build(self, maps_shape: tuple) -> None:
        self.dense = [keras.layers.Dense(maps_shape[-1], kind) for kind in ("relu", "sigmoid")]
        for layer in self.dense:
            layer.build((None, maps_shape[-1]))

    def call(self, maps: Any) -> Any:
        maps = maps * self.dense[1](self.dense[0](ops.mean(maps, axis=(1, 2))))[:, None, None]
        return maps * ops.sigmoid(ops.mean(maps, axis=-1, keepdims=True))

    def compute_output_shape(self, maps_shape: tuple) -> tuple:
        return maps_shape


@register
class CategoryAttention(ConfiguredLayer):
    """CABNet's second block: the maps, times the mean over classes of each class's score and map.

    A class has `detectors` channels. Its score is the mean of their maxima, and its map is their mean.
    """

    def __init__(self, classes: int = 2, detectors: int = 5, **kwargs: Any) -> None:
        super().__init__({"classes": classes, "detectors": detectors}, **kwargs)
        self.groups = classes, detectors
        self.detect = NormalizedConvolution(classes * detectors, 1, relu=True)

    def build(self, maps_shape: tuple) -> None:
        self.detect.build(maps_shape)

    def call(self, maps: Any, training: bool = False) -> Any:
        found = ops.reshape(self.detect(maps, training=training), (-1, *maps.shape[1:3], *self.groups))
        scores = ops.mean(ops.max(found, axis=(1, 2), keepdims=True), axis=-1)
        return maps * ops.mean(scores * ops.mean(found, axis=-1), axis=-1, keepdims=True)

    def compute_output_shape(self, maps_shape: tuple) -> tuple:
        return maps_shape
