"""Searching a whole photograph for a bright round patch, crossed by thick vessels that spread from it.

Brightness alone is fooled by exudates, atrophy and glare at the rim, none of which vessels spread from.
No cue has a preferred direction or side.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.filters import (
    Pair,
    blur,
    half,
    log_channels,
    offsets,
    peak,
    ring,
    round_kernel,
    slopes,
    votes,
)
from retinacast.data.photographs.outline import Outline
from retinacast.data.photographs.views import Window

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
    cues, lit = _cues(*log_channels(pixels, field, window, size))
    weights = _CUE_WEIGHTS | {name: _CUE_WEIGHTS[name] * vessel_weight for name in _VESSEL_CUES}
    score = np.sum([weights[name] * cue / (cue[lit].std() + 1e-9) for name, cue in cues.items()], axis=0)
    mean, unit = score[lit].mean(), sum(weights.values()) / sum(_CUE_WEIGHTS.values())
    score = np.where(lit, score, -1e3)
    row, column = np.unravel_index(score.argmax(), score.shape)
    elsewhere = cv2.circle(score.copy(), (int(column), int(row)), _APART, -1e3, -1)
    return Peak(*peak(score, window), float(score.max() - mean) / unit, float(elsewhere.max() - mean) / unit)


def _cues(red: np.ndarray, green: np.ndarray, lit: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Maps at half size that are high at a disc, and the mask of where to look."""
    closed = cv2.morphologyEx(green, cv2.MORPH_CLOSE, round_kernel(5))
    plain = closed + cv2.morphologyEx(red, cv2.MORPH_CLOSE, round_kernel(5))
    # The median keeps the gaps between exudates from passing for vessels.
    vessels = np.maximum(np.minimum(closed, cv2.medianBlur(green, 5)) - green, 0) * lit
    vessels /= vessels + 6 * vessels.sum() / (lit.sum() + 1) + 1e-6
    inside, bright = half(lit), half(plain * lit)
    near, far = (blur(bright, sigma) / (blur(inside, sigma) + 1e-3) for sigma in (2, 5))

    # The structure tensor gives each vessel's direction as (cos 2θ, sin 2θ), which votes along the vessel.
    dx, dy = cv2.Sobel(vessels, -1, 1, 0), cv2.Sobel(vessels, -1, 0, 1)
    cosine, sine, energy = (
        blur(half(part), 1) for part in (dy * dy - dx * dx, -2 * dx * dy, dx * dx + dy * dy)
    )
    energy = np.sqrt(energy * (energy + energy.mean())) ** 0.75 + 1e-9
    directions = cosine / energy, sine / energy
    gradient = slopes(half(plain), inside)
    cues = {
        "patch": near - far,
        "light": near,
        "edge": np.max([votes(gradient, ring(radius, 15)) for radius in (3.2, 4.4)], axis=0),
        "vessels": blur(half(vessels), 3),
        "spokes": votes(directions, _spokes(3, 11, 37)),
        "arcades": votes(directions, _spokes(12, 20, 61)),
    }
    mask = inside > 0.5
    return cues, mask if mask.any() else ~mask


@cache
def _spokes(near: float, far: float, size: int) -> Pair:
    """Kernels that add up the vessels which point at their centre, from between `near` and `far`."""
    across, down = offsets(size)
    radius, angle = np.hypot(across, down), np.arctan2(down, across)
    weight = np.exp(-((radius / far) ** 2)) * (1 - np.exp(-((radius / near) ** 2)))
    return weight * np.cos(2 * angle), weight * np.sin(2 * angle)
