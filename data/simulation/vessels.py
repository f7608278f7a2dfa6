"""The arteries and veins of a right eye. Points are complex numbers x + iy, in field widths, y downwards."""

from collections.abc import Iterator

import cv2
import numpy as np

_STEP = 0.012
_AVASCULAR_RADIUS = 0.045
_SUBPIXEL_BITS = 4
# For the lower half: heading at the disc and far from it, in degrees from the nasal side; length; width.
_TRUNKS = ((72, 192, 0.85, 0.0125), (78, 35, 0.42, 0.0085), (30, 12, 0.33, 0.0055))

Vessel = tuple[np.ndarray, float]


def draw_vessels(
    disc: complex, fovea: complex, veins: bool, extent: float, side: int, rng: np.random.Generator
) -> np.ndarray:
    """Opacity in 0..1 of one tree, on a (side, side) canvas that is `extent` field widths across."""
    fine = max(side, 640)  # Lines have whole-pixel widths, so thin ones need a finer canvas.
    canvas = np.zeros((fine, fine), np.uint8)
    for points, width in sorted(_tree(disc, fovea, veins, rng), key=lambda vessel: vessel[1]):
        pixels = (np.column_stack([points.real, points.imag]) / extent + 0.5) * fine - 0.5
        fixed = (pixels * 2**_SUBPIXEL_BITS).astype(np.int32)
        pieces = 4 if width > 0.005 else 1
        for piece in range(pieces):
            part = fixed[len(fixed) * piece // pieces : len(fixed) * (piece + 1) // pieces + 1]
            thickness = width * (1 - 0.17 * piece) / extent * fine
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
