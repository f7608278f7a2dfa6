"""A square window on a photograph, drawn as it is or unrolled around its centre, and the way back.

Whole coordinates are the centres of pixels, as in OpenCV.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np


class Window(NamedTuple):
    """The square that reaches `reach` pixels to each side of (x, y)."""

    x: float
    y: float
    reach: float

    def scaled(self, across: float, down: float) -> "Window":
        """The same window on a picture that was resized by these factors."""
        return Window(
            (self.x + 0.5) * across - 0.5, (self.y + 0.5) * down - 0.5, self.reach * max(across, down)
        )

    def to_square(self, size: int) -> np.ndarray:
        """The affine map (2, 3) from the picture to the window drawn at `size`."""
        zoom, middle = size / (2 * self.reach), (size - 1) / 2
        return np.array([[zoom, 0, middle - zoom * self.x], [0, zoom, middle - zoom * self.y]])


def black_beyond(pixels: np.ndarray, outline: np.ndarray, across: float, down: float) -> np.ndarray:
    """The picture, black outside a convex outline (points, 2) that is first resized by these factors."""
    corners = np.rint((outline + 0.5) * (across, down) - 0.5).astype(np.int32)
    return pixels * cv2.fillConvexPoly(np.zeros((*pixels.shape[:2], 1), np.uint8), corners, 1)


def draw_square(pixels: np.ndarray, window: Window, size: int) -> np.ndarray:
    """The window at (size, size), black beyond the picture."""
    if 2 * window.reach > size:
        # Interpolation alone would skip pixels, so first average the window's part down to its final scale.
        zoom = size / (2 * window.reach)
        margin = window.reach + 2 / zoom
        left, top = (max(0, math.floor(centre - margin)) for centre in (window.x, window.y))
        right, bottom = (max(0, math.ceil(centre + margin) + 1) for centre in (window.x, window.y))
        part = pixels[top:bottom, left:right]
        if min(part.shape[:2]) * zoom < 1:
            return np.zeros((size, size, 3), np.uint8)
        pixels = cv2.resize(part, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        window = Window(window.x - left, window.y - top, window.reach).scaled(zoom, zoom)
    return cv2.warpAffine(pixels, window.to_square(size), (size, size), flags=cv2.INTER_LINEAR)


def draw_polar(pixels: np.ndarray, window: Window, size: int) -> np.ndarray:
    """The window's inner circle unrolled to (size, size), black beyond the picture.

    Rows are angle, clockwise from three o'clock, and columns are radius.
    """
    side = 2 * size
    if 2 * window.reach > side:
        pixels, window = draw_square(pixels, window, side), Window((side - 1) / 2, (side - 1) / 2, side / 2)
    # The rim is longer than the view is tall, so each row averages several rays.
    rays = math.ceil(math.pi * window.reach / size)
    across, down = _unit_rays(size, rays)
    # cv2.warpPolar leaves pixels beyond the picture unset; remap fills them.
    unrolled = cv2.remap(
        pixels, across * window.reach + window.x, down * window.reach + window.y, cv2.INTER_LINEAR
    )
    return cv2.resize(unrolled, (size, size), interpolation=cv2.INTER_AREA)


@cache
def _unit_rays(size: int, rays: int) -> tuple[np.ndarray, np.ndarray]:
    angles = (np.arange(size * rays, dtype=np.float32)[:, None] + 0.5) * (2 * math.pi / (size * rays))
    radii = (np.arange(size, dtype=np.float32) + 0.5) / size
    return np.cos(angles) * radii, np.sin(angles) * radii


def project_back(heat: np.ndarray, window: Window, shape: tuple[int, int], *, polar: bool) -> np.ndarray:
    """Carry a map (h, w) of a view onto a picture of `shape`; zero where the view does not reach."""
    down, across = np.indices(shape, dtype=np.float32)
    across, down = (across - window.x) / window.reach, (down - window.y) / window.reach
    height, width = heat.shape
    if polar:
        columns, rows = np.hypot(across, down), np.arctan2(down, across) / (2 * math.pi) % 1
        inside = columns <= 1
    else:
        columns, rows = (across + 1) / 2, (down + 1) / 2
        inside = np.maximum(np.abs(across), np.abs(down)) <= 1
    padded = np.pad(heat.astype(np.float32), ((1, 1), (0, 0)), mode="wrap" if polar else "edge")
    columns, rows = columns * width - 0.5, rows * height + 0.5
    return cv2.remap(padded, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) * inside
