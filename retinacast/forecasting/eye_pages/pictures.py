"""An eye's photographs as its page shows them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import matplotlib
import numpy as np

from retinacast.data.photographs.preparation import Prepared, PreparedFrame, to_original
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.records import Photograph

_SIDE = 640
_MOST_OPAQUE = 0.6


@dataclass(frozen=True)
class Picture:
    """A photograph, perhaps reduced, with the `window` on it that the model sees."""

    pixels: np.ndarray
    window: Window
    prepared: Prepared

    @classmethod
    def of(cls, prepared: Prepared) -> Self:
        stacked = isinstance(prepared, PreparedFrame)
        pixels = prepared.pixels() if stacked else read_photograph(prepared.photograph.path, _SIDE)
        height, width = pixels.shape[:2]
        return cls(pixels, prepared.window.scaled(width / prepared.width, height / prepared.height), prepared)

    @property
    def has_close_up(self) -> bool:
        """Whether the model sees only a small part, as it does of a whole photograph's disc."""
        return self.window.reach < 0.3 * min(self.pixels.shape[:2])

    def whole(self, size: int) -> np.ndarray:
        height, width = self.pixels.shape[:2]
        return draw_square(
            self.pixels, Window((width - 1) / 2, (height - 1) / 2, max(width, height) / 2), size
        )

    def close_up(self, size: int) -> np.ndarray:
        return draw_square(self.pixels, self.window, size)

    def under(self, heat: np.ndarray) -> "Picture":
        """The photograph under a map of its view (rows, columns) in 0..1, carried back onto it."""
        carried = to_original(heat, self.prepared, self.pixels.shape).clip(0, 1)
        # Blue to yellow-green, and a grey photograph beneath: a fundus is itself red and yellow.
        colours = matplotlib.colormaps["viridis"](carried)[..., :3] * 255
        grey = cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)[..., None]
        opacity = _MOST_OPAQUE * np.sqrt(carried)[..., None]
        blended = np.rint((1 - opacity) * grey + opacity * colours).astype(np.uint8)
        return Picture(blended, self.window, self.prepared)


Pictures = Mapping[Photograph, Picture]


class _ReadWhenAsked(Pictures):
    """A page shows few of a long history's photographs, and each takes over a megabyte."""

    def __init__(self, prepared: Mapping[Photograph, Prepared]) -> None:
        self._prepared = prepared
        self._read = cache(lambda photograph: Picture.of(prepared[photograph]))

    def __getitem__(self, photograph: Photograph) -> Picture:
        return self._read(photograph)

    def __contains__(self, photograph: object) -> bool:
        return photograph in self._prepared

    def __iter__(self) -> Iterator[Photograph]:
        return iter(self._prepared)

    def __len__(self) -> int:
        return len(self._prepared)


def pictures_of(prepared: Mapping[Photograph, Prepared]) -> Pictures:
    return _ReadWhenAsked(prepared)
