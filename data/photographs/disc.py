"""Finding the optic disc: a bright round patch, crossed by thick vessels that spread from it.

Brightness alone is fooled by exudates, atrophy and glare at the rim, none of which vessels spread from.
Everything is measured on logarithms of the channels, so exposure and tint drop out, and no cue has a
preferred direction or side.
"""

from functools import cache

import cv2
import numpy as np

from retinacast.data.photographs.field import Field
from retinacast.data.photographs.views import Window, draw_square

# The field is searched at a scale where a disc's radius is about 8 pixels, and vessels are just visible.
_SEARCH_SIZE = 128
_CUE_WEIGHTS = (1.0, 0.5, 1.0)
# The neighbourhood is then drawn again with a disc's radius at 12 pixels, to centre on the disc's edge.
_CLOSE_SIZE = 60
_CLOSE_RADIUS = 12


def find_disc(pixels: np.ndarray, field: Field) -> tuple[float, float]:
    """The disc's centre (x, y) in an RGB picture. A disc crop has it somewhere near the middle."""
    x, y = (field.x, field.y) if field.is_crop else _search(pixels, field)
    x, y = _centre_on_edge(pixels, field, x, y)
    height, width = pixels.shape[:2]
    return float(np.clip(x, 0, width - 1)), float(np.clip(y, 0, height - 1))


def _search(pixels: np.ndarray, field: Field) -> tuple[float, float]:
    window = Window(field.x, field.y, field.radius)
    cues, lit = _cues(*_log_channels(pixels, field, window, _SEARCH_SIZE))
    score = sum(weight * cue for weight, cue in zip(_CUE_WEIGHTS, cues, strict=True))
    return _peak(np.where(lit, score, -1e3), window)


def _log_channels(
    pixels: np.ndarray, field: Field, window: Window, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log red and log green in the window, continued smoothly beyond the field, and the field's mask."""
    outline = cv2.transform(field.outline[None], window.to_square(size))
    lit = cv2.fillConvexPoly(np.zeros((size, size), np.uint8), np.rint(outline).astype(np.int32), 1)
    lit = cv2.erode(lit, np.ones((5, 5), np.uint8), borderValue=0).astype(np.float32)
    weight = cv2.blur(lit, (11, 11)) + 1e-4
    channels = []
    for channel in cv2.split(draw_square(pixels, window, size).astype(np.float32))[:2]:
        # The offset keeps noise in dark corners from passing for contrast.
        values = cv2.log(channel / (float((channel * lit).sum() / (lit.sum() + 1)) + 1) + 0.3)
        channels.append(np.where(lit > 0, values, cv2.blur(values * lit, (11, 11)) / weight))
    return channels[0], channels[1], lit


def _cues(red: np.ndarray, green: np.ndarray, lit: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Maps at half size of brightness, vessels and their convergence, each in standard deviations."""
    closed = cv2.morphologyEx(green, cv2.MORPH_CLOSE, _round(5))
    vessels = (closed - green) * lit
    bright = _half((closed + cv2.morphologyEx(red, cv2.MORPH_CLOSE, _round(5))) * lit)
    inside = _half(lit)

    def local_mean(values: np.ndarray, sigma: float) -> np.ndarray:
        return _blur(values, sigma) / (_blur(inside, sigma) + 1e-3)

    brightness = local_mean(bright, 2) - local_mean(bright, 5)
    density = _blur(_half(vessels), 3)

    # The structure tensor gives each vessel's direction as (cos 2θ, sin 2θ), which votes along the vessel.
    dx, dy = cv2.Sobel(vessels, -1, 1, 0), cv2.Sobel(vessels, -1, 0, 1)
    cosine, sine, energy = (
        _blur(_half(part), 1) for part in (dy * dy - dx * dx, -2 * dx * dy, dx * dx + dy * dy)
    )
    energy = np.sqrt(energy * (energy + energy.mean())) ** 0.75 + 1e-9
    convergence = sum(
        cv2.filter2D(part / energy, -1, kernel, borderType=cv2.BORDER_CONSTANT)
        for part, kernel in zip((cosine, sine), _spokes(), strict=True)
    )
    mask = inside > 0.5
    if not mask.any():
        mask[:] = True
    return [cue / (cue[mask].std() + 1e-9) for cue in (brightness, density, convergence)], mask


def _centre_on_edge(pixels: np.ndarray, field: Field, x: float, y: float) -> tuple[float, float]:
    """The centre of the circle of about a disc's size across which brightness falls most evenly."""
    window = Window(x, y, field.disc_radius * _CLOSE_SIZE / (2 * _CLOSE_RADIUS))
    red, green, lit = _log_channels(pixels, field, window, _CLOSE_SIZE)
    plain = _blur(cv2.morphologyEx(red + 0.5 * green, cv2.MORPH_CLOSE, _round(7)), 1)
    dx, dy = cv2.Sobel(plain, -1, 1, 0) * lit, cv2.Sobel(plain, -1, 0, 1) * lit
    # Softened, so that a complete faint edge counts for more than a short sharp one.
    slope = cv2.magnitude(dx, dy)
    slope += slope.mean() + 1e-9
    dx, dy = _half(dx / slope), _half(dy / slope)
    score = np.max(
        [cv2.filter2D(dx, -1, across) + cv2.filter2D(dy, -1, down) for across, down in _rings()], axis=0
    )
    distance = np.hypot(*_offsets(len(score))) / (_CLOSE_RADIUS / 2)
    return _peak(score - _PULL * distance**2, window)


_PULL = 0.15


def _peak(score: np.ndarray, window: Window) -> tuple[float, float]:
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


def _offsets(size: int) -> tuple[np.ndarray, np.ndarray]:
    down, across = np.indices((size, size), dtype=np.float32) - (size - 1) / 2
    return across, down


@cache
def _round(size: int) -> np.ndarray:
    return (np.hypot(*_offsets(size)) <= size / 2).astype(np.uint8)


@cache
def _spokes() -> tuple[np.ndarray, np.ndarray]:
    """Kernels that add up the vessels which point at their centre, out to about four disc radii."""
    across, down = _offsets(37)
    radius, angle = np.hypot(across, down), np.arctan2(down, across)
    weight = np.exp(-((radius / 11) ** 2)) * (1 - np.exp(-((radius / 3) ** 2)))
    return weight * np.cos(2 * angle), weight * np.sin(2 * angle)


@cache
def _rings() -> list[tuple[np.ndarray, np.ndarray]]:
    """Kernels that average the inward gradient round circles of the sizes that discs have."""
    across, down = _offsets(19)
    radius = np.hypot(across, down) + 1e-6
    rings = [np.exp(-((radius - share * _CLOSE_RADIUS / 2) ** 2)) for share in (0.8, 1.0, 1.2)]
    return [(-across / radius * ring / ring.sum(), -down / radius * ring / ring.sum()) for ring in rings]
