"""GLIM-Net's convolutional input embedding: the multi-scale network of DeepGF (Li et al., 2020)."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.base import build_in_sequence, register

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
class NormalizedConvolution(keras.layers.Layer):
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
        super().__init__(**kwargs)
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


@register
class MultiScaleBlock(keras.layers.Layer):
    """Four branches at the input's width, joined, projected to `filters` and added to a shortcut.

    (batch, height, width, channels) -> (batch, height / stride, width / stride, filters).
    `convolution` holds keyword arguments of `NormalizedConvolution`.
    """

    def __init__(
        self, filters: int, stride: int = 1, convolution: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.stride = filters, stride
        self._convolution: Any = partial(NormalizedConvolution, **(convolution or {}))

    def build(self, input_shape: tuple) -> None:
        width, stride, conv = input_shape[-1], self.stride, self._convolution
        self.branches = [
            [conv(width, 3, stride, relu=True), conv(width, 3)],
            [conv(width, 3, stride)],
            [conv(width, (5, 1)), conv(width, (1, 5), stride)],
            [conv(width, (7, 1)), conv(width, (1, 7), stride)],
        ]
        for branch in self.branches:
            for layer in branch:
                layer.build(input_shape)
        self.projection = conv(self.filters, 1)
        self.projection.build((*input_shape[:-1], 4 * width))
        self.shortcut = None
        if stride != 1 or width != self.filters:
            self.shortcut = conv(self.filters, 1, stride)
            self.shortcut.build(input_shape)

    def call(self, maps: Any, training: bool = False, guided: bool = False) -> Any:
        scales = []
        for branch in self.branches:
            scale = maps
            for layer in branch:
                scale = layer(scale, training=training, guided=guided)
            scales.append(scale)
        shortcut = maps if self.shortcut is None else self.shortcut(maps, training=training)
        return rectified(
            self.projection(ops.concatenate(scales, axis=-1), training=training) + shortcut, guided
        )

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, _ = input_shape
        return (batch, *(side and -(-side // self.stride) for side in sides), self.filters)


@register
class MultiScaleEmbedding(keras.layers.Layer):
    """A 7x7 convolution, a max-pool, four multi-scale blocks and a global average.

    (batch, size, size, 3) in 0..255 -> (batch, output_dim).

    Args:
        width: the filters of the first convolution and block. Each further block doubles them.
        output_dim: the filters of the last block.
        blocks: how many there are. Each but the first halves the map's sides.
        stem_stride: the pixels for each cell of the first block: 4; or for a small picture 2, with an
            unstrided convolution; or 1, with no pooling either.
        centre_pixels: whether pixels are scaled to -1..1, or else to 0..1.
        initializer, momentum: those of each kernel and of each batch normalisation.

    >>> tuple(MultiScaleEmbedding(width=4, output_dim=16, blocks=2)(ops.ones((2, 32, 32, 3))).shape)
    (2, 16)
    """

    def __init__(
        self,
        width: int = 64,
        output_dim: int = 512,
        *,
        blocks: int = 4,
        stem_stride: int = 4,
        centre_pixels: bool = True,
        initializer: str = INITIALIZER,
        momentum: float = MOMENTUM,
        **kwargs: Any,
    ) -> None:
        if blocks < 1:
            raise ValueError(f"blocks must be at least 1, but is {blocks}.")
        if stem_stride not in (1, 2, 4):
            raise ValueError(f"stem_stride must be 1, 2 or 4, but is {stem_stride}.")
        convolution: dict[str, Any] = {"initializer": initializer, "momentum": momentum}
        super().__init__(**kwargs)
        self.output_dim, self.centre_pixels, self.pools = output_dim, centre_pixels, stem_stride > 1
        self.stem = NormalizedConvolution(width, 7, 2 if stem_stride == 4 else 1, relu=True, **convolution)
        filters = [*(width * 2**n for n in range(blocks - 1)), output_dim]
        self.blocks = [MultiScaleBlock(own, 2 if n else 1, convolution) for n, own in enumerate(filters)]

    def build(self, input_shape: tuple) -> None:
        build_in_sequence([self.stem, *self.blocks], (None, None, None, input_shape[-1]))

    def feature_maps(self, images: Any, training: bool = False) -> list[Any]:
        """Each block's output: by default from a quarter of the image's size down to a 32nd."""
        images = ops.cast(images, self.compute_dtype)
        pixels = images / 127.5 - 1 if self.centre_pixels else images / 255
        stem = self.stem(pixels, training=training)
        maps = [ops.max_pool(stem, 3, 2, "same") if self.pools else stem]
        for block in self.blocks:
            maps.append(block(maps[-1], training=training))
        return maps[1:]

    def call(self, images: Any, training: bool = False) -> Any:
        return ops.mean(self.feature_maps(images, training)[-1], axis=(1, 2))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.output_dim)


@register
class MultiScaleMap(MultiScaleEmbedding):
    """The embedding, and the third block's map (batch, size / 16, size / 16, 4·`width`)."""

    def call(self, images: Any, training: bool = False) -> Any:
        *_, finer, last = self.feature_maps(images, training)
        return ops.mean(last, axis=(1, 2)), finer

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        sides = (-(-side // 16) for side in input_shape[1:3])
        return super().compute_output_shape(input_shape), (input_shape[0], *sides, self.blocks[2].filters)
