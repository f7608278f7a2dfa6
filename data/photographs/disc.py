"""Finding the optic disc: roughly where it is, and then the centre of its edge."""

from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.field import Field
from retinacast.data.photographs.filters import (
    blur,
    half,
    log_channels,
    offsets,
    peak,
    ring,
    round_kernel,
    slopes,
)
from retinacast.data.photographs.search import search_disc
from retinacast.data.photographs.views import Window

# A search whose peak is lower than this is as often wrong as right.
_CLEAR_SCORE = 16
# Cutting a photograph to a rectangle takes away vessels and leaves exudates. The vessels that are left then
# count for more, and a second peak of nearly the same height is a doubt.
_VESSELS_IF_CUT = 2
_TIE = 0.9
# The neighbourhood is then drawn again with a disc's radius at 12 pixels, to centre on the disc's edge.
_CLOSE_SIZE = 60
_CLOSE_RADIUS = 12
# The cost of moving by one disc radius in that second step.
_PULL = 0.15


class Disc(NamedTuple):
    """The best guess at the disc's centre, and whether it stood out from the rest of the picture."""

    x: float
    y: float
    is_clear: bool


def find_disc(pixels: np.ndarray, field: Field) -> Disc:
    """The disc in an RGB picture. A disc crop is trusted to have it somewhere near the middle."""
    x, y, is_clear = field.x, field.y, True
    if not field.is_crop:
        is_cut = field.shape == "rectangle"
        if is_cut:
            x, y, score, runner_up = search_disc(pixels, field, field.disc_radius, _VESSELS_IF_CUT)
        else:
            x, y, score, runner_up = field.peak or search_disc(pixels, field, field.disc_radius)
        is_clear = score >= _CLEAR_SCORE and not (is_cut and runner_up > _TIE * score)
    x, y = _centre_on_edge(pixels, field, x, y)
    height, width = pixels.shape[:2]
    return Disc(float(np.clip(x, 0, width - 1)), float(np.clip(y, 0, height - 1)), is_clear)


def _centre_on_edge(pixels: np.ndarray, field: Field, x: float, y: float) -> tuple[float, float]:
    """The centre of the circle of about a disc's size across which brightness falls most evenly."""
    window = Window(x, y, field.disc_radius * _CLOSE_SIZE / (2 * _CLOSE_RADIUS))
    red, green, lit = log_channels(pixels, field, window, _CLOSE_SIZE)
    plain = blur(cv2.morphologyEx(red + 0.5 * green, cv2.MORPH_CLOSE, round_kernel(7)), 1)
    dx, dy = map(half, slopes(plain, lit))
    rings = (ring(share * _CLOSE_RADIUS / 2, 19) for share in (0.8, 1.0, 1.2))
    score = np.max([cv2.filter2D(dx, -1, across) + cv2.filter2D(dy, -1, down) for across, down in rings], 0)
    distance = np.hypot(*offsets(len(score))) / (_CLOSE_RADIUS / 2)
    return peak(score - _PULL * distance**2, window)
