"""Drawing a simulated eye: its vessels, its retina, and a photograph of it.

The retina is drawn once, as a right eye in RGB, and each visit paints that day's cup on it. Points are
complex numbers x + iy, in widths of the camera's field from its centre, with y downwards. The camera sees
neither the cup nor the label, so it can't give them away.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

FINDINGS = ("drusen", "haemorrhages", "exudates")
EXTENT = 1.25  # Wider than the field, so that a camera can aim off centre.

# Colour, the range of radii, and the spread about the macula.
_LESIONS = {
    "drusen": ((226, 168, 88), (0.007, 0.012), 0.085),
    "haemorrhages": ((88, 14, 12), (0.008, 0.018), 0.17),
    "exudates": ((244, 222, 120), (0.004, 0.008), 0.03),
}
_RIM = (240, 140, 76)
_CUP = (255, 232, 168)
_VEIN = (0.64, 0.36, 0.48)
_ARTERY = (0.88, 0.52, 0.56)

_STEP = 0.012
_AVASCULAR_RADIUS = 0.045
_SUBPIXEL_BITS = 4
# For the lower half: heading at the disc and far from it, in degrees from the nasal side; length; width.
_TRUNKS = ((72, 192, 0.85, 0.0125), (78, 35, 0.42, 0.0085), (30, 12, 0.33, 0.0055))

Vessel = tuple[np.ndarray, float]


def smooth_noise(cells: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """(side, side) noise of about unit variance that varies over side / cells pixels."""
    coarse = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def _colour(values: tuple[float, ...] | np.ndarray) -> np.ndarray:
    """(3, 1, 1). Channels come first here, where NumPy broadcasts several times faster."""
    return np.asarray(values, np.float32).reshape(3, 1, 1)


def _to_pixels(planes: np.ndarray) -> np.ndarray:
    return cv2.merge(list(planes.clip(0, 255).astype(np.uint8)))


class Retina:
    def __init__(
        self, finding: str | None, many_lesions: bool, image_size: int, rng: np.random.Generator
    ) -> None:
        self.side = round(image_size * EXTENT)
        self.disc = complex(rng.normal(0.23, 0.01), rng.normal(-0.02, 0.01))
        self.disc_radius = float(np.clip(rng.normal(0.065, 0.003), 0.058, 0.072))
        self._fovea = complex(rng.normal(-0.12, 0.01), rng.normal(0.015, 0.01))
        self._axis = ((np.arange(self.side, dtype=np.float32) + 0.5) / self.side - 0.5) * EXTENT

        self.lesions = np.zeros((self.side, self.side), np.uint8)  # Their opacity, in 0..255.
        ground = self._background(rng)
        if finding:
            self._paint_lesions(ground, finding, many_lesions, rng)
        reach = 1.7 * self.disc_radius
        rows = np.flatnonzero(np.abs(self._axis - self.disc.imag) < reach)
        columns = np.flatnonzero(np.abs(self._axis - self.disc.real) < reach)
        self._rows, self._columns = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        near_disc = (slice(None), self._rows, self._columns)
        self._paint_disc(ground[near_disc], rng)

        light = np.ones_like(ground)
        for veins, passed in ((True, _VEIN), (False, _ARTERY)):
            opacity = _vessel_opacity(self.disc, self._fovea, veins, self.side, rng)
            # Paler on the disc, where they would otherwise hide the cup's edge.
            opacity[self._rows, self._columns] *= 1 - 0.45 * self._oval(1.0, 0.3)
            light *= 1 - opacity * (1 - _colour(passed))
        self._bare_disc, self._disc_light = ground[near_disc].copy(), light[near_disc].copy()
        self._pixels = _to_pixels(ground * light)

    def with_cup(self, cup_to_disc: float) -> np.ndarray:
        """The (side, side, 3) retina in 0..255, with a cup of this share of the disc's diameter."""
        disc = self._bare_disc + self._oval(cup_to_disc, 0.12) * (_colour(_CUP) - self._bare_disc)
        pixels = self._pixels.copy()
        pixels[self._rows, self._columns] = _to_pixels(disc * self._disc_light)
        return pixels

    def _oval(self, radius: float, softness: float, shift: float = 0) -> np.ndarray:
        """A soft mask about the disc, a little taller than wide. Arguments are in disc radii."""
        across = (self._axis[self._columns] - self.disc.real) / self.disc_radius - shift
        down = (self._axis[self._rows, None] - self.disc.imag) / self.disc_radius
        return np.clip(0.5 + (radius - np.hypot(across * 1.04, down / 1.04)) / softness, 0, 1)

    def _glow(self, centre: complex, spread: float) -> np.ndarray:
        down, across = (np.exp(-0.5 * ((self._axis - at) / spread) ** 2) for at in (centre.imag, centre.real))
        # The floor keeps the product clear of subnormal numbers, which are slow.
        return np.outer(np.maximum(down, 1e-6), np.maximum(across, 1e-6))

    def _background(self, rng: np.random.Generator) -> np.ndarray:
        pigment = rng.random()
        ground = _colour(pigment * np.array((146, 66, 30)) + (1 - pigment) * np.array((180, 80, 44)))
        choroid = np.clip(1 - 2.2 * np.abs(smooth_noise(34, self.side, rng)), 0, 1)
        choroid *= rng.uniform(0.02, 0.11) * (1 - self._glow(self._fovea, 0.17))
        mottle = 0.025 * smooth_noise(9, self.side, rng) + 0.014 * smooth_noise(90, self.side, rng)
        macula = 0.24 * self._glow(self._fovea, 0.07) + 0.2 * self._glow(self._fovea, 0.022)
        return ground * (
            1 + mottle + choroid * _colour((1, 0.6, 0.3)) - macula * _colour((0.85, 1.15, 1))
        ) + self._glow(self.disc - 0.03, 0.15) * _colour((24, 20, 8))

    def _paint_disc(self, ground: np.ndarray, rng: np.random.Generator) -> None:
        crescent = rng.uniform(0, 0.6) * self._oval(1.05, 0.25, shift=-rng.uniform(0.1, 0.35))
        ground += crescent * (_colour((150, 104, 58)) - ground)
        ground += self._oval(1.0, 0.14) * (_colour(_RIM + rng.normal(0, 4, 3)) - ground)

    def _paint_lesions(self, ground: np.ndarray, finding: str, many: bool, rng: np.random.Generator) -> None:
        colour, radii, spread = _LESIONS[finding]
        count = int(rng.integers(28, 42) if many else rng.integers(4, 8))
        centres = self._fovea + spread * (rng.normal(size=count) + 1j * rng.normal(size=count))
        if finding == "exudates":  # They lie in a ring around a leak.
            centres += 0.12 * np.exp(1j * rng.normal(rng.uniform(0, 7), 1.6 if many else 0.5, count))
        mask = self.lesions
        for centre in centres[
            (np.abs(centres - self.disc) > 2 * self.disc_radius) & (np.abs(centres) < 0.44)
        ]:
            x, y = (round(16 * (at / EXTENT + 0.5) * self.side) for at in (centre.real, centre.imag))
            axes = [round(16 * radius / EXTENT * self.side) for radius in rng.uniform(*radii, 2)]
            cv2.ellipse(mask, (x, y), axes, rng.uniform(0, 180), 0, 360, 215, -1, cv2.LINE_AA, 4)
        softness = self.side / (700 if finding == "exudates" else 330)
        ground += cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), softness) * (
            _colour(colour) - ground
        )


def _vessel_opacity(
    disc: complex, fovea: complex, veins: bool, side: int, rng: np.random.Generator
) -> np.ndarray:
    """Opacity in 0..1 of one tree, on a (side, side) canvas that is EXTENT field widths across."""
    fine = max(side, 640)  # Lines have whole-pixel widths, so thin ones need a finer canvas.
    canvas = np.zeros((fine, fine), np.uint8)
    for points, width in sorted(_tree(disc, fovea, veins, rng), key=lambda vessel: vessel[1]):
        pixels = (np.column_stack([points.real, points.imag]) / EXTENT + 0.5) * fine - 0.5
        fixed = (pixels * 2**_SUBPIXEL_BITS).astype(np.int32)
        pieces = 4 if width > 0.005 else 1
        for piece in range(pieces):
            part = fixed[len(fixed) * piece // pieces : len(fixed) * (piece + 1) // pieces + 1]
            thickness = width * (1 - 0.17 * piece) / EXTENT * fine
            opacity = min(255, int(75 + 45 * thickness * 640 / fine))
            cv2.polylines(
                canvas, [part], False, opacity, max(1, round(thickness)), cv2.LINE_8, _SUBPIXEL_BITS
            )
    opacities = cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return cv2.GaussianBlur(opacities, (0, 0), side / 600)


def _tree(disc: complex, fovea: complex, veins: bool, rng: np.random.Generator) -> Iterator[Vessel]:
    for half in (1, -1):
        for first, last, length, width in _TRUNKS:
            first_heading = half * np.radians(first + (0 if veins else 16) + rng.normal(0, 7))
            last_heading = half * np.radians(last + rng.normal(0, 6))
            start = disc + (0.014 if veins else 0.02)
            calibre = width * (1 if veins else 0.7) * rng.uniform(0.9, 1.1)
            generations = 2 if length > 0.5 else 1
            yield from _grow(start, first_heading, last_heading, length, calibre, fovea, generations, rng)


def _grow(
    start: complex,
    first_heading: float,
    last_heading: float,
    length: float,
    width: float,
    fovea: complex,
    generations: int,
    rng: np.random.Generator,
) -> Iterator[Vessel]:
    along = np.arange(0, length, _STEP)
    slow, quick = rng.uniform(18, 36), rng.uniform(50, 90)
    slow_phase, quick_phase = 2 * np.pi * rng.random(2)
    headings = last_heading + (first_heading - last_heading) * np.exp(-along / 0.28)
    headings += 0.2 * np.sin(slow * along + slow_phase) + 0.17 * np.sin(quick * along + quick_phase)
    points = start + _STEP * np.concatenate([[0], np.exp(1j * headings[1:]).cumsum()])
    points = points[np.minimum.accumulate(np.abs(points - fovea)) > _AVASCULAR_RADIUS]
    if len(points) < 2:
        return
    yield points, width
    if not generations:
        return
    turn = 1 if rng.random() < 0.5 else -1
    for fork in range(int(rng.integers(7, 12)), len(points) - 3, int(rng.integers(10, 14))):
        turn = -turn
        heading = headings[fork] + turn * rng.uniform(0.6, 1.1)
        reach = min(length * 0.6, 0.3) * rng.uniform(0.6, 1.1)
        calibre = width * 0.5 * (1 - 0.5 * fork / len(points))
        bent = heading + rng.normal(-0.3 * turn, 0.3)
        yield from _grow(points[fork], heading, bent, reach, calibre, fovea, generations - 1, rng)


class Camera(NamedTuple):
    gains: tuple[float, float, float]
    field_share: float
    vignette: float
    grain: float


CAMERAS = {
    "camera-A": Camera(gains=(1.0, 1.0, 1.0), field_share=0.98, vignette=0.42, grain=1.2),
    "camera-B": Camera(gains=(1.03, 0.92, 0.8), field_share=0.94, vignette=0.55, grain=2.0),
    "camera-C": Camera(gains=(0.97, 1.02, 1.1), field_share=0.96, vignette=0.32, grain=1.6),
}


class Shot(NamedTuple):
    """An RGB photograph, and the matrix that took (x, y, 1) in field widths to its pixels."""

    pixels: np.ndarray
    to_pixels: np.ndarray


def photograph(retina: np.ndarray, eye: str, camera_name: str, size: int, rng: np.random.Generator) -> Shot:
    """Frame, light and focus a drawn right retina as (size, size, 3), mirrored for a left eye."""
    camera = CAMERAS[camera_name]
    to_pixels = _framing(eye, camera, size, rng)
    step = EXTENT / len(retina)
    corner = (step - EXTENT) / 2
    from_canvas = np.array([[step, 0, corner], [0, step, corner], [0, 0, 1]])
    pixels = cv2.warpAffine(retina, to_pixels @ from_canvas, (size, size), borderMode=cv2.BORDER_REFLECT)
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 0.7) * size / 256)

    lit = cv2.resize(_lighting(camera, rng), (size, size))
    lit *= pixels
    field, grain = _sensor(camera, size)
    row, column = rng.integers(32, size=2)
    lit += grain[row : row + size, column : column + size]
    lit *= field
    return Shot(lit.clip(0, 255).astype(np.uint8), to_pixels)


def _framing(eye: str, camera: Camera, size: int, rng: np.random.Generator) -> np.ndarray:
    scale = size * camera.field_share * rng.uniform(0.95, 1.05)
    tilt = np.radians(rng.uniform(-6, 6))
    x, y = (size - 1) / 2 + size * rng.normal(0, 0.022, 2).clip(-0.05, 0.05)
    mirror = 1 if eye == "OD" else -1
    cos, sin = scale * np.cos(tilt), scale * np.sin(tilt)
    return np.array([[mirror * cos, -sin, x], [mirror * sin, cos, y]])


def _lighting(camera: Camera, rng: np.random.Generator) -> np.ndarray:
    """Gains on a coarse grid: exposure, colour balance, a dimmer edge and light that falls unevenly."""
    across = np.linspace(-1, 1, 24)
    down = across[:, None]
    slope_x, slope_y = rng.normal(0, 0.06, 2)
    shade = (
        1 - camera.vignette * ((across**2 + down**2) ** 1.5).clip(0, 1.3) + slope_x * across + slope_y * down
    )
    gains = rng.uniform(0.78, 1.1) * np.array(camera.gains) * rng.normal(1, 0.025, 3)
    return (shade[..., None] * gains).astype(np.float32)


@lru_cache(maxsize=len(CAMERAS))
def _sensor(camera: Camera, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The round field's mask, and a sheet of grain from which each photograph cuts a piece."""
    axis = np.arange(size, dtype=np.float32) - (size - 1) / 2
    field = np.clip(camera.field_share * size / 2 + 0.5 - np.hypot(axis, axis[:, None]), 0, 1)
    grain = np.random.default_rng(0).standard_normal((size + 32, size + 32, 3), dtype=np.float32)
    return np.dstack([field] * 3), camera.grain * grain
