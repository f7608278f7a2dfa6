"""Each visit's change and rate of change. It is ours: GLIM-Net has to find both through attention."""

from typing import Any

from keras import ops

from retinacast.layers.base import Float32Layer, register

# A ridge penalty, in years². It halves the slope of two visits three months apart, which is mostly noise.
_STEADYING = 1 / 32


def trends(values: Any, known: Any, months: Any) -> Any:
    """A straight line through each column's values up to each visit: its rise so far, and its slope a year.

    `values` and `known` (1 or 0) are (batch, visits, columns), and `months` (batch, visits) counts from the
    first visit. The result is (batch, visits, 2 x columns), with large values drawn in by asinh.
    """
    years = ops.expand_dims(months, -1) / 12
    count, time, value, square, product = ops.unstack(
        ops.cumsum(ops.stack([known * term for term in (1, years, values, years**2, years * values)]), axis=2)
    )
    count = ops.maximum(count, 1)
    slope = (product - time * value / count) / (ops.relu(square - time**2 / count) + _STEADYING)
    return ops.arcsinh(ops.concatenate([slope * years, slope], -1))


@register
class WithTrends(Float32Layer):
    """Photographs' features (batch, visits, n), all zero where there is none, joined by their `trends`."""

    def call(self, features: Any, months: Any) -> Any:
        known = ops.cast(ops.any(ops.not_equal(features, 0.0), axis=-1, keepdims=True), features.dtype)
        return ops.concatenate([features, trends(features, known * ops.ones_like(features), months)], -1)
