"""A hazard head: the risk of converting by any date."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from retinacast.layers.base import Float32Layer, register

USUAL_HAZARD_PER_MONTH = 0.005
_HIGHEST_LOGIT = 12.0


@register
class CumulativeRisk(Float32Layer):
    """H(t) / (1 + H(t)), for a hazard that is constant within each period. It starts at 0 and never falls.

    `overall` (batch, visits, 1) and `by_period` (batch, visits, periods) add up to each period's log hazard,
    where 0 stands for 6% a year. The last period's holds for ever. The result has the shape of
    `horizon_months` (batch, visits, horizons).

    That formula is the mean of the usual 1 - exp(-Z·H(t)) over eyes that look alike but differ by a hidden
    factor Z, a gamma frailty of variance 1. It keeps high risks from racing to certainty.

    Args:
        ends_months: where each period ends. The first begins at 0.
    """

    def __init__(self, ends_months: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ends_months = np.array(ends_months, "float32")

    def call(self, overall: Any, by_period: Any, horizon_months: Any) -> Any:
        widths = np.diff(self.ends_months, prepend=np.float32(0))
        # Left to broadcast, the sum is reordered by TensorFlow's graph optimiser into one that fails.
        logits = ops.tile(overall, (1, 1, len(widths))) + by_period
        hazards = USUAL_HAZARD_PER_MONTH * widths * ops.exp(ops.minimum(logits, _HIGHEST_LOGIT))
        passed = ops.relu((ops.expand_dims(horizon_months, -1) - (self.ends_months - widths)) / widths)
        passed = ops.minimum(passed, np.array([1] * (len(widths) - 1) + [1e9], "float32"))
        return 1 - 1 / (1 + ops.sum(passed * ops.expand_dims(hazards, 2), axis=-1))

    def compute_output_shape(self, overall_shape: tuple, horizon_months_shape: tuple) -> tuple:
        return horizon_months_shape
