"""More cups, cameras and framings than a small set of outlines has, and discs that must get no ratio."""

from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.simulation.drawing import CAMERAS, Retina, photograph, smooth_noise
from retinacast.experiments.studies.outliner.outlines import Outlined, bounding_ellipse, ratio_of, with_ratio
from retinacast.measuring.results import Ellipse
from retinacast.models.outliner import CLOSE_REACH, VIEW_SIZE

SIMULATED = "simulated"

_CANVAS = round(1.4 * VIEW_SIZE)
_SHAPE = (VIEW_SIZE, VIEW_SIZE)


class View(NamedTuple):
    """RGB pixels of VIEW_SIZE, and the outlines (2, points, 2) of disc and cup on them."""

    pixels: np.ndarray
    outlines: np.ndarray


def simulated(count: int, rng: np.random.Generator) -> list[Outlined]:
    """Simulated photographs, with cups from very small to very large."""
    eyes = []
    for number in range(count):
        retina = Retina((None, "exudates", "drusen")[number % 3], True, 448, rng)
        ratio, camera = rng.uniform(0.1, 0.9), str(rng.choice(list(CAMERAS)))
        shot = photograph(retina.with_cup(ratio), "OD", camera, 448, rng)
        diameter = 2 * retina.disc_radius
        outlines = [
            Ellipse(retina.disc.real, retina.disc.imag, size / 1.04, size * 1.04)
            .moved(shot.to_pixels)
            .outline()
            for size in (diameter, ratio * diameter)
        ]
        eyes.append(Outlined(f"simulated-{number}", SIMULATED, shot.pixels, np.stack(outlines), (ratio,)))
    return eyes


def close_view(eye: Outlined, rng: np.random.Generator, degrees: float = 0) -> View:
    """The disc as the finder would frame it, often with another size of cup, or a cup that is less pale."""
    view = _framed(eye, degrees + rng.normal(0, 8), rng)
    if rng.random() < 0.5:
        view = with_cup_scaled(view, np.exp(rng.uniform(-0.9, 0.5)))
    if rng.random() < 0.35:
        view = _with_less_pallor(view, rng.uniform(0.2, 0.7))
    return _through_a_camera(view, rng)


def turned_view(eye: Outlined, rng: np.random.Generator) -> View:
    """The disc of a photograph that lies on its side, or nearly."""
    return close_view(eye, rng, rng.uniform(60, 120))


def swollen_view(eye: Outlined, rng: np.random.Generator) -> View:
    """A disc with no cup, whose margin fades into the retina while the vessels stay."""
    view = with_cup_scaled(_framed(eye, rng.normal(0, 8), rng), rng.uniform(0.3, 0.8))
    view = _with_less_pallor(view, rng.uniform(0.6, 1))
    tissue = _without_vessels(view.pixels)
    faded = cv2.GaussianBlur(tissue, (0, 0), rng.uniform(0.08, 0.2) * VIEW_SIZE)
    pixels = (view.pixels * faded / tissue).clip(0, 255).astype(np.uint8)
    return _through_a_camera(view._replace(pixels=pixels), rng)


def with_cup_scaled(view: View, scale: float) -> View:
    """The inside of the disc stretched along rays from the cup's centre, while the disc's edge stays."""
    disc, cup = map(bounding_ellipse, view.outlines)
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
    return View(pixels, with_ratio(view.outlines, scale * float(ratio_of(view.outlines))))


def _framed(eye: Outlined, degrees: float, rng: np.random.Generator) -> View:
    """A close view, turned by `degrees`, and moved, stretched and mirrored at random."""
    disc = eye.disc
    x, y = disc[:2] + rng.normal(0, 0.025, 2) * disc.diameter
    window = Window(x, y, 1.4 * CLOSE_REACH * np.exp(rng.normal(0, 0.06)) * disc.diameter)
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    stretch = np.exp(rng.normal(0, 0.04) * np.array([1, -1]))
    linear = turn * stretch * (rng.choice([-1, 1]), rng.choice([-1, 1], p=[0.25, 0.75]))
    offset = (VIEW_SIZE - 1) / 2 - linear @ np.full(2, (_CANVAS - 1) / 2)
    matrix = np.column_stack([linear, offset])
    pixels = cv2.warpAffine(draw_square(eye.pixels, window, _CANVAS), matrix, _SHAPE, flags=cv2.INTER_CUBIC)
    return View(pixels, cv2.transform(cv2.transform(eye.outlines, window.to_square(_CANVAS)), matrix))


def _without_vessels(pixels: np.ndarray) -> np.ndarray:
    closed = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17)))
    return cv2.GaussianBlur(closed.astype(np.float32), (0, 0), 2) + 1


def _with_less_pallor(view: View, share: float) -> View:
    """Cup and rim this much nearer in colour, so that the vessels' bends must show where the cup ends."""
    tissue, distance = _without_vessels(view.pixels), bounding_ellipse(view.outlines[0]).distance(_SHAPE)
    weight = share * np.clip((1.05 - distance) / 0.2, 0, 1)[..., None]
    even = tissue + weight * (np.percentile(tissue[distance < 0.9], 35, axis=0) - tissue)
    return view._replace(pixels=(view.pixels * even / tissue).clip(0, 255).astype(np.uint8))


def _oranger(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As from the many cameras that record little or no blue, and so much red that the disc is flat in it."""
    red, green, blue = np.moveaxis(pixels.astype(np.float32), -1, 0)
    red *= rng.uniform(190, 300) / (np.percentile(red, 85) + 1)
    blue = rng.uniform(0.1, 0.8) * (blue - np.percentile(blue, rng.uniform(0, 100)))
    return np.dstack([red, green, blue]).clip(0, 255).astype(np.uint8)


def _through_a_camera(view: View, rng: np.random.Generator) -> View:
    """Another exposure, colour response, focus, resolution and compression, and at times a frame's edge."""
    disc = bounding_ellipse(view.outlines[0])
    lit = view.pixels.max(axis=2, keepdims=True) > 8
    light = (_oranger(view.pixels, rng) if rng.random() < 0.35 else view.pixels) / np.float32(255)
    light = light @ np.float32(np.eye(3) + rng.normal(0, 0.07, (3, 3)))
    light = light.clip(1e-4, None) ** np.float32(np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.1, 3)))
    light *= np.exp(rng.uniform(0, 0.08) * smooth_noise(3, VIEW_SIZE, rng))[..., None]
    light *= np.float32(np.exp(rng.normal(0, 0.18) + rng.normal(0, 0.08, 3)))
    if rng.random() < 0.05:  # Red-free, or grey.
        light = np.dstack([light[..., 1] if rng.random() < 0.5 else light.mean(axis=2)] * 3)
    if rng.random() < 0.25:
        light += rng.uniform(0.5, 1.5) * (light - cv2.GaussianBlur(light, (0, 0), rng.uniform(1, 6)))
    if rng.random() < 0.3:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.5, 2))
    side = VIEW_SIZE
    if rng.random() < 0.35:  # As if the disc had from 22 to 100 pixels.
        side = min(VIEW_SIZE, round(VIEW_SIZE * np.exp(rng.uniform(np.log(22), np.log(100))) / disc.diameter))
    light = cv2.resize(light, (side, side), interpolation=cv2.INTER_AREA)
    light += rng.uniform(0, 0.01) * rng.standard_normal(light.shape, np.float32)
    pixels = (255 * light.clip(0, 1)).astype(np.uint8)
    if rng.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 96))]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], quality)[1], cv2.IMREAD_COLOR_RGB)
    pixels = cv2.resize(pixels, _SHAPE) * lit
    if rng.random() < 0.12:
        left, right, top, bottom = disc.diameter * rng.uniform(0.52, 1, 4)
        down, across = np.ogrid[:VIEW_SIZE, :VIEW_SIZE]
        across, down = across - disc.x, down - disc.y
        pixels *= ((across > -left) & (across < right) & (down > -top) & (down < bottom))[..., None]
    return view._replace(pixels=pixels)
