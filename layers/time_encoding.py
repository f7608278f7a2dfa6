"""Time positional encoding (Hu et al., GLIM-Net, Eq. 1)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import Float32Layer, register


@register
class TimePositionalEncoding(keras.layers.Layer):
    """Eq. 1: sin(ω_q·Δt) at even q and cos(ω_q·Δt) at odd q, with ω_q = 1 / 10000^(2⌊q/2⌋ / d_model).

    Months since the first visit (batch, visits) -> (batch, visits, d_model). The angles are float32 under
    any dtype policy.

    Args:
        d_model: the width of the encoding.

    >>> [round(float(value), 3) for value in TimePositionalEncoding(4)(ops.array([[0.0, 1.0]]))[0, 1]]
    [0.841, 0.54, 0.01, 1.0]
    """

    def __init__(self, d_model: int, **kwargs: Any) -> None:
        if d_model < 1:
            raise ValueError(f"d_model must be positive, but is {d_model}.")
        super().__init__(autocast=False, **kwargs)
        self.supports_masking = True
        self.d_model = d_model

    def call(self, months: Any) -> Any:
        q = np.arange(self.d_model)
        omega = (10000.0 ** (-2 * (q // 2) / self.d_model)).astype("float32")
        angles = ops.expand_dims(ops.cast(months, "float32"), -1) * omega
        return ops.cast(ops.where(q % 2 == 0, ops.sin(angles), ops.cos(angles)), self.compute_dtype)

    def compute_output_shape(self, months_shape: tuple) -> tuple:
        return (*months_shape, self.d_model)


@register
class ElapsedMonths(Float32Layer):
    """Δt(i,1) of Eq. 1: months since the first real visit, and 0 at padding. All (batch, visits)."""

    def call(self, months: Any, present: Any) -> Any:
        # On floats, Keras's argmax uses an operation that ONNX lacks.
        index = ops.argmax(ops.cast(present > 0, "int32"), axis=1, keepdims=True)
        first = ops.take_along_axis(months, index, axis=1)
        return ops.where(present > 0, months - first, 0.0)

    def compute_output_shape(self, months_shape: tuple) -> tuple:
        return months_shape


@register
class VisitIndex(Float32Layer):
    """0, 1, 2, ... over the real visits: the positions of Table IV's "w/o TPE". All (batch, visits)."""

    def call(self, present: Any) -> Any:
        return ops.cumsum(present, axis=1) - present
