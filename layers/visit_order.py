"""Looking back from each visit over a padded history. Padding may lie anywhere in it."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.base import Float32Layer, register


def earlier(counted: Any, back: int) -> tuple[Any, Any]:
    """For each visit, the index of the `back`th counted visit before the latest one, and whether it exists.

    `counted` is 1 or 0, and all are (batch, visits). Where there is none, the index is the first one's.
    """
    rank = ops.cumsum(counted, axis=1)
    wanted = ops.maximum(rank - back, 1.0)
    index = ops.sum(ops.cast(rank[:, None, :] < wanted[:, :, None], "int32"), axis=2)
    return ops.minimum(index, ops.arange(ops.shape(counted)[1])[None, :]), rank > back


def pick(values: Any, index: Any) -> Any:
    """`values` (batch, visits, ...) at each eye's own `index` (batch, visits)."""
    batch, visits = ops.shape(index)
    rows = ops.reshape(values, (-1, *values.shape[2:]))
    return ops.take(rows, index + visits * ops.arange(batch)[:, None], axis=0)


def months_since_previous(months: Any, present: Any) -> Any:
    """The gap before each visit: 0 at the first and at padding. All are (batch, visits)."""
    index, _ = earlier(present, 1)
    return ops.where(present > 0, months - pick(months, index), 0.0)


@register
class LatestPhotograph(keras.layers.Layer):
    """(batch, visits, features) -> the same, with a visit that has no photograph given the latest one's."""

    def call(self, features: Any) -> Any:
        photographed = ops.cast(ops.any(ops.not_equal(features, 0.0), axis=-1), "float32")
        return pick(features, earlier(photographed, 0)[0])


@register
class LatestLabel(Float32Layer):
    """The latest known label at each visit, or 0 before the first. All are (batch, visits)."""

    def call(self, labels: Any, present: Any) -> Any:
        index, known = earlier(ops.cast(ops.logical_and(present > 0, labels >= 0), labels.dtype), 0)
        return ops.where(known, pick(labels, index), 0.0)


@register
class VisitTimes(Float32Layer):
    """log(1 + x) of the years followed, the years since the last visit and the visits so far: (..., 3)."""

    def call(self, elapsed_months: Any, present: Any) -> Any:
        gap_months = months_since_previous(elapsed_months, present)
        return ops.log(1 + ops.stack([elapsed_months / 12, gap_months / 12, ops.cumsum(present, 1)], -1))


@register
class Ignoring(Float32Layer):
    """Its first argument. With it, a model accepts inputs that it has no use for."""

    def call(self, kept: Any, ignored: Any) -> Any:
        return kept
