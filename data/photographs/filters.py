"""Small filters for finding discs. They work on logarithms of the channels, so exposure and tint drop out."""

from functools import cache

import cv2
import numpy as np

from retinacast.data.photographs.outline import Outline
from retinacast.data.photographs.views import Window, draw_square

Pair = tuple[np.ndarray, np.ndarray]


def log_channels(
    pixels: np.ndarray, field: Outline, window: Window, size: int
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


def slopes(values: np.ndarray, lit: np.ndarray) -> Pair:
    """The gradient, softened so that a complete faint edge counts for more than a short sharp one."""
    dx, dy = cv2.Sobel(values, -1, 1, 0) * lit, cv2.Sobel(values, -1, 0, 1) * lit
    slope = cv2.magnitude(dx, dy)
    slope += slope.mean() + 1e-9
    return dx / slope, dy / slope


def votes(parts: Pair, kernels: Pair) -> np.ndarray:
    first, second = (
        cv2.filter2D(part, -1, kernel, borderType=cv2.BORDER_CONSTANT)
        for part, kernel in zip(parts, kernels, strict=True)
    )
    return first + second


def peak(score: np.ndarray, window: Window) -> tuple[float, float]:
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


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def half(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def offsets(size: int) -> Pair:
    down, across = np.indices((size, size), dtype=np.float32) - (size - 1) / 2
    return across, down


@cache
def round_kernel(size: int) -> np.ndarray:
    return (np.hypot(*offsets(size)) <= size / 2).astype(np.uint8)


@cache
def ring(radius: float, size: int) -> Pair:
    """Kernels that average the inward gradient round a circle."""
    across, down = offsets(size)
    distance = np.hypot(across, down) + 1e-6
    band = np.exp(-((distance - radius) ** 2))
    return -across / distance * band / band.sum(), -down / distance * band / band.sum()
