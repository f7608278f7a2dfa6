"""Finding the optic disc: a bright round patch, crossed by thick vessels that spread from it.

Brightness alone is fooled by exudates, atrophy and glare at the rim, none of which vessels spread from.
Everything is measured on logarithms of the channels, so exposure and tint drop out, and no cue has a
preferred direction or side.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.field import Field
from retinacast.data.photographs.views import Window, draw_square

Pair = tuple[np.ndarray, np.ndarray]

# The field is searched at a scale where a disc's radius is about 8 pixels, and vessels are just visible.
_SEARCH_SIZE = 128
# Fitted on the tuning half of IDRiD and GRAPE (experiments/studies/disc_accuracy.py), and rounded.
_CUE_WEIGHTS = {"patch": 2.0, "light": 1.6, "edge": 1.8, "vessels": 0.7, "spokes": 0.7, "arcades": 1.6}
# A lower peak than this, above the mean score, is as often wrong as right.
_CLEAR_SCORE = 16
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
    x, y, is_clear = (field.x, field.y, True) if field.is_crop else _search(pixels, field)
    x, y = _centre_on_edge(pixels, field, x, y)
    height, width = pixels.shape[:2]
    return Disc(float(np.clip(x, 0, width - 1)), float(np.clip(y, 0, height - 1)), is_clear)


def _search(pixels: np.ndarray, field: Field) -> Disc:
    window = Window(field.x, field.y, field.radius)
    cues, lit = _cues(*_log_channels(pixels, field, window, _SEARCH_SIZE))
    score = np.sum([_CUE_WEIGHTS[name] * cue / (cue[lit].std() + 1e-9) for name, cue in cues.items()], axis=0)
    is_clear = bool(score[lit].max() - score[lit].mean() >= _CLEAR_SCORE)
    return Disc(*_peak(np.where(lit, score, -1e3), window), is_clear)


def _log_channels(
    pixels: np.ndarray, field: Field, window: Window, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log red and log green in the window, continued smoothly beyond the field, and the field's mask."""
    lit = field.mask(window, size, margin=2).astype(np.float32)
    weight = cv2.blur(lit, (11, 11)) + 1e-4
    channels = []
    for channel in cv2.split(draw_square(pixels, window, size).astype(np.float32))[:2]:
        # The offset keeps noise in dark corners from passing for contrast.
        values = cv2.log(channel / (float((channel * lit).sum() / (lit.sum() + 1)) + 1) + 0.3)
        channels.append(np.where(lit > 0, values, cv2.blur(values * lit, (11, 11)) / weight))
    return channels[0], channels[1], lit


def _cues(red: np.ndarray, green: np.ndarray, lit: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Maps at half size that are high at a disc, and the mask of where to look."""
    closed = cv2.morphologyEx(green, cv2.MORPH_CLOSE, _round(5))
    plain = closed + cv2.morphologyEx(red, cv2.MORPH_CLOSE, _round(5))
    # The median keeps the gaps between exudates from passing for vessels.
    vessels = np.maximum(np.minimum(closed, cv2.medianBlur(green, 5)) - green, 0) * lit
    vessels /= vessels + 6 * vessels.sum() / (lit.sum() + 1) + 1e-6
    inside, bright = _half(lit), _half(plain * lit)
    near, far = (_blur(bright, sigma) / (_blur(inside, sigma) + 1e-3) for sigma in (2, 5))

    # The structure tensor gives each vessel's direction as (cos 2θ, sin 2θ), which votes along the vessel.
    dx, dy = cv2.Sobel(vessels, -1, 1, 0), cv2.Sobel(vessels, -1, 0, 1)
    cosine, sine, energy = (
        _blur(_half(part), 1) for part in (dy * dy - dx * dx, -2 * dx * dy, dx * dx + dy * dy)
    )
    energy = np.sqrt(energy * (energy + energy.mean())) ** 0.75 + 1e-9
    directions = cosine / energy, sine / energy
    slopes = _slopes(_half(plain), inside)
    cues = {
        "patch": near - far,
        "light": near,
        "edge": np.max([_votes(slopes, _ring(radius, 15)) for radius in (3.2, 4.4)], axis=0),
        "vessels": _blur(_half(vessels), 3),
        "spokes": _votes(directions, _spokes(3, 11, 37)),
        "arcades": _votes(directions, _spokes(12, 20, 61)),
    }
    mask = inside > 0.5
    return cues, mask if mask.any() else ~mask


def _centre_on_edge(pixels: np.ndarray, field: Field, x: float, y: float) -> tuple[float, float]:
    """The centre of the circle of about a disc's size across which brightness falls most evenly."""
    window = Window(x, y, field.disc_radius * _CLOSE_SIZE / (2 * _CLOSE_RADIUS))
    red, green, lit = _log_channels(pixels, field, window, _CLOSE_SIZE)
    plain = _blur(cv2.morphologyEx(red + 0.5 * green, cv2.MORPH_CLOSE, _round(7)), 1)
    dx, dy = map(_half, _slopes(plain, lit))
    rings = (_ring(share * _CLOSE_RADIUS / 2, 19) for share in (0.8, 1.0, 1.2))
    score = np.max([cv2.filter2D(dx, -1, across) + cv2.filter2D(dy, -1, down) for across, down in rings], 0)
    distance = np.hypot(*_offsets(len(score))) / (_CLOSE_RADIUS / 2)
    return _peak(score - _PULL * distance**2, window)


def _slopes(values: np.ndarray, lit: np.ndarray) -> Pair:
    """The gradient, softened so that a complete faint edge counts for more than a short sharp one."""
    dx, dy = cv2.Sobel(values, -1, 1, 0) * lit, cv2.Sobel(values, -1, 0, 1) * lit
    slope = cv2.magnitude(dx, dy)
    slope += slope.mean() + 1e-9
    return dx / slope, dy / slope


def _votes(parts: Pair, kernels: Pair) -> np.ndarray:
    first, second = (
        cv2.filter2D(part, -1, kernel, borderType=cv2.BORDER_CONSTANT)
        for part, kernel in zip(parts, kernels, strict=True)
    )
    return first + second


def _peak(score: np.ndarray, window: Window) -> tuple[float, float]:
    """Where in the picture a map of the window is highest, to a fraction of a cell."""
    size = len(score)
    row, column = np.unravel_index(score.argmax(), score.shape)

    def vertex(line: np.ndarray, index: np.intp) -> float:
        if not 0 < index < size - 1:
            return float(index)
        before, top, after = line[index - 1 : index + 2]
        return float(index + (after - before) / (2 * (2 * top - before - after) + 1e-9))

    cell, middle = 2 * window.reach / size, (size - 1) / 2
    return (
        window.x + (vertex(score[row], column) - middle) * cell,
        window.y + (vertex(score[:, column], row) - middle) * cell,
    )


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def _half(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _offsets(size: int) -> Pair:
    down, across = np.indices((size, size), dtype=np.float32) - (size - 1) / 2
    return across, down


@cache
def _round(size: int) -> np.ndarray:
    return (np.hypot(*_offsets(size)) <= size / 2).astype(np.uint8)


@cache
def _spokes(near: float, far: float, size: int) -> Pair:
    """Kernels that add up the vessels which point at their centre, from between `near` and `far`."""
    across, down = _offsets(size)
    radius, angle = np.hypot(across, down), np.arctan2(down, across)
    weight = np.exp(-((radius / far) ** 2)) * (1 - np.exp(-((radius / near) ** 2)))
    return weight * np.cos(2 * angle), weight * np.sin(2 * angle)


@cache
def _ring(radius: float, size: int) -> Pair:
    """Kernels that average the inward gradient round a circle."""
    across, down = _offsets(size)
    distance = np.hypot(across, down) + 1e-6
    ring = np.exp(-((distance - radius) ** 2))
    return -across / distance * ring / ring.sum(), -down / distance * ring / ring.sum()
