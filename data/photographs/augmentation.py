"""Random changes that say nothing about disease."""

import cv2
import numpy as np

from retinacast.settings.common import View

_TILT_DEGREES = 15
_ZOOM = 0.06
_SHIFT = 0.03
_EXPOSURE = 0.2
_TINT = 0.06


def augment(images: np.ndarray, view: View, rng: np.random.Generator, one_light: bool = False) -> np.ndarray:
    """Vary one eye's pictures, uint8 (visits, size, size, 3), and return new ones of the same shape.

    All visits share the mirroring and tilt, so that a change between visits is still the eye's own.
    Exposure and tint are drawn for each visit, or with `one_light` once, for visits that were lit alike.
    Both multiply, so black (no photograph) stays black.
    """
    size = images.shape[1]
    mirrored = rng.random() < 0.5
    tilt_degrees = rng.uniform(-_TILT_DEGREES, _TILT_DEGREES)
    if view == "polar":
        rows = np.arange(size)
        # Left for right takes the angle θ to 180° - θ, which keeps the upper and lower rims in place.
        rows = size // 2 - 1 - rows if mirrored else rows
        moved = images.take(rows + round(tilt_degrees / 360 * size), axis=1, mode="wrap")
    else:
        middle = (size - 1) / 2
        matrix = cv2.getRotationMatrix2D((middle, middle), tilt_degrees, 1 + rng.uniform(-_ZOOM, _ZOOM))
        matrix[:, 2] += rng.uniform(-_SHIFT, _SHIFT, 2) * size
        if mirrored:
            matrix[0] = [0, 0, size - 1] - matrix[0]
        moved = np.empty(images.shape, np.uint8)
        for visit, image in enumerate(images):
            moved[visit] = cv2.warpAffine(image, matrix, (size, size), flags=cv2.INTER_LINEAR)

    visits = len(images)
    gains = np.exp(rng.uniform(-_EXPOSURE, _EXPOSURE, (visits, 1)) + rng.uniform(-_TINT, _TINT, (visits, 3)))
    for visit, gain in enumerate(gains):
        moved[visit] = cv2.transform(moved[visit], np.diag(gains[0] if one_light else gain))
    return moved


def turned(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of a square's eight symmetries, the same for all of an eye's pictures. No value changes."""
    return np.rot90(images[:, :, :: rng.choice((1, -1))], int(rng.integers(4)), axes=(1, 2))
