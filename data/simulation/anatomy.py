"""One eye's retina, drawn once, on which each visit paints that day's cup.

It is always drawn as a right eye, in RGB. Lengths are in widths of the camera's field, from its centre.
"""

import cv2
import numpy as np

from retinacast.data.simulation.vessels import draw_vessels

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
            opacity = draw_vessels(self.disc, self._fovea, veins, EXTENT, self.side, rng)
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
