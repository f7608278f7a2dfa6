"""AG-CNN's attention network and guided classifier (Li et al., CVPR 2019). DeepGF uses the former too."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.base import build_in_sequence, register
from retinacast.layers.image_embedding import MultiScaleBlock, NormalizedConvolution


def _resized(maps: Any, like: Any) -> Any:
    if maps.shape[1:3] == like.shape[1:3]:
        return maps
    return ops.cast(ops.image.resize(maps, tuple(like.shape[1:3])), maps.dtype)


@register
class ResidualBlock(keras.layers.Layer):
    """Two 3 x 3 convolutions and a shortcut."""

    def __init__(self, filters: int, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = NormalizedConvolution(filters, 3, stride, relu=True)
        self.second = NormalizedConvolution(filters, 3)
        self.shortcut = NormalizedConvolution(filters, 1, stride) if stride > 1 else None

    def build(self, input_shape: tuple) -> None:
        build_in_sequence([self.first, self.second], input_shape)
        if self.shortcut is not None:
            self.shortcut.build(input_shape)

    def call(self, maps: Any, training: bool = False) -> Any:
        shortcut = maps if self.shortcut is None else self.shortcut(maps, training=training)
        return ops.relu(self.second(self.first(maps, training=training), training=training) + shortcut)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.first.compute_output_shape(input_shape)


@register
class AttentionMap(keras.layers.Layer):
    """Where to look: (batch, size, size, 3) in -1..1 -> (batch, size, size, 1) in 0..1.

    Four stages of `depth` residual blocks are each projected and brought to an eighth of the size. Four
    convolutions and two transposed ones make a map of half the size, which is then enlarged.
    """

    def __init__(self, width: int = 64, depth: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, conv, layers = width, NormalizedConvolution, keras.layers
        self.stem = conv(width, 7, 2, relu=True)
        self.stages = [
            [ResidualBlock(width << stage, 2 if stage and not block else 1) for block in range(depth)]
            for stage in range(4)
        ]
        self.projections = [layers.Conv2D(2 * width, 1, activation="relu") for _ in self.stages]
        self.mixing = [
            conv(filters * width, window, relu=True) for filters, window in ((1, 1), (2, 3), (1, 1), (2, 3))
        ]
        self.rising = [
            layers.Conv2DTranspose(max(width // 4, 1), 4, 2, "same", activation="relu"),
            layers.Conv2DTranspose(1, 4, 2, "same", activation="sigmoid"),
        ]

    def build(self, input_shape: tuple) -> None:
        shape = build_in_sequence([self.stem], (None, None, None, 3))
        for stage, projection in zip(self.stages, self.projections, strict=True):
            shape = build_in_sequence(stage, shape)
            projection.build(shape)
        build_in_sequence([*self.mixing, *self.rising], (None, None, None, 8 * self.width))

    def call(self, images: Any, training: bool = False) -> Any:
        maps, scales = ops.max_pool(self.stem(images, training=training), 3, 2, "same"), []
        for stage, projection in zip(self.stages, self.projections, strict=True):
            for block in stage:
                maps = block(maps, training=training)
            scales.append(projection(maps))
        maps = ops.concatenate([_resized(scale, scales[1]) for scale in scales], axis=-1)
        for layer in self.mixing:
            maps = layer(maps, training=training)
        return _resized(self.rising[1](self.rising[0](maps)), images)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], 1)


@register
class GuidedClassifier(keras.layers.Layer):
    """AG-CNN's classifier, run twice: under the attention map, then under the areas that mattered.

    `images` (batch, size, size, 3) in -1..1, with their `attention` maps -> (batch, head_width / 2).
    A map M multiplies the input by 0.2 + 0.8·M, and the last block's features by 0.5 + 0.5·M. The second
    map comes from guided backpropagation of the first pass's features to its input.
    """

    def __init__(self, width: int = 64, head_width: int = 256, dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stem = NormalizedConvolution(width, 7, 2, relu=True)
        sizes = ((width, 1), (2 * width, 2), (2 * width, 2), (4 * width, 2))
        self.blocks = [MultiScaleBlock(filters, stride) for filters, stride in sizes]
        self.dense = [keras.layers.Dense(units, "relu") for units in (head_width, max(head_width // 2, 1))]
        self.dropout = keras.layers.Dropout(dropout)

    def build(self, images_shape: tuple) -> None:
        shape = build_in_sequence([self.stem, *self.blocks], (None, None, None, 3))
        build_in_sequence(self.dense, (None, shape[-1]))

    def call(self, images: Any, attention: Any, training: bool = False) -> Any:
        areas = self._areas(images, ops.stop_gradient(attention))
        return self._features(images, attention * (0.5 + 0.5 * areas), training)

    def _features(self, images: Any, mask: Any, training: bool, guided: bool = False) -> Any:
        maps = self.stem(images * (0.2 + 0.8 * mask), training=training, guided=guided)
        maps = ops.max_pool(maps, 3, 2, "same")
        for block in self.blocks:
            maps = block(maps, training=training, guided=guided)
        pooled = ops.mean(maps * (0.5 + 0.5 * _resized(mask, maps)), axis=(1, 2))
        return self.dense[1](self.dropout(self.dense[0](pooled), training=training))

    def _areas(self, images: Any, attention: Any) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            # With the moving statistics, so that a picture's map is independent of the others in its batch.
            evidence = ops.sum(self._features(images, attention, False, guided=True))
        gradient = ops.cast(ops.stop_gradient(tape.gradient(evidence, images)), "float32")
        drive = ops.mean(ops.relu(gradient), axis=-1, keepdims=True)
        return ops.cast(drive / (ops.max(drive, axis=(1, 2, 3), keepdims=True) + 1e-12), images.dtype)

    def compute_output_shape(self, images_shape: tuple) -> tuple:
        return (images_shape[0], self.dense[1].units)
