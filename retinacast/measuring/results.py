"""What is measured in one photograph, and why there may be no measurement."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Saved runs name the weights that measured their ratios, so a file here never changes and never goes.
WEIGHTS_FOLDER = Path(__file__).parent / "weights"
FINDER_WEIGHTS = WEIGHTS_FOLDER / "outliner-1.keras"
SHIPPED_WEIGHTS = WEIGHTS_FOLDER / "outliner-2.keras"

# Why there is no ratio.
NO_DISC = "no optic disc was found"
DISC_CUT_OFF = "part of the disc is outside the picture"
FEW_PIXELS = "the disc has too few pixels"
UNCLEAR_DISC = "the disc is not clear"
UNCLEAR_MARGIN = "the disc has no clear margin, and may be swollen"
NO_CUP = "no cup can be seen: the disc may be swollen, or the picture too bright"
UNCLEAR_CUP = "the cup is not clear"
ON_ITS_SIDE = "the photograph seems to lie on its side: turn it upright"
# The ratio is right, and can't be compared with the eye's first.
OTHER_VESSELS = "its vessels do not match the eye's first photograph, so it may show another eye"


class Ellipse(NamedTuple):
    """The centre, where whole coordinates are the centres of pixels, and the full width and height."""

    x: float
    y: float
    width: float
    height: float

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


@dataclass(frozen=True)
class Measurement:
    """The disc and cup in the upright original's pixels. Where there are none, `flags` says why.

    About 90% of readers' ratios lie within `half_width` of `vcdr`. It is None if the weights do not state it.
    """

    image: Path
    disc: Ellipse | None
    cup: Ellipse | None
    flags: tuple[str, ...]
    half_width: float | None = None

    @property
    def vcdr(self) -> float | None:
        """The vertical cup-to-disc ratio."""
        return round(self.cup.height / self.disc.height, 3) if self.disc and self.cup else None

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.vcdr is None or self.half_width is None:
            return None
        return round(max(self.vcdr - self.half_width, 0), 3), round(min(self.vcdr + self.half_width, 1), 3)
