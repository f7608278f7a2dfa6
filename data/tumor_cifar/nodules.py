"""The generator, as the set's authors run it, and not as Eq. 12 prints it (docs/tumor-cifar.md)."""

from typing import NamedTuple

import cv2
import numpy as np

FRAMES, SIDE = 5, 32
_REACH_PIXELS = 5
_NOISE_SHARE, _PEPPER, _SALT, _BRIGHTEST = 0.05, 20, 220, 250


class Nodules(NamedTuple):
    """For each sample: `times` and `sizes` (samples, 5), `centres` (samples, 2, 2), and a label."""

    times: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray
    malignant: np.ndarray


def draw_nodules(samples: int, version: int, rng: np.random.Generator) -> Nodules:
    """Eq. 11, s = t·g. Malignant nodules grow three times as fast, and the versions differ in what shows it.

    In version 1 both classes have the same times, and in version 2 the same sizes.
    """
    mean, spread = (1.67, 1.0) if version == 1 else (5.0, 3.0)
    gaps = np.abs(rng.normal(mean, spread, (samples, FRAMES - 1)))
    times = np.pad(gaps.cumsum(axis=1), ((0, 0), (1, 0)))
    sizes = times * np.abs(rng.normal(1, 0.2, (samples, 1)))
    malignant = rng.random(samples) < 0.5
    speed = np.where(malignant, 3.0, 1.0)[:, None]
    times, sizes = (times, sizes * speed) if version == 1 else (times / speed, sizes)
    return Nodules(times, sizes, rng.integers(7, 25, (samples, 2, 2)), malignant)


def paint(images: np.ndarray, sizes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Backgrounds (samples, 32, 32, 3) -> frames without noise (samples, 5, 32, 32, 3), both uint8."""
    frames = np.repeat(images[:, None], FRAMES, axis=1)
    for centre in centres.transpose(1, 0, 2):
        down, across = (np.abs(np.arange(SIDE) - centre[:, axis, None]) for axis in (0, 1))
        down, across = down[:, None, :, None], across[:, None, None, :]
        near = np.maximum(down, across) <= _REACH_PIXELS
        inside = np.nonzero(near & (down**2 + across**2 < 0.3 * sizes[:, :, None, None]))
        frames[inside] = np.minimum(frames[inside] * (1 + 0.1 * sizes[inside[:2]])[:, None], _BRIGHTEST)
    return frames


def degrade(frames: np.ndarray, jpeg_quality: int, rng: np.random.Generator) -> np.ndarray:
    """Fresh salt and pepper on each frame, then a pass through JPEG unless `jpeg_quality` is 0."""
    noisy, draws = frames.copy(), rng.random(frames.shape[:-1], "float32")
    noisy[draws < _NOISE_SHARE], noisy[draws >= 1 - _NOISE_SHARE] = _PEPPER, _SALT
    if jpeg_quality:
        for frame in noisy.reshape(-1, SIDE, SIDE, 3):
            _, content = cv2.imencode(".jpg", frame[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality))
            frame[:] = cv2.imdecode(content, cv2.IMREAD_COLOR)[..., ::-1]
    return noisy
