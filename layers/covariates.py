"""Numbers measured at a visit, such as eye pressure: as a token, and on a direct path to the output."""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import AdaptedLayer, register
from retinacast.layers.trend import trends
from retinacast.layers.visit_order import earlier, pick


class _Standardising(AdaptedLayer):
    LIMIT = 5.0  # standard deviations: one mistyped value must not swamp the rest of the visit

    def build(self, values_shape: tuple) -> None:
        count = values_shape[-1]
        self.mean = self.add_weight(shape=(count,), initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=(count,), initializer="ones", trainable=False, name="scale")

    def adapt(self, values: np.ndarray) -> None:
        """Take means and standard deviations from the training visits' (n, covariates) values."""
        spread = np.nanstd(values, axis=0)
        self.mean.assign(np.nanmean(values, axis=0))
        self.scale.assign(np.where(spread > 0, spread, 1.0))
        self.adapt_was_called = True

    @property
    def adapted(self) -> bool:
        return super().adapted or bool(np.any(ops.convert_to_numpy(self.scale) != 1))

    def standardised(self, values: Any) -> Any:
        """A missing value becomes 0."""
        scores = ops.where(ops.isnan(values), 0.0, (values - self.mean) / self.scale)
        return ops.clip(scores, -self.LIMIT, self.LIMIT)


@register
class CovariateEmbedding(_Standardising):
    """Numbers, NaN where missing (batch, visits, covariates) -> (batch, visits, width).

    Each is standardised and joined by a flag for "missing", so that no value has to be made up.
    `initial_stddev` should match that of whatever the result is added to, which it would else drown.
    """

    def __init__(self, width: int, initial_stddev: float = 3.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.initial_stddev = width, initial_stddev

    def build(self, values_shape: tuple) -> None:
        super().build(values_shape)
        shape = (values_shape[-1], self.width)
        normal = keras.initializers.RandomNormal(0, self.initial_stddev)
        self.kernel = self.add_weight(shape=shape, initializer=normal, name="kernel")
        self.absent = self.add_weight(shape=shape, initializer="zeros", name="absent")

    def call(self, values: Any) -> Any:
        scores = self.standardised(values)
        missing = ops.cast(ops.isnan(values), scores.dtype)
        return ops.matmul(scores, self.kernel) + ops.matmul(missing, self.absent)

    def compute_output_shape(self, values_shape: tuple) -> tuple:
        return (*values_shape[:-1], self.width)


@register
class CovariateTrends(_Standardising):
    """The standardised numbers' `trends`: (batch, visits, covariates) -> (batch, visits, 2 x covariates)."""

    def call(self, values: Any, months: Any, present: Any) -> Any:
        known = ops.cast(ops.logical_not(ops.isnan(values)), present.dtype) * ops.expand_dims(present, -1)
        return trends(self.standardised(values), known, months)


@register
class CovariateShortcut(_Standardising):
    """A term of the log-odds that is linear in each covariate's latest value and in its decayed means.

    `values` (batch, visits, covariates), `months` and `present` (batch, visits) -> (batch, visits, 1).
    Adam moves every weight at one pace, at which these few would get nowhere, so `adapt_to` starts them at
    a regression's.
    """

    DECAY_MONTHS = (6.0, 24.0)

    def build(self, values_shape: tuple) -> None:
        super().build(values_shape)
        count = values_shape[-1] * (1 + len(self.DECAY_MONTHS))
        self.slopes = self.add_weight(shape=(count,), initializer="zeros", name="slopes")
        self.intercept = self.add_weight(shape=(), initializer="zeros", name="intercept")

    def call(self, values: Any, months: Any, present: Any) -> Any:
        return (
            ops.sum(self.histories(values, months, present) * self.slopes, -1, keepdims=True) + self.intercept
        )

    def histories(self, values: Any, months: Any, present: Any) -> Any:
        """(batch, visits, 3 x covariates): each one's latest value and decayed means, or 0 without any."""
        scores, index = self.standardised(values), ops.arange(ops.shape(present)[1])
        known = ops.cast(ops.logical_not(ops.isnan(values)), scores.dtype) * ops.expand_dims(present, -1)
        months = ops.where(present > 0, months, 0.0)
        so_far = ops.cast(index[None, :] <= index[:, None], scores.dtype)
        features = []
        for score, counted in zip(
            ops.unstack(scores * known, axis=-1), ops.unstack(known, axis=-1), strict=True
        ):
            latest, _ = earlier(counted, 0)
            # Ages count from the latest value, whose weight is then 1 however old it is.
            age_months = ops.relu(pick(months, latest)[:, :, None] - months[:, None, :])
            features.append(pick(score, latest))
            for decay_months in self.DECAY_MONTHS:
                weights = ops.exp(-age_months / decay_months) * so_far * counted[:, None, :]
                features.append(
                    ops.sum(weights * score[:, None, :], -1) / ops.maximum(ops.sum(weights, -1), 1)
                )
        return ops.stack(features, -1)

    def compute_output_shape(self, values_shape: tuple) -> tuple:
        return (*values_shape[:-1], 1)
