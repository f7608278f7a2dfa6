"""Flags for pictures that can be read but are no use. They catch gross mistakes, and grade no focus."""

import cv2
import numpy as np

from retinacast.data.photographs.outline import Outline
from retinacast.data.photographs.views import Window, draw_square

BLACK_FRAME = "a black frame"
BLANK_FRAME = "a blank frame"
NOT_A_FUNDUS = "does not look like a fundus"
NO_CLEAR_DISC = "no clear optic disc"
BLUE_FUNDUS = "blue, so red and blue may be swapped"
DOUBTFUL_KIND = "not clear whether a whole photograph or a disc crop"
STEREO_PAIR = "a stereo pair, of which the left picture is used"

_SIZE = 64
# Each limit lies near the end of the range of the real fundus photographs in docs/photographs.md.
_MIN_CONTRAST = 0.02
_MAX_ROUGHNESS = 0.08
_MAX_GREY_ROUGHNESS = 0.06
_MIN_RED_SHARE = 0.8
_MIN_SATURATION = 0.45
_MAX_BLUE_TO_RED = 1.3


def quality_flags(pixels: np.ndarray, field: Outline) -> tuple[str, ...]:
    """Why an RGB picture looks unusable; empty if it does not."""
    if np.percentile(pixels[::4, ::4].max(axis=2), 98) < 12:
        return (BLACK_FRAME,)
    is_rectangle = field.shape == "rectangle"
    window = Window(field.x, field.y, field.shorter_side / 2 if is_rectangle else field.radius)
    lit = field.mask(window, _SIZE, margin=3) > 0
    if not lit.any():
        return (NOT_A_FUNDUS,)
    square = draw_square(pixels, window, _SIZE).astype(np.float32)
    grey = square.mean(axis=2)
    level = grey[lit].mean() + 1
    if grey[lit].std() < _MIN_CONTRAST * level:
        return (BLANK_FRAME,)

    # At this scale a retina is smooth, where scans, text and everyday things are full of edges.
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma)[lit] + 8 for sigma in (0.8, 2))
    roughness = np.percentile(np.abs(np.log(fine / coarse)), 75)
    colours = square[lit]
    red, green, blue = colours.mean(axis=0)
    saturation = np.ptp(colours, axis=1).mean() / level
    if saturation < 0.02 and not field.is_round:
        plausible = roughness <= _MAX_GREY_ROUGHNESS
    else:
        # A camera's circle or oval vouches for any colour, as behind a cataract. A rectangle must be red.
        red_share = np.mean(colours[:, 0] > 1.15 * colours[:, 2] + 2)
        is_red = red_share >= _MIN_RED_SHARE and saturation >= _MIN_SATURATION
        plausible = roughness <= _MAX_ROUGHNESS and (is_red or not is_rectangle or field.shows_rim)
    if not plausible:
        return (NOT_A_FUNDUS,)
    return (BLUE_FUNDUS,) if blue > _MAX_BLUE_TO_RED * red and blue > green else ()
