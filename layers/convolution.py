"""A convolution with batch normalisation."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register

EPSILON = 1e-3
MOMENTUM = 0.9
INITIALIZER = "he_uniform"


def rectified(maps: Any, guided: bool = False) -> Any:
    """ReLU. If `guided`, only positive gradients pass back through it (Springenberg et al., 2015)."""
    return _guided_relu(maps) if guided else tf.nn.relu(maps)


@tf.custom_gradient
def _guided_relu(maps: Any) -> Any:
    return tf.nn.relu(maps), lambda upstream: tf.nn.relu(upstream) * tf.cast(maps > 0, upstream.dtype)


def _normalized(maps: Any, gamma: Any, beta: Any) -> tuple[Any, Any, Any]:
    """Batch normalisation, with the mean and unbiased variance that it used: those of all devices' maps."""
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return tf.compat.v1.nn.fused_batch_norm(maps, gamma, beta, epsilon=EPSILON)
    exact = tf.cast(maps, "float32")
    rows = tf.reshape(exact, (-1, maps.shape[-1]))
    own = tf.stack([tf.reduce_sum(part, axis=0) for part in (tf.ones_like(rows), rows, tf.square(rows))])
    count, total, squares = tf.unstack(replica.all_reduce("sum", own), 3)
    mean = total / count
    variance = tf.maximum(squares / count - tf.square(mean), 0.0)
    normalized = tf.nn.batch_normalization(exact, mean, variance, beta, gamma, EPSILON)
    return tf.cast(normalized, maps.dtype), mean, variance * count / tf.maximum(count - 1, 1.0)


@register
class NormalizedConvolution(ConfiguredLayer):
    """Conv2D ("same" padding, no bias), BatchNormalization and perhaps ReLU, as one layer.

    The result is that of the Keras layers. Training uses TensorFlow's fused normalisation, which
    `keras.ops` lacks, and inference folds the normalisation into the kernel.
    """

    def __init__(
        self,
        filters: int,
        window: int | tuple[int, int],
        stride: int = 1,
        relu: bool = False,
        *,
        initializer: str = INITIALIZER,
        momentum: float = MOMENTUM,
        **kwargs: Any,
    ) -> None:
        arguments = {"filters": filters, "window": window, "stride": stride, "relu": relu}
        super().__init__({**arguments, "initializer": initializer, "momentum": momentum}, **kwargs)
        self.initializer, self.momentum = initializer, momentum
        self.filters, self.stride, self.relu = filters, stride, relu
        self.window = (window, window) if isinstance(window, int) else tuple(window)

    def build(self, input_shape: tuple) -> None:
        shape = (*self.window, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape=shape, initializer=self.initializer, name="kernel")
        each = (self.filters,)

        def statistic(name: str, start: str, trainable: bool) -> keras.Variable:
            # Under mixed precision these stay float32.
            return self.add_weight(each, start, trainable=trainable, autocast=False, name=name)

        self.gamma, self.beta = statistic("gamma", "ones", True), statistic("beta", "zeros", True)
        self.mean = statistic("moving_mean", "zeros", False)
        self.variance = statistic("moving_variance", "ones", False)

    def call(self, maps: Any, training: bool = False, guided: bool = False) -> Any:
        if training and self.trainable:
            maps = self._convolved(maps, self.kernel)
            maps, mean, variance = _normalized(maps, self.gamma, self.beta)
            self.mean.assign(self.momentum * self.mean + (1 - self.momentum) * mean)
            self.variance.assign(self.momentum * self.variance + (1 - self.momentum) * variance)
        else:
            scale = self.gamma * ops.rsqrt(self.variance + EPSILON)
            kernel = ops.cast(ops.cast(self.kernel, "float32") * scale, maps.dtype)
            maps = self._convolved(maps, kernel)
            maps = tf.nn.bias_add(maps, ops.cast(self.beta - self.mean * scale, maps.dtype))
        return rectified(maps, guided) if self.relu else maps

    def _convolved(self, maps: Any, kernel: Any) -> Any:
        """Tiny maps are padded first: with oneDNN's padding, the kernel's gradient is 50 times slower."""
        sides = maps.shape[1:3]
        if self.window == (1, 1):
            # At some sizes, oneDNN's strided 1 x 1 convolution corrupts memory in its kernel's gradient.
            return ops.conv(maps[:, :: self.stride, :: self.stride] if self.stride > 1 else maps, kernel)
        if None in sides or min(sides) > max(self.window):
            return ops.conv(maps, kernel, self.stride, "same")
        margins = [
            max((-(-side // self.stride) - 1) * self.stride + window - side, 0)
            for side, window in zip(sides, self.window, strict=True)
        ]
        padded = tf.pad(maps, [(0, 0), *((margin // 2, margin - margin // 2) for margin in margins), (0, 0)])
        return ops.conv(padded, kernel, self.stride, "valid")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, _ = input_shape
        return (batch, *(side and -(-side // self.stride) for side in sides), self.filters)
