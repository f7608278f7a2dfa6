"""The polar transform (Eq. 13) inside a model, for one that sees both the picture and its polar image."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.configured import register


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

    def compute_output_shape(self, images_shape: tuple) -> tuple:
        return images_shape
