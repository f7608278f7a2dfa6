"""Photographing a retina. Nothing here sees the cup or the label, so nothing here can give them away."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.simulation.anatomy import EXTENT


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
