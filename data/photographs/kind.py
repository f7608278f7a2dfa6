"""What a picture shows: a whole photograph, a disc crop, or a stereo pair."""

import cv2
import numpy as np

from retinacast.data.photographs.filters import (
    blur,
    half,
    log_channels,
    offsets,
    ring,
    round_kernel,
    slopes,
    votes,
)
from retinacast.data.photographs.outline import Outline
from retinacast.data.photographs.search import Peak
from retinacast.data.photographs.views import Window

_SIZE = 96
# A logistic regression, rounded. It was fitted on GRAPE's crops, and on crops and tight cuts of whole
# photographs, all from the tuning half of IDRiD and GRAPE (experiments/studies/disc_accuracy.py).
_WEIGHTS = {"small disc": -0.52, "off centre": -21.0, "wide vessels": 3.3, "large disc": 13.4}
_INTERCEPT = 10.7
# The least correlation between the vessels of a stereo pair's halves.
_SAME_VESSELS = 0.55


def crop_log_odds(pixels: np.ndarray, lit: Outline, peak: Peak) -> float:
    """The log odds, from content alone, that the lit part is a disc crop and not a whole photograph.

    `peak` is the likeliest disc if it is a whole photograph.
    """
    x, y, score, _ = peak
    red, green, mask = log_channels(pixels, lit, Window(lit.x, lit.y, lit.shorter_side / 2), _SIZE)
    # A closing fills in the vessels that are narrower than its kernel.
    fine, coarse = (cv2.morphologyEx(green, cv2.MORPH_CLOSE, round_kernel(size)) for size in (3, 5))
    thin, wide = (np.average(part**2, weights=mask + 1e-9) + 1e-7 for part in (fine - green, coarse - fine))
    gradient = slopes(half(cv2.morphologyEx(red + green, cv2.MORPH_CLOSE, round_kernel(7))), half(mask))
    middle = np.hypot(*offsets(_SIZE // 2)) < _SIZE / 12
    cues = {
        "small disc": score,
        "off centre": min(0.35, np.hypot(x - lit.x, y - lit.y) / lit.shorter_side),
        "wide vessels": np.log(wide / thin),
        "large disc": max(votes(gradient, ring(radius, 33))[middle].max() for radius in (7.5, 9, 11, 13)),
    }
    return float(_INTERCEPT + sum(_WEIGHTS[name] * cue for name, cue in cues.items()))


def is_stereo_pair(pixels: np.ndarray, lit: Outline) -> bool:
    """Whether the vessels in the middle of the left half are seen again in the right half."""
    width, height = np.ptp(lit.outline, axis=0)
    if not 0.95 * height < width < 3.2 * height:
        return False
    _, green, _ = log_channels(pixels, lit, Window(lit.x, lit.y, width / 2 + 0.5), 128)
    vessels = blur(cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, round_kernel(7)), 1)
    vessels -= blur(vessels, 4)
    reach = min(24, int(48 * height / width))
    left, right = vessels[64 - reach : 64 + reach, 12:52], vessels[56 - reach : 72 + reach, 64:]
    return bool(
        left.std() > 1e-3 and cv2.matchTemplate(right, left, cv2.TM_CCOEFF_NORMED).max() > _SAME_VESSELS
    )
