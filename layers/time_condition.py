"""C-GLIM-Net's time condition (Hu et al., Section III-F and Figure 3).

Every token of a prefix carries the same horizon, so each (prefix, horizon) pair is its own pass through
the transformer. A pair is asked for where its visit is real and its horizon is not negative.
"""

from typing import Any

from keras import ops

from retinacast.layers.base import Float32Layer, register


def _pairs(horizon_months: Any, present: Any) -> tuple[Any, Any]:
    """Each pass's (eye, visit, horizon) indices, and which pairs were asked for."""
    asked = ops.logical_and(horizon_months >= 0, ops.expand_dims(present, -1) > 0)
    # Keras's layers can't take an empty batch, so if nothing is asked the first pair stands in.
    first = ops.reshape(ops.arange(ops.size(asked)) == 0, ops.shape(asked))
    run = ops.logical_or(asked, ops.logical_and(first, ops.logical_not(ops.any(asked))))
    return ops.cast(ops.transpose(ops.convert_to_tensor(ops.nonzero(run))), "int32"), asked


@register
class TimeCondition(Float32Layer):
    """Make a pass of each pair, with the scaled Δt(j,i) joined to every image and label token.

    `scale` "linear" gives Δt / 24 months. "log" gives 4·log((1 + Δt / 12 months) / 2), which is 0 at a year,
    tells short horizons apart, and is large enough to be noticed as one feature among many.

    `images` and `labels` (batch, visits, d_model - 1), `months` and `present` (batch, visits) and
    `horizon_months` (batch, visits, horizons) -> images and labels (passes, visits, d_model), and months
    and present (passes, visits), in which the visits after the prefix are padding.
    """

    def __init__(self, scale: str = "linear", **kwargs: Any) -> None:
        if scale not in ("linear", "log"):
            raise ValueError(f"scale must be 'linear' or 'log', but is {scale!r}.")
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, images: Any, labels: Any, months: Any, present: Any, horizon_months: Any) -> tuple:
        pairs, _ = _pairs(horizon_months, present)
        _, visits, horizons = ops.shape(horizon_months)
        eye, last, horizon = pairs[:, 0], pairs[:, 1], pairs[:, 2]
        condition = ops.take(ops.reshape(horizon_months, (-1,)), (eye * visits + last) * horizons + horizon)
        images, labels, months, present = (
            ops.take(x, eye, axis=0) for x in (images, labels, months, present)
        )
        condition = ops.maximum(condition, 0.0)  # A stand-in pair's is negative.
        scaled = condition / 24 if self.scale == "linear" else 4 * ops.log((1 + condition / 12) / 2)
        column = ops.ones_like(images[..., :1]) * scaled[:, None, None]
        in_prefix = ops.cast(ops.arange(visits)[None, :] <= last[:, None], present.dtype)
        images, labels = ops.concatenate([images, column], -1), ops.concatenate([labels, column], -1)
        return images, labels, months, present * in_prefix

    def compute_output_shape(self, images_shape: tuple) -> tuple:
        _, visits, width = images_shape
        return (None, visits, width + 1), (None, visits, width + 1), (None, visits), (None, visits)


@register
class CollectPasses(Float32Layer):
    """Each pass's forecast at the end of its prefix: (passes, visits) -> (batch, visits, horizons).

    Pairs that were not asked for are 0.
    """

    def call(self, risks: Any, present: Any, horizon_months: Any) -> Any:
        pairs, asked = _pairs(horizon_months, present)
        latest = ops.take_along_axis(risks, pairs[:, 1:2], axis=1)[:, 0]
        return ops.where(asked, ops.scatter(pairs, latest, ops.shape(horizon_months)), 0.0)

    def compute_output_shape(self, risks_shape: tuple, horizon_months_shape: tuple) -> tuple:
        return horizon_months_shape


@register
class EachPass(Float32Layer):
    """`values` (batch, visits, ...) repeated for each pass of their eye: (passes, visits, ...)."""

    def call(self, values: Any, present: Any, horizon_months: Any) -> Any:
        return ops.take(values, _pairs(horizon_months, present)[0][:, 0], axis=0)

    def compute_output_shape(self, values_shape: tuple) -> tuple:
        return (None, *values_shape[1:])
