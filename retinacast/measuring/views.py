"""A window on a photograph as the outliner sees it, whatever the camera's exposure and tint."""

import cv2
import numpy as np

from retinacast.data.photographs.views import Window
from retinacast.measuring.ellipses import Ellipse
from retinacast.models.outliner import MAP_SIZE, VIEW_SIZE

_CELL = VIEW_SIZE / MAP_SIZE
MAP_TO_VIEW = np.array([[_CELL, 0, (_CELL - 1) / 2], [0, _CELL, (_CELL - 1) / 2]])

_BLACK_LEVEL = 8
_MEANS, _DEVIATIONS = np.array([[160, 115, 90], [42, 46, 42]], np.float32)
# A channel that is nearly empty, as blue often is, holds noise, which must not be stretched to full contrast.
_LEAST_SHARE_OF_CONTRAST = 0.25


def standardised(view: np.ndarray) -> np.ndarray:
    """An RGB view with the same mean and contrast as any other. Where it is black, it gets the mean."""
    lit = np.maximum(np.maximum(view[..., 0], view[..., 1]), view[..., 2]) > _BLACK_LEVEL
    if not lit.any():
        return np.broadcast_to(_MEANS, view.shape).copy()
    values = view[lit].T.astype(np.float32, order="C")
    mean, deviation = values.mean(axis=1), values.std(axis=1)
    deviation = np.maximum(deviation, max(_LEAST_SHARE_OF_CONTRAST * deviation.max(), 1))
    return ((view - mean) * (_DEVIATIONS / deviation) * lit[..., None] + _MEANS).clip(0, 255)


def ellipse_of(probabilities: np.ndarray) -> Ellipse:
    """The ellipse, in the view's pixels, with the centre, area and proportions of a map's main patch."""
    count, patches = cv2.connectedComponents(np.uint8(probabilities >= probabilities.max() / 2))
    main = 1 + np.bincount(patches.ravel(), probabilities.ravel(), count)[1:].argmax()
    moments = cv2.moments(probabilities * cv2.dilate(np.uint8(patches == main), np.ones((5, 5), np.uint8)))
    area = moments["m00"] + 1e-9
    stretch = ((moments["mu02"] + area / 12) / (moments["mu20"] + area / 12)) ** 0.25
    diameter = 2 * np.sqrt(area / np.pi)
    found = Ellipse(moments["m10"] / area, moments["m01"] / area, diameter / stretch, diameter * stretch)
    return found.moved(MAP_TO_VIEW)


def from_view(window: Window) -> np.ndarray:
    """The affine map (2, 3) from the window's view to the picture."""
    return cv2.invertAffineTransform(window.to_square(VIEW_SIZE))
