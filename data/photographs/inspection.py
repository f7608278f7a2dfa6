"""Whether a file can be read, and whether its picture is a usable colour fundus photograph.

The checks catch gross mistakes, and do not grade focus.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from retinacast.data.photographs.disc import is_stereo_pair
from retinacast.data.photographs.outline import Outline, find_outline
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.reading import Unreadable, decode, read_content, reduced
from retinacast.data.photographs.views import Window, draw_square
from retinacast.files import ArrayCache, as_array, as_texts, digest_of

BLACK_FRAME = "a black frame"
BLANK_FRAME = "a blank frame"
NOT_A_FUNDUS = "does not look like a fundus"
NOT_IN_COLOUR = "not in colour, as an angiogram or a red-free picture is"
BLUE_FUNDUS = "blue, so red and blue may be swapped"
BOTH_EYES = "several photographs in one picture"
# These say only that a picture is not one colour fundus photograph, which the view "whole" does not need.
OTHER_MODALITY = frozenset({NOT_A_FUNDUS, NOT_IN_COLOUR, BLUE_FUNDUS, BOTH_EYES})

# Raise this with any change to how photographs are read, flagged or drawn: it retires what was cached.
METHOD_VERSION = 11
# The field, the disc and the flags are found at this size or more, whatever view is asked for.
PREVIEW_SIDE = 320

_SIZE = 64
# Each limit lies near the end of the range of the real fundus photographs in docs/photographs.md.
_MIN_CONTRAST = 0.02
_MAX_ROUGHNESS = 0.08
_MAX_GREY_ROUGHNESS = 0.06
_MIN_RED_SHARE = 0.8
_MIN_SATURATION = 0.45
_MAX_BLUE_TO_RED = 1.3
_MIN_COLOUR = 0.025
_MIN_RED_TO_GREEN = 0.3


def quality_flags(pixels: np.ndarray, field: Outline) -> tuple[str, ...]:
    """Why an RGB picture looks unusable; empty if it does not."""
    if np.percentile(_brightest(pixels[::4, ::4]), 98) < 12:
        return (BLACK_FRAME,)
    is_rectangle = field.shape == "rectangle"
    window = Window(field.x, field.y, field.shorter_side / 2 if is_rectangle else field.radius)
    lit = field.mask(window, _SIZE, margin=3) > 0
    if not lit.any():
        return (NOT_A_FUNDUS,)
    square = draw_square(pixels, window, _SIZE).astype(np.float32)
    grey = square @ np.full(3, 1 / 3, np.float32)
    level = grey[lit].mean() + 1
    if grey[lit].std() < _MIN_CONTRAST * level:
        return (BLANK_FRAME,)

    # At this scale a retina is smooth, where scans, text and everyday things are full of edges.
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma)[lit] + 8 for sigma in (0.8, 2))
    roughness = np.percentile(np.abs(np.log(fine / coarse)), 75)
    colours = square[lit]
    red, green, blue = colours.mean(axis=0)
    chroma = _brightest(colours) + _brightest(-colours)
    saturation = chroma.mean() / level
    if saturation < 0.02 and not field.is_round:
        plausible = roughness <= _MAX_GREY_ROUGHNESS
    else:
        # A camera's circle or oval vouches for any colour, as behind a cataract. A rectangle must be red.
        red_share = np.mean(colours[:, 0] > 1.15 * colours[:, 2] + 2)
        is_red = red_share >= _MIN_RED_SHARE and saturation >= _MIN_SATURATION
        plausible = roughness <= _MAX_ROUGHNESS and (is_red or not is_rectangle or field.shows_rim)
    if not plausible:
        return (NOT_A_FUNDUS,)
    if blue > _MAX_BLUE_TO_RED * red and blue > green:
        return (BLUE_FUNDUS,)
    # The median passes over coloured lettering. Some cameras store a red-free picture in green alone.
    if np.median(chroma) < _MIN_COLOUR * level or red < _MIN_RED_TO_GREEN * green:
        return (NOT_IN_COLOUR,)
    return (BOTH_EYES,) if _has_two_fields(pixels) else ()


def _brightest(colours: np.ndarray) -> np.ndarray:
    """Each pixel's highest channel. NumPy's `max` is many times slower along so short an axis."""
    return np.maximum(np.maximum(colours[..., 0], colours[..., 1]), colours[..., 2])


def _has_two_fields(pixels: np.ndarray) -> bool:
    """Whether lit fields stand beside or above each other, and are not a stereo pair of one eye."""
    small = reduced(pixels, 2 * _SIZE).astype(np.float32)
    lit = _brightest(np.abs(small - np.median(small[[0, 0, -1, -1], [0, -1, 0, -1]], axis=0))) > 12
    if not lit.any():
        return False
    left, top, width, height = cv2.boundingRect(lit.view(np.uint8))
    lit = lit[top : top + height, left : left + width]
    for profile, breadth in ((lit.sum(axis=0), height), (lit.sum(axis=1), width)):
        # Between two fields, the lit part narrows to a waist.
        before, after = np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
        shares = np.cumsum(profile) / profile.sum()
        narrow = (np.minimum(before, after) > 0.7 * breadth) & (profile < 0.6 * np.minimum(before, after))
        if len(profile) > 1.4 * breadth and (narrow & (np.abs(shares - 0.5) < 0.2)).any():
            scale, right, bottom = len(pixels) / len(small), left + width, top + height
            corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) * scale - 0.5
            x, y = corners.mean(axis=0).tolist()
            both = Outline(x, y, width * scale / 2, corners, "rectangle", False, min(width, height) * scale)
            return not is_stereo_pair(pixels, both)
    return False


@dataclass(frozen=True)
class Inspection:
    """A file's SHA-256 (empty if it has no bytes to read), and its upright size (0 if it has a problem).

    `problem` says why the file can't be read, in words that follow its name: "is empty". `flags` say
    why a readable picture is unusable: "a black frame". A picture without flags is usable.
    """

    digest: str
    width: int = 0
    height: int = 0
    problem: str | None = None
    flags: tuple[str, ...] = ()


def inspect_photographs(paths: Sequence[Path]) -> list[Inspection]:
    """Inspect each file, in parallel and cached by content. A bad file raises nothing."""
    distinct = list(dict.fromkeys(paths))
    found = dict(zip(distinct, map_in_parallel(_inspect, distinct, "Checking photographs"), strict=True))
    return [found[path] for path in paths]


def _inspect(path: Path) -> Inspection:
    cache, digest = ArrayCache("inspections"), ""
    try:
        content = read_content(Path(path))
        digest = hashlib.sha256(content).hexdigest()
        key = digest_of(digest, METHOD_VERSION)
        if entry := cache.get(key):
            width, height = entry["size"].tolist()
            return Inspection(digest, width, height, flags=as_texts(entry["flags"]))
        preview = decode(content, PREVIEW_SIDE).preview(PREVIEW_SIDE)
    except Unreadable as problem:
        # Not cached: with more free memory it may be read.
        return Inspection(digest, problem=str(problem))
    flags = quality_flags(preview.pixels, find_outline(preview.pixels))
    cache.put(key, size=(preview.width, preview.height), flags=as_array(flags))
    return Inspection(digest, preview.width, preview.height, flags=flags)
