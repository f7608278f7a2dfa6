"""The upright ellipses that stand for the outlines of disc and cup."""

from typing import NamedTuple

import numpy as np


class Ellipse(NamedTuple):
    """The centre, where whole coordinates are the centres of pixels, and the full width and height."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def around(cls, mask: np.ndarray) -> "Ellipse":
        """The ellipse with the same bounding box as a mask that is not empty."""
        columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
        left, right, top, bottom = map(float, (columns[0], columns[-1], rows[0], rows[-1]))
        return cls((left + right) / 2, (top + bottom) / 2, right - left + 1, bottom - top + 1)

    @property
    def diameter(self) -> float:
        """The longer of its two."""
        return max(self.width, self.height)

    def moved(self, matrix: np.ndarray) -> "Ellipse":
        """The upright ellipse with the bounding box that this one has after the affine map (2, 3)."""
        x, y = matrix @ (self.x, self.y, 1)
        width, height = np.hypot(*(matrix[:, :2] * (self.width, self.height)).T)
        return Ellipse(float(x), float(y), float(width), float(height))

    def distance(self, shape: tuple[int, ...]) -> np.ndarray:
        """For each pixel of a picture of `shape`: 0 at the centre, 1 on the outline, and more outside."""
        down, across = np.ogrid[: shape[0], : shape[1]]
        return np.hypot(2 * (across - self.x) / self.width, 2 * (down - self.y) / self.height)

    def outline(self, points: int = 90) -> np.ndarray:
        """(points, 2) of x and y."""
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        return np.column_stack(
            [self.x + self.width / 2 * np.cos(angles), self.y + self.height / 2 * np.sin(angles)]
        )
