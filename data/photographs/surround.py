"""Frames and surrounds of any colour. Both are flat and end in a sharp step, which no retina does."""

import cv2
import numpy as np

# In grey levels: how far a flat colour strays after JPEG compression, and the least step that ends it.
_FLAT = 6
_STEP = 14


def inside_frame(pixels: np.ndarray) -> tuple[slice, slice]:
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


def unlike_corners(pixels: np.ndarray) -> np.ndarray | None:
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
