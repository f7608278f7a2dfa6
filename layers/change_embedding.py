"""An embedding of what has changed since the first visit. The paper has none."""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import Float32Layer, built, register
from retinacast.layers.image_embedding import MultiScaleEmbedding
from retinacast.layers.visit_embedding import EachPhotograph
from retinacast.layers.visit_order import earlier, pick

_LUMINANCE = np.array([[0.299], [0.587], [0.114]], "float32")
# Added before a logarithm, so that noise in dark pixels is no great change.
_BLACK_LEVEL = 16.0
_CLEAR_CHANGE_LEVELS = 10.0
_LOOK_BACK, _PATCH, _LARGEST_SIDE = 4, 5, 63
_FAR_BACK = 10**6
_PIXEL_WIDTHS, _PLACE_WIDTH = (32, 8), 96


def _log(pixels: Any) -> Any:
    return ops.log(pixels + _BLACK_LEVEL)


@register
class ChangeEmbedding(Float32Layer):
    """Each photograph with its difference from the eye's first, to which it must already be aligned.

    `images` (batch, visits, size, size, 3) in 0..255, with `months` and `present` (batch, visits) ->
    (batch, visits, output_dim), all zero where there is no photograph. It is the sum of `ChangedPlaces`
    and, unless `cnn_width` is 0, the paper's network on the photograph and its log-ratio to the first.
    """

    def __init__(self, output_dim: int, cnn_width: int, places: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_dim = output_dim
        self.places = ChangedPlaces(output_dim, places)
        self.whole = EachPhotograph(MultiScaleEmbedding(cnn_width, output_dim)) if cnn_width else None

    def build(self, images_shape: tuple) -> None:
        self.places.build(images_shape)
        if self.whole is not None:
            self.whole.build((*images_shape[:-1], 6))

    def call(self, images: Any, months: Any, present: Any, training: bool = False) -> Any:
        photographed = ops.cast(ops.logical_and(present > 0, ops.max(images, axis=(2, 3, 4)) > 0), "float32")
        first, _ = earlier(photographed, _FAR_BACK)
        features = self.places(images, months, photographed, first)
        if self.whole is not None:
            ratio = _log(images) - _log(pick(images, first))
            both = ops.concatenate([images, 127.5 + 255 * ratio], axis=-1)
            features += ops.cast(self.whole(both, photographed, training=training), "float32")
        return ops.where(photographed[..., None] > 0, features, 0.0)

    def compute_output_shape(self, images_shape: tuple) -> tuple:
        return (*images_shape[:2], self.output_dim)


@register
class ChangedPlaces(Float32Layer):
    """A close look at the few places whose brightness has moved most steadily up to each visit.

    Noise comes and goes, while a lesion keeps its direction, so places are ranked by a soft Mann-Kendall
    statistic. A small network then reads each 5 x 5 patch in the first photograph and the latest four,
    with their times. Arguments are those of `ChangeEmbedding`, and `first` (batch, visits) indexes a visit.
    """

    def __init__(self, output_dim: int, places: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.places = output_dim, places
        dense = keras.layers.Dense
        self.pixel_in = built(dense(_PIXEL_WIDTHS[0], "relu"), 9 + _LOOK_BACK)
        self.pixel_out = built(dense(_PIXEL_WIDTHS[1], "relu"), _PIXEL_WIDTHS[0])
        self.place_in = built(dense(_PLACE_WIDTH, "relu"), _PATCH**2 * _PIXEL_WIDTHS[1])
        self.place_out = built(dense(_PLACE_WIDTH, "relu"), _PLACE_WIDTH)
        self.pixel_times = built(dense(_PIXEL_WIDTHS[0]), _LOOK_BACK)
        self.place_times = built(dense(_PLACE_WIDTH), _LOOK_BACK)
        self.projection = built(dense(output_dim), 2 * _PLACE_WIDTH)

    def build(self, images_shape: tuple) -> None:
        self.shrink = -(-images_shape[2] // _LARGEST_SIDE)
        self.side = images_shape[2] // self.shrink

    def call(self, images: Any, months: Any, photographed: Any, first: Any) -> Any:
        (batch, visits), area = ops.shape(months), self.side**2
        images = ops.reshape(images, (-1, *images.shape[2:]))
        if self.shrink > 1:
            images = ops.average_pool(images, self.shrink, self.shrink)
        colours = ops.reshape(images, (-1, 3))
        luminance = ops.reshape(ops.matmul(colours, _LUMINANCE), (batch, visits, area))
        before = [earlier(photographed, back) for back in range(_LOOK_BACK + 1)]
        patches = self._patches(self._trend(luminance, photographed, before))

        def at(values: Any, visit: Any) -> Any:
            starts = ops.reshape(visit + visits * ops.arange(batch)[:, None], (-1, 1)) * area
            return ops.take(values, ops.reshape(starts + patches, (-1,)), axis=0)

        levels, recent = ops.reshape(luminance, (-1, 1)), [index for index, _ in before[:_LOOK_BACK]]
        now, then, level_then = at(colours, recent[0]), at(colours, first), _log(at(levels, first))
        ratios = [_log(now) - _log(then), *(_log(at(levels, visit)) - level_then for visit in recent)]
        pixels = ops.concatenate([now / 64 - 2, then / 64 - 2, *(2 * ratio for ratio in ratios)], axis=-1)
        elapsed = ops.stack([pick(months, visit) - pick(months, first) for visit in recent], axis=-1)
        times = ops.reshape(1.5 * ops.log(1 + ops.maximum(elapsed, 0.0)) - 2, (-1, _LOOK_BACK))

        hidden = ops.reshape(self.pixel_in(pixels), (-1, self.places * _PATCH**2, _PIXEL_WIDTHS[0]))
        hidden = ops.reshape(hidden * (1 + 0.3 * self.pixel_times(times))[:, None], (-1, _PIXEL_WIDTHS[0]))
        hidden = ops.reshape(self.pixel_out(hidden), (-1, self.places, _PATCH**2 * _PIXEL_WIDTHS[1]))
        hidden = self.place_out(self.place_in(hidden) + self.place_times(times)[:, None])
        pooled = ops.concatenate([ops.max(hidden, axis=1), ops.mean(hidden, axis=1)], axis=-1)
        # The first photograph has no change, and so no places: it gets the projection's bias.
        pooled = ops.where(ops.reshape(before[1][1], (-1, 1)), pooled, 0.0)
        return ops.reshape(ops.cast(self.projection(pooled), "float32"), (batch, visits, self.output_dim))

    def _trend(self, luminance: Any, photographed: Any, before: list[tuple[Any, Any]]) -> Any:
        """The smoothed statistic's size at each pixel, up to each visit: (batch · visits, side, side)."""
        # Looking back past the first photograph finds it again, which `exists` keeps from counting twice.
        steps = sum(
            ops.tanh((luminance - pick(luminance, index)) / _CLEAR_CHANGE_LEVELS)
            * (ops.cast(exists, "float32") * photographed)[..., None]
            for index, exists in before[1:]
        )
        trend = ops.reshape(ops.cumsum(steps, axis=1), (-1, self.side))
        blur = sum(w * np.eye(self.side, k=k - 2, dtype="float32") for k, w in enumerate((1, 4, 5, 4, 1)))
        across = ops.reshape(ops.matmul(trend, blur), (-1, self.side, self.side))
        return ops.abs(ops.matmul(blur, across))

    def _patches(self, trend: Any) -> Any:
        """The pixels around each of the highest peaks, by index: (batch · visits, places · 25)."""
        # With the columns as channels, pooling is vectorised. It takes one axis at a time.
        highest = trend
        for _ in range(2):
            highest = ops.swapaxes(ops.max_pool(highest[:, None], (1, _PATCH), 1, "same")[:, 0], 1, 2)
        peaks = ops.where(trend >= highest, trend, 0.0)
        _, centres = ops.top_k(ops.reshape(peaks, (-1, self.side**2)), self.places)
        reach = np.arange(_PATCH, dtype="int32") - _PATCH // 2
        rows = ops.clip(centres[..., None] // self.side + reach, 0, self.side - 1)
        columns = ops.clip(centres[..., None] % self.side + reach, 0, self.side - 1)
        return ops.reshape(rows[..., None] * self.side + columns[..., None, :], (-1, self.places * _PATCH**2))
