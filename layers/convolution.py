"""A convolution with batch normalisation."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register

EPSILON = 1e-3
MOMENTUM = 0.9


@register
class NormalizedConvolution(ConfiguredLayer):
    """Conv2D ("same" padding, no bias), BatchNormalization and perhaps ReLU, as one layer.

    The result is that of the Keras layers. Training uses TensorFlow's fused normalisation, which
    `keras.ops` lacks, and inference folds the normalisation into the kernel.
    """

    def __init__(
        self, filters: int, window: int | tuple[int, int], stride: int = 1, relu: bool = False, **kwargs: Any
    ) -> None:
        super().__init__({"filters": filters, "window": window, "stride": stride, "relu": relu}, **kwargs)
        self.filters, self.stride, self.relu = filters, stride, relu
        self.window = (window, window) if isinstance(window, int) else tuple(window)

    def build(self, input_shape: tuple) -> None:
        shape = (*self.window, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape=shape, initializer="he_uniform", name="kernel")
        each = (self.filters,)
        self.gamma = self.add_weight(shape=each, initializer="ones", name="gamma")
        self.beta = self.add_weight(shape=each, initializer="zeros", name="beta")
        self.mean = self.add_weight(shape=each, initializer="zeros", trainable=False, name="moving_mean")
        self.variance = self.add_weight(
            shape=each, initializer="ones", trainable=False, name="moving_variance"
        )

    def call(self, maps: Any, training: bool = False) -> Any:
        if training and self.trainable:
            maps = ops.conv(maps, self.kernel, self.stride, "same")
            maps, mean, variance = tf.compat.v1.nn.fused_batch_norm(
                maps, self.gamma, self.beta, epsilon=EPSILON
            )
            self.mean.assign(MOMENTUM * self.mean + (1 - MOMENTUM) * mean)
            self.variance.assign(MOMENTUM * self.variance + (1 - MOMENTUM) * variance)
        else:
            scale = self.gamma * ops.rsqrt(self.variance + EPSILON)
            maps = ops.conv(maps, self.kernel * scale, self.stride, "same") + (self.beta - self.mean * scale)
        return keras.activations.relu(maps) if self.relu else maps

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, _ = input_shape
        return (batch, *(side and -(-side // self.stride) for side in sides), self.filters)
