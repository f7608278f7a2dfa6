"""Whether a picture is a whole photograph or a disc crop, and where its optic disc is.

The disc is a bright round patch that thick vessels spread from. Brightness alone is fooled by exudates,
atrophy and glare. No cue has a preferred side, and the filters work on logarithms of the channels, so that
exposure and tint drop out.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.outline import Outline, find_outline
from retinacast.data.photographs.views import Window, draw_square

Pair = tuple[np.ndarray, np.ndarray]
Kind = Literal["whole", "crop"]

# A disc's radius in field radii. A 45-50° field is about 7.5 discs across.
DISC_IN_WHOLE = 0.13
# Such a field is searched at this size, where a disc's radius is about 8 pixels and vessels are just visible.
_SEARCH_SIZE = 128
# Fitted on the tuning half of IDRiD and GRAPE (experiments/studies/disc_accuracy.py), and rounded.
_CUE_WEIGHTS = {"patch": 2.0, "light": 1.6, "edge": 1.8, "vessels": 0.7, "spokes": 0.7, "arcades": 1.6}
_VESSEL_CUES = ("vessels", "spokes", "arcades")
# Three disc radii, in cells of the map of scores.
_APART = 12


class Peak(NamedTuple):
    """`score` is counted from the mean score, and `runner_up` is the best one elsewhere."""

    x: float
    y: float
    score: float
    runner_up: float


def search_disc(pixels: np.ndarray, field: Outline, disc_radius: float, vessel_weight: float = 1) -> Peak:
    """The likeliest disc of about this radius. `vessel_weight` scales the cues that come from vessels."""
    window = Window(field.x, field.y, field.radius)
    size = 2 * round(np.clip(DISC_IN_WHOLE * field.radius / disc_radius, 0.25, 4) * _SEARCH_SIZE / 2)
    cues, lit = _cues(*_log_channels(pixels, field, window, size))
    weights = _CUE_WEIGHTS | {name: _CUE_WEIGHTS[name] * vessel_weight for name in _VESSEL_CUES}
    score = np.sum([weights[name] * cue / (cue[lit].std() + 1e-9) for name, cue in cues.items()], axis=0)
    mean, unit = score[lit].mean(), sum(weights.values()) / sum(_CUE_WEIGHTS.values())
    score = np.where(lit, score, -1e3)
    row, column = np.unravel_index(score.argmax(), score.shape)
    elsewhere = cv2.circle(score.copy(), (int(column), int(row)), _APART, -1e3, -1)
    return Peak(
        *_highest_point(score, window), float(score.max() - mean) / unit, float(elsewhere.max() - mean) / unit
    )


def _cues(red: np.ndarray, green: np.ndarray, lit: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Maps at half size that are high at a disc, and the mask of where to look."""
    closed = cv2.morphologyEx(green, cv2.MORPH_CLOSE, _round_kernel(5))
    plain = closed + cv2.morphologyEx(red, cv2.MORPH_CLOSE, _round_kernel(5))
    # The median keeps the gaps between exudates from passing for vessels.
    vessels = np.maximum(np.minimum(closed, cv2.medianBlur(green, 5)) - green, 0) * lit
    vessels /= vessels + 6 * vessels.sum() / (lit.sum() + 1) + 1e-6
    inside, bright = _half(lit), _half(plain * lit)
    near, far = (_blur(bright, sigma) / (_blur(inside, sigma) + 1e-3) for sigma in (2, 5))

    # The structure tensor gives each vessel's direction as (cos 2θ, sin 2θ), which votes along the vessel.
    dx, dy = cv2.Sobel(vessels, -1, 1, 0), cv2.Sobel(vessels, -1, 0, 1)
    cosine, sine, energy = (
        _blur(_half(part), 1) for part in (dy * dy - dx * dx, -2 * dx * dy, dx * dx + dy * dy)
    )
    energy = np.sqrt(energy * (energy + energy.mean())) ** 0.75 + 1e-9
    directions = cosine / energy, sine / energy
    gradient = _slopes(_half(plain), inside)
    cues = {
        "patch": near - far,
        "light": near,
        "edge": np.max([_votes(gradient, _ring(radius, 15)) for radius in (3.2, 4.4)], axis=0),
        "vessels": _blur(_half(vessels), 3),
        "spokes": _votes(directions, _spokes(3, 11, 37)),
        "arcades": _votes(directions, _spokes(12, 20, 61)),
    }
    mask = inside > 0.5
    return cues, mask if mask.any() else ~mask


@cache
def _spokes(near: float, far: float, size: int) -> Pair:
    """Kernels that add up the vessels which point at their centre, from between `near` and `far`."""
    across, down = _offsets(size)
    radius, angle = np.hypot(across, down), np.arctan2(down, across)
    weight = np.exp(-((radius / far) ** 2)) * (1 - np.exp(-((radius / near) ** 2)))
    return weight * np.cos(2 * angle), weight * np.sin(2 * angle)


# A disc's diameter as a share of a crop's shorter side, and the least share that makes a picture a crop.
_DISC_IN_CROP = 0.48
_LEAST_DISC_IN_CROP = 0.3
# In log odds: what the rim of a camera's circle counts against a crop, and how near to even is doubtful.
_RIM_EVIDENCE = 5
_DOUBTFUL = 1
# Hazy photographs reach the log odds of crops, so content only casts doubt on a round or oval field.
_DOUBTFUL_IF_ROUND = 3


@dataclass(frozen=True)
class Field(Outline):
    """A whole photograph or a disc crop. Of a stereo pair, it is the left picture.

    Unless it was stated, `disc_radius` is a typical disc's at this field's scale. It is not measured, so no
    cup can disturb it. `is_doubtful` says that the picture may well be of the other kind. `peak` is
    the search for a whole photograph's disc, if the kind had to be judged.
    """

    is_crop: bool
    disc_radius: float
    is_doubtful: bool
    is_stereo: bool
    peak: Peak | None


def find_field(
    pixels: np.ndarray,
    kind: Kind | None = None,
    disc_diameter: float | None = None,
    lit: Outline | None = None,
) -> Field:
    """The field of an RGB picture, whose outline is `lit`. A stated `kind` or `disc_diameter` wins."""
    lit = lit or find_outline(pixels)
    is_stereo = not lit.is_round and is_stereo_pair(pixels, lit)
    if is_stereo:
        lit = find_outline(pixels[:, : round(lit.x + 0.5)])
    is_doubtful, peak = False, None
    if kind:
        is_crop = kind == "crop"
    elif disc_diameter:
        is_crop = disc_diameter >= _LEAST_DISC_IN_CROP * lit.shorter_side
    else:
        peak = search_disc(pixels, lit, DISC_IN_WHOLE * lit.radius)
        is_crop, is_doubtful = _crop_and_doubt(lit, _crop_log_odds(pixels, lit, peak), peak)
    typical = lit.shorter_side / 2 * _DISC_IN_CROP if is_crop else lit.radius * DISC_IN_WHOLE
    disc_radius = disc_diameter / 2 if disc_diameter else typical
    return Field(
        **vars(lit),
        is_crop=is_crop,
        disc_radius=disc_radius,
        is_doubtful=is_doubtful,
        is_stereo=is_stereo,
        peak=peak,
    )


def _crop_and_doubt(lit: Outline, odds: float, peak: Peak) -> tuple[bool, bool]:
    """Whether it is a crop, and whether that is doubtful, from its outline and its content's log odds."""
    if lit.is_round or lit.is_oval:
        return False, odds > _DOUBTFUL_IF_ROUND
    odds -= _RIM_EVIDENCE * lit.shows_rim
    if abs(odds) >= _DOUBTFUL:
        return odds > 0, False
    # A full rectangle that holds nothing like a whole photograph's small disc is a crop.
    is_rectangle = lit.shape == "rectangle"
    return is_rectangle, not is_rectangle or lit.shows_rim or peak.score >= _CLEAR_SCORE


_KIND_SIZE = 96
# A logistic regression, rounded. It was fitted on GRAPE's crops, and on crops and tight cuts of whole
# photographs, all from the tuning half of IDRiD and GRAPE (experiments/studies/disc_accuracy.py).
_CROP_WEIGHTS = {"small disc": -0.52, "off centre": -21.0, "wide vessels": 3.3, "large disc": 13.4}
_CROP_INTERCEPT = 10.7
# The least correlation between the vessels of a stereo pair's halves.
_SAME_VESSELS = 0.55


def _crop_log_odds(pixels: np.ndarray, lit: Outline, peak: Peak) -> float:
    """The log odds, from content alone, that the lit part is a disc crop and not a whole photograph.

    `peak` is the likeliest disc if it is a whole photograph.
    """
    x, y, score, _ = peak
    red, green, mask = _log_channels(pixels, lit, Window(lit.x, lit.y, lit.shorter_side / 2), _KIND_SIZE)
    # A closing fills in the vessels that are narrower than its kernel.
    fine, coarse = (cv2.morphologyEx(green, cv2.MORPH_CLOSE, _round_kernel(size)) for size in (3, 5))
    thin, wide = (np.average(part**2, weights=mask + 1e-9) + 1e-7 for part in (fine - green, coarse - fine))
    gradient = _slopes(_half(cv2.morphologyEx(red + green, cv2.MORPH_CLOSE, _round_kernel(7))), _half(mask))
    middle = np.hypot(*_offsets(_KIND_SIZE // 2)) < _KIND_SIZE / 12
    cues = {
        "small disc": score,
        "off centre": min(0.35, np.hypot(x - lit.x, y - lit.y) / lit.shorter_side),
        "wide vessels": np.log(wide / thin),
        "large disc": max(_votes(gradient, _ring(radius, 33))[middle].max() for radius in (7.5, 9, 11, 13)),
    }
    return float(_CROP_INTERCEPT + sum(_CROP_WEIGHTS[name] * cue for name, cue in cues.items()))


def is_stereo_pair(pixels: np.ndarray, lit: Outline) -> bool:
    """Whether the vessels in the middle of the left half are seen again in the right half."""
    width, height = np.ptp(lit.outline, axis=0)
    if not 0.95 * height < width < 3.2 * height:
        return False
    _, green, _ = _log_channels(pixels, lit, Window(lit.x, lit.y, width / 2 + 0.5), 128)
    vessels = _blur(cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, _round_kernel(7)), 1)
    vessels -= _blur(vessels, 4)
    reach = min(24, int(48 * height / width))
    left, right = vessels[64 - reach : 64 + reach, 12:52], vessels[56 - reach : 72 + reach, 64:]
    return bool(
        left.std() > 1e-3 and cv2.matchTemplate(right, left, cv2.TM_CCOEFF_NORMED).max() > _SAME_VESSELS
    )


# A search whose peak is lower than this is as often wrong as right.
_CLEAR_SCORE = 16
# Cutting a photograph to a rectangle takes away vessels and leaves exudates. The vessels that are left then
# count for more, and a second peak of nearly the same height is a doubt.
_VESSELS_IF_CUT = 2
_TIE = 0.9
# The neighbourhood is then drawn again with a disc's radius at 12 pixels, to centre on the disc's edge.
_CLOSE_SIZE = 60
_CLOSE_RADIUS = 12
# The cost of moving by one disc radius in that second step.
_PULL = 0.15


class Disc(NamedTuple):
    """The best guess at the disc's centre, and whether it stood out from the rest of the picture."""

    x: float
    y: float
    is_clear: bool


def find_disc(pixels: np.ndarray, field: Field) -> Disc:
    """The disc in an RGB picture. A disc crop is trusted to have it somewhere near the middle."""
    x, y, is_clear = field.x, field.y, True
    if not field.is_crop:
        if is_cut := field.shape == "rectangle":
            x, y, score, runner_up = search_disc(pixels, field, field.disc_radius, _VESSELS_IF_CUT)
        else:
            x, y, score, runner_up = field.peak or search_disc(pixels, field, field.disc_radius)
        is_clear = score >= _CLEAR_SCORE and not (is_cut and runner_up > _TIE * score)
    x, y = _centre_on_edge(pixels, field, x, y)
    height, width = pixels.shape[:2]
    return Disc(float(np.clip(x, 0, width - 1)), float(np.clip(y, 0, height - 1)), is_clear)


def _centre_on_edge(pixels: np.ndarray, field: Field, x: float, y: float) -> tuple[float, float]:
    """The centre of the circle of about a disc's size across which brightness falls most evenly."""
    window = Window(x, y, field.disc_radius * _CLOSE_SIZE / (2 * _CLOSE_RADIUS))
    red, green, lit = _log_channels(pixels, field, window, _CLOSE_SIZE)
    plain = _blur(cv2.morphologyEx(red + 0.5 * green, cv2.MORPH_CLOSE, _round_kernel(7)), 1)
    dx, dy = map(_half, _slopes(plain, lit))
    rings = (_ring(share * _CLOSE_RADIUS / 2, 19) for share in (0.8, 1.0, 1.2))
    score = np.max([cv2.filter2D(dx, -1, across) + cv2.filter2D(dy, -1, down) for across, down in rings], 0)
    distance = np.hypot(*_offsets(len(score))) / (_CLOSE_RADIUS / 2)
    return _highest_point(score - _PULL * distance**2, window)


def _log_channels(
    pixels: np.ndarray, field: Outline, window: Window, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log red and log green in the window, continued smoothly beyond the field, and the field's mask."""
    lit = field.mask(window, size, margin=2).astype(np.float32)
    weight = cv2.blur(lit, (11, 11)) + 1e-4
    channels = []
    for channel in cv2.split(draw_square(pixels, window, size).astype(np.float32))[:2]:
        # The offset keeps noise in dark corners from passing for contrast.
        values = cv2.log(channel / (float((channel * lit).sum() / (lit.sum() + 1)) + 1) + 0.3)
        channels.append(np.where(lit > 0, values, cv2.blur(values * lit, (11, 11)) / weight))
    return channels[0], channels[1], lit


def _slopes(values: np.ndarray, lit: np.ndarray) -> Pair:
    """The gradient, softened so that a complete faint edge counts for more than a short sharp one."""
    dx, dy = cv2.Sobel(values, -1, 1, 0) * lit, cv2.Sobel(values, -1, 0, 1) * lit
    slope = cv2.magnitude(dx, dy)
    slope += slope.mean() + 1e-9
    return dx / slope, dy / slope


def _votes(parts: Pair, kernels: Pair) -> np.ndarray:
    first, second = (
        cv2.filter2D(part, -1, kernel, borderType=cv2.BORDER_CONSTANT)
        for part, kernel in zip(parts, kernels, strict=True)
    )
    return first + second


def _highest_point(score: np.ndarray, window: Window) -> tuple[float, float]:
    """Where in the picture a map of the window is highest, to a fraction of a cell."""
    size = len(score)
    row, column = np.unravel_index(score.argmax(), score.shape)

    def vertex(line: np.ndarray, index: np.intp) -> float:
        if not 0 < index < size - 1:
            return float(index)
        before, top, after = line[index - 1 : index + 2]
        return float(index + (after - before) / (2 * (2 * top - before - after) + 1e-9))

    cell, middle = 2 * window.reach / size, (size - 1) / 2
    return (
        window.x + (vertex(score[row], column) - middle) * cell,
        window.y + (vertex(score[:, column], row) - middle) * cell,
    )


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def _half(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _offsets(size: int) -> Pair:
    down, across = np.indices((size, size), dtype=np.float32) - (size - 1) / 2
    return across, down


@cache
def _round_kernel(size: int) -> np.ndarray:
    return (np.hypot(*_offsets(size)) <= size / 2).astype(np.uint8)


@cache
def _ring(radius: float, size: int) -> Pair:
    """Kernels that average the inward gradient around a circle."""
    across, down = _offsets(size)
    distance = np.hypot(across, down) + 1e-6
    band = np.exp(-((distance - radius) ** 2))
    return -across / distance * band / band.sum(), -down / distance * band / band.sum()
