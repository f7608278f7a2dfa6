"""The lit part of a picture, by its shape alone: a circle, a rectangle, or neither.

Frames and surrounds of any colour are set aside. Both are flat and end in a sharp step, which no retina does.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from retinacast.data.photographs.reading import reduced
from retinacast.data.photographs.views import Window

Shape = Literal["round", "rectangle", "other"]

_WORKING_SIDE = 256
# Shares of the typical brightness at which to look for the edge: surrounds are not always quite black.
_THRESHOLDS = (0.16, 0.08, 0.3)
_ROUND = 0.6
# In grey levels: how far a flat colour strays after JPEG compression, and the least step that ends it.
_FLAT = 6
_STEP = 14


@dataclass(frozen=True)
class Outline:
    """Centre, radius and convex `outline` (points, 2) of the lit part, in the picture's pixels.

    `radius` is that of the camera's circle. For a rectangle it is a guess, which holds if the picture is a
    whole photograph. `is_framed` says that a frame or a coloured surround was set aside.
    """

    x: float
    y: float
    radius: float
    outline: np.ndarray
    shape: Shape
    is_framed: bool
    shorter_side: float

    @property
    def is_round(self) -> bool:
        return self.shape == "round"

    @property
    def shows_rim(self) -> bool:
        """Whether opposite corners are cut off. A camera's rim cuts a disc crop on one side only."""
        hull = self.outline.astype(np.float32)
        corners = cv2.boxPoints(cv2.minAreaRect(hull)).tolist()
        cut = [cv2.pointPolygonTest(hull, corner, True) < -0.025 * self.shorter_side for corner in corners]
        return (cut[0] and cut[2]) or (cut[1] and cut[3])

    @property
    def is_oval(self) -> bool:
        """A camera's circle that was stretched, or a montage."""
        return self.shape == "other" and self.shows_rim

    def mask(self, window: Window, size: int, margin: int) -> np.ndarray:
        """1 where the window, drawn at `size`, is lit and more than `margin` pixels from the rim."""
        outline = np.rint(cv2.transform(self.outline[None], window.to_square(size))).astype(np.int32)
        lit = cv2.fillConvexPoly(np.zeros((size, size), np.uint8), outline, 1)
        return cv2.erode(lit, np.ones((2 * margin + 1,) * 2, np.uint8), borderValue=0)


def find_outline(pixels: np.ndarray) -> Outline:
    """The lit part of an RGB picture. With nothing lit, it is the whole frame."""
    small = reduced(pixels, _WORKING_SIDE)
    scale = np.array(pixels.shape[1::-1]) / small.shape[1::-1]
    plain = _outline(_brighter_than_black(small), scale, is_framed=False)
    if plain.is_round and np.hypot(*(plain.outline - (plain.x, plain.y)).T).max() < 1.15 * plain.radius:
        return plain
    rows, columns = _inside_frame(small)
    has_frame = small[rows, columns].shape != small.shape
    candidates = []
    # JPEG compression smears a frame's colour a few pixels inwards.
    for smear in (0, 3, 6) if has_frame and min(small[rows, columns].shape[:2]) > 24 else (0,):
        top, left = rows.start + smear, columns.start + smear
        inner = small[top : rows.stop - smear, left : columns.stop - smear]
        lit = _unlike_corners(inner)
        if lit is None and not has_frame:
            return plain if plain.is_round else _circle_within_hairline(small, scale) or plain
        edge = _brighter_than_black(inner, thinnest=5) if lit is None else _edge(lit)
        candidates.append(_outline(edge + np.array([left, top], np.int32), scale, is_framed=True))
        if candidates[-1].is_round:
            return candidates[-1]
    framed = candidates[0]
    # Black or white padding was already left out, and its outline is then the more exact.
    set_aside = np.abs(np.ptp(plain.outline, axis=0) - np.ptp(framed.outline, axis=0)) / scale
    is_padded = (framed.shape, framed.shows_rim) == (plain.shape, plain.shows_rim) and set_aside.max() < 6
    return plain if plain.is_round or plain.is_oval or is_padded else framed


def _circle_within_hairline(pixels: np.ndarray, scale: np.ndarray) -> Outline | None:
    """A line too faint to count as a frame still hides the surround's colour in the corners."""
    lit = _unlike_corners(pixels[1:-1, 1:-1])
    found = None if lit is None else _outline(_edge(lit) + 1, scale, is_framed=True)
    return found if found and found.is_round else None


def _outline(edge: np.ndarray, scale: np.ndarray, *, is_framed: bool) -> Outline:
    hull = cv2.convexHull(edge)[:, 0]
    _, sides, _ = cv2.minAreaRect(hull)
    roundness, centre, radius = _fit_circle(edge)
    shape: Shape = "round"
    if roundness < _ROUND:
        shape = "rectangle" if cv2.contourArea(hull) >= 0.92 * sides[0] * sides[1] else "other"
        centre = (hull.min(axis=0) + hull.max(axis=0)) / 2
        # The farthest points of a rectangle lie on the circle that it was cut from, or just inside it.
        farthest = np.hypot(*(hull - centre).T).max()
        radius = (farthest if shape == "rectangle" else np.ptp(hull, axis=0).max() / 2) + 0.5
    x, y = (centre + 0.5) * scale - 0.5
    radius, side = float(radius * scale.max()), float((min(sides) + 1) * scale.max())
    return Outline(float(x), float(y), radius, (hull + 0.5) * scale - 0.5, shape, is_framed, side)


def _brighter_than_black(pixels: np.ndarray, thinnest: int = 1) -> np.ndarray:
    """The edge of what is lit, at the threshold where it is roundest.

    A white surround counts as black, and so does a line of less than `thinnest` pixels.
    """
    red, green, blue = cv2.split(pixels)
    brightness = cv2.max(cv2.max(red, green), blue)
    if np.median(pixels[[0, 0, -1, -1], [0, -1, 0, -1]].min(axis=1)) > 240:
        brightness[cv2.min(cv2.min(red, green), blue) > 230] = 0
    brightness = cv2.medianBlur(brightness, 3)
    brightness = cv2.morphologyEx(brightness, cv2.MORPH_OPEN, np.ones((thinnest, thinnest), np.uint8))
    sample = brightness[::3, ::3]
    typical = float(np.median(sample[sample >= 0.15 * np.percentile(sample, 99)]))

    edges, roundness = [], []
    for share in _THRESHOLDS:
        edges.append(_edge(brightness > max(2, share * typical)))
        roundness.append(_fit_circle(edges[-1])[0])
        if roundness[-1] > 0.85:
            break
    return edges[int(np.argmax(roundness)) if max(roundness) >= _ROUND else 0]


def _edge(lit: np.ndarray) -> np.ndarray:
    """Every point (x, y) around the largest lit region, which leaves out lettering in the surround."""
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


def _inside_frame(pixels: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that are left when straight lines and bands are taken off each side."""
    top, left = 0, 0
    bottom, right = pixels.shape[:2]
    # A frame may lie within a margin, and a side's line is flat only once its neighbours' are gone.
    for _ in range(3):
        before = top, bottom, left, right
        top += _band(pixels[top:bottom, left:right])
        bottom -= _band(pixels[top:bottom, left:right][::-1])
        left += _band(pixels[top:bottom, left:right].swapaxes(0, 1))
        right -= _band(pixels[top:bottom, left:right].swapaxes(0, 1)[::-1])
        if (top, bottom, left, right) == before:
            break
    return slice(top, bottom), slice(left, right)


def _band(pixels: np.ndarray) -> int:
    """How many of the first rows are frame: flat rows, lettering aside, up to the last step among them."""
    if min(pixels.shape[:2]) < 24:
        return 0
    lines = pixels[: len(pixels) * 2 // 5, :: max(1, pixels.shape[1] // 48)].astype(np.int16)
    if _stray(lines[:1])[0] > _FLAT:
        return 0
    rough = np.append(_stray(lines) > _FLAT, [True, True])
    flat = int((rough[:-1] & rough[1:]).argmax())
    # Reducing the picture spreads a step over two rows, and JPEG compression ruffles the rows before it.
    steps = np.percentile(np.abs(lines[2:] - lines[:-2]).max(axis=2), 40, axis=1)[: flat + 3]
    found = np.flatnonzero(steps > _STEP)
    return int(found[-1]) + 2 if len(found) else 0


def _stray(lines: np.ndarray) -> np.ndarray:
    """How far most of each line stays from its own median colour."""
    distance = np.abs(lines - np.median(lines, axis=1, keepdims=True)).max(axis=2)
    return np.asarray(np.percentile(distance, 70, axis=1))


def _unlike_corners(pixels: np.ndarray) -> np.ndarray | None:
    """The mask of what a surround encloses, or None unless the corners share a colour that ends sharply."""
    if min(pixels.shape[:2]) < 24:
        return None
    smooth = cv2.medianBlur(np.ascontiguousarray(pixels), 3)
    corners = smooth[[1, 1, -2, -2], [1, -2, 1, -2]].astype(np.int16)
    alike = (np.abs(corners - corners[:, None]).max(axis=2) <= _FLAT).sum(axis=1)
    colour = corners[alike.argmax()]
    if alike.max() < 2 or colour.max() < 12:
        return None
    distance = np.abs(smooth - colour).max(axis=2)
    # The opening parts the field from what is left of a frame's line.
    lit = cv2.morphologyEx((distance > _FLAT).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    largest = max(contours, key=cv2.contourArea)
    hull = cv2.convexHull(largest)
    if cv2.contourArea(largest) < max(0.85 * cv2.contourArea(hull), 0.1 * lit.size):
        return None
    inside = cv2.fillConvexPoly(np.zeros_like(lit), hull, 1)
    if alike.max() == 2 and inside.sum() > 0.99 * np.prod(cv2.boundingRect(hull)[2:]):
        return None  # One flat side, such as a sky, surrounds nothing.
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
    rim = (depth > 2) & (depth < 4)
    if not rim.any() or np.median(distance[rim]) <= _STEP or np.median(distance[inside == 0]) > _FLAT / 2:
        return None
    # The outermost pixels are part surround.
    return np.asarray(depth > 1)
