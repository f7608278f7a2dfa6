"""The camera's field of view: the lit circle of a whole photograph, or the rectangle of a disc crop."""

from dataclasses import dataclass

import cv2
import numpy as np

from retinacast.data.photographs.reading import reduced
from retinacast.data.photographs.views import Window

_WORKING_SIDE = 256
# Shares of the typical brightness at which to look for the edge: surrounds are not always quite black.
_THRESHOLDS = (0.16, 0.08, 0.3)
# A disc's radius in field radii. A 45-50° field is about 7.5 discs across, and a disc crop about two.
_DISC_IN_WHOLE = 0.13
_DISC_IN_CROP = 0.48


@dataclass(frozen=True)
class Field:
    """Centre and radius in the picture's pixels, and the lit region's convex `outline` (points, 2).

    It is round, a rectangle that is taken for a disc crop, or neither: an oval or a montage.
    """

    x: float
    y: float
    radius: float
    outline: np.ndarray
    is_crop: bool
    is_round: bool

    @property
    def disc_radius(self) -> float:
        """A typical disc's radius at this field's scale. It is not measured, so no cup can disturb it."""
        return self.radius * (_DISC_IN_CROP if self.is_crop else _DISC_IN_WHOLE)

    def mask(self, window: Window, size: int, margin: int) -> np.ndarray:
        """1 where the window, drawn at `size`, is lit and more than `margin` pixels from the rim."""
        outline = np.rint(cv2.transform(self.outline[None], window.to_square(size))).astype(np.int32)
        lit = cv2.fillConvexPoly(np.zeros((size, size), np.uint8), outline, 1)
        return cv2.erode(lit, np.ones((2 * margin + 1,) * 2, np.uint8), borderValue=0)


def find_field(pixels: np.ndarray) -> Field:
    """The field of an RGB picture. With nothing lit, it is the whole frame."""
    small = reduced(pixels, _WORKING_SIDE)
    scale = np.array(pixels.shape[1::-1]) / small.shape[1::-1]
    brightness = _brightness(small)
    sample = brightness[::3, ::3]
    typical = float(np.median(sample[sample >= 0.15 * np.percentile(sample, 99)]))

    edges, circles = [], []
    for share in _THRESHOLDS:
        edges.append(_edge(brightness > max(2, share * typical)))
        circles.append(_fit_circle(edges[-1]))
        if circles[-1][0] > 0.85:
            break
    best = int(np.argmax([circle[0] for circle in circles]))
    roundness, centre, radius = circles[best]
    is_round = roundness >= 0.6
    hull = cv2.convexHull(edges[best if is_round else 0])[:, 0]
    is_crop = False
    if not is_round:
        _, sides, _ = cv2.minAreaRect(hull)
        is_crop = cv2.contourArea(hull) >= 0.92 * sides[0] * sides[1]
        centre = (hull.min(axis=0) + hull.max(axis=0)) / 2
        radius = ((min(sides) if is_crop else np.ptp(hull, axis=0).max()) + 1) / 2
    x, y = (centre + 0.5) * scale - 0.5
    outline = (hull + 0.5) * scale - 0.5
    return Field(float(x), float(y), float(radius * scale.max()), outline, is_crop, is_round)


def _brightness(pixels: np.ndarray) -> np.ndarray:
    """The brightest channel, with a white surround made black."""
    red, green, blue = cv2.split(pixels)
    brightness = cv2.max(cv2.max(red, green), blue)
    if np.median(pixels[[0, 0, -1, -1], [0, -1, 0, -1]].min(axis=1)) > 240:
        brightness[cv2.min(cv2.min(red, green), blue) > 230] = 0
    return cv2.medianBlur(brightness, 3)


def _edge(lit: np.ndarray) -> np.ndarray:
    """Every point (x, y) round the largest lit region, which leaves out lettering in the surround."""
    contours, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if contours:
        return max(contours, key=cv2.contourArea)[:, 0]
    bottom, right = lit.shape[0] - 1, lit.shape[1] - 1
    return np.array([[0, 0], [right, 0], [right, bottom], [0, bottom]], np.int32)


def _fit_circle(edge: np.ndarray) -> tuple[float, np.ndarray, float]:
    """(roundness, centre, radius). Cameras cut the circle off at the top and bottom; that is left out."""
    points = edge.astype(np.float64)
    low, high = points.min(axis=0), points.max(axis=0)
    points = points[((points > low + 1) & (points < high - 1)).all(axis=1)]
    nothing = 0.0, np.zeros(2), 0.0
    if len(points) < max(12, 0.25 * len(edge)):
        return nothing

    # x² + y² = 2ax + 2by + c is linear in the centre (a, b). Refits drop the notch and shadowed stretches.
    terms, squares = np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1)
    kept = np.ones(len(points), bool)
    for _ in range(4):
        centre = np.linalg.lstsq(terms[kept], squares[kept])[0][:2]
        distances = np.hypot(*(points - centre).T)
        radius = float(distances[kept].mean())
        errors = np.abs(distances - radius)
        kept = errors <= max(1.0, np.sort(errors)[int(0.7 * len(errors))])
        if kept.mean() > 0.95:
            break
    if not 0.85 < 2 * radius / (high - low).max() < 1.3:
        return nothing
    return float((errors < max(1.0, 0.02 * radius)).mean()), centre, radius + 0.5
