"""More cups, cameras and framings than a small set of outlines has, and views that hold no disc."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.simulation.anatomy import Retina, smooth_noise
from retinacast.data.simulation.camera import CAMERAS, photograph
from retinacast.experiments.studies.outliner.outlines import Outlined
from retinacast.measuring.ellipses import Ellipse
from retinacast.models.outliner import CLOSE_REACH, VIEW_SIZE

_CANVAS = round(1.4 * VIEW_SIZE)
_SHAPE = (VIEW_SIZE, VIEW_SIZE)
_NOWHERE = Ellipse(-1e3, -1e3, 1, 1)


class View(NamedTuple):
    """RGB pixels of VIEW_SIZE, and the ellipses on them, which lie far outside if there is no disc."""

    pixels: np.ndarray
    disc: Ellipse = _NOWHERE
    cup: Ellipse = _NOWHERE


def simulated(count: int, rng: np.random.Generator) -> list[Outlined]:
    """Simulated photographs, with cups from very small to very large."""
    eyes = []
    for number in range(count):
        retina = Retina((None, "exudates", "drusen")[number % 3], True, 448, rng)
        ratio, camera = rng.uniform(0.1, 0.9), str(rng.choice(list(CAMERAS)))
        shot = photograph(retina.with_cup(ratio), "OD", camera, 448, rng)
        diameter = 2 * retina.disc_radius
        disc, cup = (
            Ellipse(retina.disc.real, retina.disc.imag, size / 1.04, size * 1.04).moved(shot.to_pixels)
            for size in (diameter, ratio * diameter)
        )
        eyes.append(Outlined(f"simulated-{number}", "simulated", shot.pixels, disc, cup))
    return eyes


def close_view(eye: Outlined, rng: np.random.Generator) -> View:
    """The disc as the finder would frame it, often with a larger or smaller cup than it has."""
    if eye.whole and rng.random() < 0.35:
        eye = eye.whole
    view = _framed(eye, CLOSE_REACH * np.exp(rng.normal(0, 0.05)), rng.normal(0, 0.025, 2), rng)
    if rng.random() < 0.5:
        view = with_cup_scaled(view, np.exp(rng.uniform(-0.8, 0.55)))
    if rng.random() < 0.3:
        view = view._replace(pixels=_oranger(view.pixels, rng))
    return _through_a_camera(view, rng)


def search_view(eye: Outlined, rng: np.random.Generator) -> View:
    """The disc at any scale and place, or, one time in four, no disc."""
    kind, whole = rng.random(), eye.whole or eye
    if kind < 0.25:
        return _through_a_camera(_without_disc(whole, rng), rng)
    if kind < 0.7:
        reach = np.exp(rng.uniform(np.log(0.55), np.log(1.4)))
        view = _framed(eye if rng.random() < 0.5 else whole, reach, rng.normal(0, 0.1 * reach, 2), rng)
        if rng.random() < 0.4:
            view = with_cup_scaled(view, np.exp(rng.uniform(-0.8, 0.4)))
    else:
        reach = np.exp(rng.uniform(np.log(1.1), np.log(4.2)))
        view = _framed(whole, reach, rng.uniform(-0.7, 0.7, 2) * (reach - 0.5), rng)
    return _through_a_camera(view, rng)


def with_cup_scaled(view: View, scale: float) -> View:
    """The inside of the disc stretched along rays from the cup's centre, while the disc's edge stays."""
    disc, cup = view.disc, view.cup
    down, across = np.indices(view.pixels.shape[:2]) - np.reshape((cup.y + 1e-3, cup.x), (2, 1, 1))
    # Along each ray, distances are in units of the way to the cup's edge.
    distance = np.hypot(2 * across / cup.width, 2 * down / cup.height)
    step_x, step_y = 2 * across / distance / disc.width, 2 * down / distance / disc.height
    start_x, start_y = 2 * (cup.x - disc.x) / disc.width, 2 * (cup.y - disc.y) / disc.height
    square, mixed = step_x**2 + step_y**2, step_x * start_x + step_y * start_y
    edge = (np.sqrt(np.maximum(mixed**2 + square * (1 - start_x**2 - start_y**2), 0)) - mixed) / square
    if edge.min() < 1.02:  # The cup touches the disc's edge, so there is no rim to stretch.
        return view
    scale = min(scale, max(1, 0.96 * edge.min()))
    on_rim = 1 + (distance - scale) * (edge - 1) / (edge - scale)
    source = np.where(distance < scale, distance / scale, np.where(distance < edge, on_rim, distance))
    columns, rows = (np.float32(at + way * source / distance) for at, way in ((cup.x, across), (cup.y, down)))
    pixels = cv2.remap(view.pixels, columns, rows, cv2.INTER_LINEAR)
    return View(pixels, disc, cup._replace(width=scale * cup.width, height=scale * cup.height))


def _framed(
    eye: Outlined, reach: float, shift: Sequence[float] | np.ndarray, rng: np.random.Generator
) -> View:
    """A window, turned, stretched and mirrored at random. `reach` and `shift` are in disc diameters."""
    size = eye.disc.diameter
    window = Window(eye.disc.x + shift[0] * size, eye.disc.y + shift[1] * size, 1.4 * reach * size)
    turn = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 8), 1)[:, :2]
    stretch = np.exp(rng.normal(0, 0.04) * np.array([1, -1]))
    linear = turn * stretch * (rng.choice([-1, 1]), rng.choice([-1, 1], p=[0.25, 0.75]))
    offset = (VIEW_SIZE - 1) / 2 - linear @ np.full(2, (_CANVAS - 1) / 2)
    matrix = np.column_stack([linear, offset])
    pixels = cv2.warpAffine(draw_square(eye.pixels, window, _CANVAS), matrix, _SHAPE, flags=cv2.INTER_CUBIC)
    whole_way = matrix @ np.vstack([window.to_square(_CANVAS), (0, 0, 1)])
    return View(pixels, eye.disc.moved(whole_way), eye.cup.moved(whole_way))


def _without_disc(eye: Outlined, rng: np.random.Generator) -> View:
    """Retina away from the disc, perhaps with a bright patch or with the disc painted out; or clutter."""
    kind, size = rng.random(), eye.disc.diameter
    if kind < 0.3:
        return View(_clutter(rng))
    if kind < 0.45:
        view = _framed(eye, rng.uniform(1.2, 4), rng.normal(0, 0.5, 2), rng)
        hole = np.clip((2.2 - view.disc.distance(_SHAPE)) / 0.5, 0, 1)[..., None]
        around = view.pixels[(hole[..., 0] < 1) & (view.pixels.max(axis=2) > 8)]
        colour = np.median(around, axis=0) if len(around) else 0
        return View((view.pixels + hole * (colour - view.pixels)).astype(np.uint8))
    for _ in range(20):
        reach = np.exp(rng.uniform(np.log(0.6), np.log(2.6)))
        shift = (rng.uniform(0.15, 0.85, 2) * eye.pixels.shape[1::-1] - eye.disc[:2]) / size
        if np.abs(shift).max() > 1.1 * reach + 0.6:
            pixels = _framed(eye, reach, shift, rng).pixels
            if rng.random() < 0.5:
                patch = Ellipse(*rng.normal(0.5, 0.12, 2) * VIEW_SIZE, *rng.uniform(0.7, 1.2, 2) * 77 / reach)
                edge = patch.distance(_SHAPE) + rng.uniform(0, 0.3) * smooth_noise(12, VIEW_SIZE, rng)
                cover = np.clip((1 - edge) / rng.uniform(0.05, 0.8), 0, rng.uniform(0.5, 1))[..., None]
                bright = rng.uniform((220, 150, 60), (255, 255, 230))
                pixels = (pixels + cover * (bright - pixels)).astype(np.uint8)
            return View(pixels)
    return View(_clutter(rng))


def _oranger(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As from the many cameras that record little or no blue, and so much red that the disc is flat in it."""
    red, green, blue = np.moveaxis(pixels.astype(np.float32), -1, 0)
    red *= rng.uniform(190, 300) / (np.percentile(red, 85) + 1)
    blue = rng.uniform(0.1, 0.8) * (blue - np.percentile(blue, rng.uniform(0, 100)))
    return np.dstack([red, green, blue]).clip(0, 255).astype(np.uint8)


def _clutter(rng: np.random.Generator) -> np.ndarray:
    """Clouds, round shapes, lines and lettering."""
    clouds = sum(
        smooth_noise(cells, VIEW_SIZE, rng)[..., None] * rng.uniform(0, 25) * rng.uniform(0.5, 1, 3)
        for cells in (3, 9, 30, 100)
    )
    pixels = np.uint8(np.full((*_SHAPE, 3), rng.uniform(0, 220, 3)))
    for _ in range(rng.integers(0, 14)):
        colour, kind = rng.uniform(0, 255, 3).tolist(), rng.random()
        start, end = (VIEW_SIZE * rng.normal(0.5, 0.25, (2, 2))).astype(int).tolist()
        if kind < 0.5:
            axes = (rng.uniform(5, 65) * rng.uniform(0.75, 1, 2)).astype(int).tolist()
            cv2.ellipse(pixels, start, axes, 0, 0, 360, colour, int(rng.choice([-1, -1, 4])), cv2.LINE_AA)
        elif kind < 0.85:
            cv2.line(pixels, start, end, colour, int(rng.integers(1, 6)), cv2.LINE_AA)
        else:
            cv2.putText(pixels, str(rng.integers(10**6)), start, 0, rng.uniform(0.4, 1.5), colour)
    return (pixels + clouds * rng.random()).clip(0, 255).astype(np.uint8)


def _through_a_camera(view: View, rng: np.random.Generator) -> View:
    """Another exposure, colour response, focus, resolution and compression, and at times a frame's edge."""
    lit = view.pixels.max(axis=2, keepdims=True) > 8
    light = view.pixels / np.float32(255)
    light = light @ np.float32(np.eye(3) + rng.normal(0, 0.05, (3, 3)))
    light = light.clip(1e-4, None) ** np.float32(np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.08, 3)))
    light *= np.exp(rng.uniform(0, 0.08) * smooth_noise(3, VIEW_SIZE, rng))[..., None]
    light *= np.float32(np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.08, 3)))
    if rng.random() < 0.06:  # Red-free, or grey.
        light = np.dstack([light[..., 1] if rng.random() < 0.5 else light.mean(axis=2)] * 3)
    if rng.random() < 0.15:
        light += rng.uniform(0.5, 1.5) * (light - cv2.GaussianBlur(light, (0, 0), rng.uniform(1, 6)))
    if rng.random() < 0.25:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.5, 2))
    side = VIEW_SIZE
    if rng.random() < 0.45:  # As if the disc had from 26 to 90 pixels.
        pixels_across = np.exp(rng.uniform(np.log(26), np.log(90)))
        diameter = view.disc.diameter if view.disc is not _NOWHERE else 60
        side = min(VIEW_SIZE, round(VIEW_SIZE * pixels_across / diameter))
    light = cv2.resize(light, (side, side), interpolation=cv2.INTER_AREA)
    light += rng.uniform(0, 0.01) * rng.standard_normal(light.shape, np.float32)
    pixels = (255 * light.clip(0, 1)).astype(np.uint8)
    if rng.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 96))]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], quality)[1], cv2.IMREAD_COLOR_RGB)
    pixels = cv2.resize(pixels, _SHAPE) * lit
    if rng.random() < 0.12:
        half = view.disc.diameter * rng.uniform(0.52, 1, 4) if view.disc is not _NOWHERE else (60,) * 4
        x, y = view.disc[:2] if view.disc is not _NOWHERE else rng.uniform(55, 100, 2)
        down, across = np.ogrid[:VIEW_SIZE, :VIEW_SIZE]
        inside = (across > x - half[0]) & (across < x + half[1]) & (down > y - half[2]) & (down < y + half[3])
        pixels *= inside[..., None]
    return view._replace(pixels=pixels)
