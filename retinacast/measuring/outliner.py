"""The fitted outliner on a decoded picture: find the disc, then trace disc and cup in a close view."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from retinacast.backend import keras, tf
from retinacast.data.photographs.disc import Field, find_disc, find_field
from retinacast.data.photographs.inspection import (
    BOTH_EYES,
    NOT_A_FUNDUS,
    OTHER_MODALITY,
    PREVIEW_SIDE,
    quality_flags,
)
from retinacast.data.photographs.preparation import STEREO_PAIR
from retinacast.data.photographs.reading import Decoded
from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.measuring import results
from retinacast.measuring.results import FINDER_WEIGHTS, Ellipse, Measurement
from retinacast.models.base import load_model
from retinacast.models.outliner import CLOSE_REACH, MAP_SIZE, VIEW_SIZE, build_patch_encoder

# From RGB views to the finder's outputs, by name.
Look = Callable[[np.ndarray], dict[str, np.ndarray]]

# The finder is most exact where a window reaches this many disc diameters to each side.
_REACH = 0.85
_FIRST_REACH_IN_DISC_RADII = 3.0
_MOST_LOOKS = 4
_WORTH_A_CLOSER_LOOK, _PRESENT, _CLEAR = 0.1, 0.5, 0.9
# The search has converged when the window's centre and size move by less than this share of its reach.
_TOLERANCE = 0.15
# A training view's novelty is about 1. Blurred discs pass the first limit, and other things the second.
_UNCLEAR_NOVELTY, _MOST_NOVELTY = 2.0, 2.5
_MOST_DISAGREEMENT = 0.18
_FEWEST_PIXELS = 22
_LEAST_SHARE_INSIDE = 0.97
_RATIO_RANGE = 0.05, 0.98
# Few real cups were smaller than this in calibration, so below it the correction fades to nothing.
_LEAST_CALIBRATED = 0.4
# A rectangle this much longer one way than the other may be two crops.
_WIDE = 1.7
# In log odds. A disc above or below the field's centre adds to what the vessels say of a turned photograph.
_TURNED, _OFF_AXIS_EVIDENCE, _SWOLLEN = 2.0, 3.0, -1.0
# In units of the vessels' contrast: how much brighter the rim is than the retina, and the cup than the rim.
_LEAST_MARGIN, _LEAST_PALLOR = -0.25, 0.25
# A disc with no pallor may truly have a cup as small as this.
_SMALL_CUP = 0.3
# What counts for each output that a tracer need not have.
_UNSTATED = {
    "turned": -np.inf,
    "swollen": -np.inf,
    "slope": 1.0,
    "intercept": 0.0,
    "half_width": 0.0,
}

_CELL = VIEW_SIZE / MAP_SIZE
_MAP_TO_VIEW = np.array([[_CELL, 0, (_CELL - 1) / 2], [0, _CELL, (_CELL - 1) / 2]])
_BLACK_LEVEL = 8
_MEANS, _DEVIATIONS = np.array([[160, 115, 90], [42, 46, 42]], np.float32)
# A channel that is nearly empty, as blue often is, holds noise, which must not be stretched to full contrast.
_LEAST_SHARE_OF_CONTRAST = 0.25


class Sighting(NamedTuple):
    disc: Ellipse
    probability: float


class _Located(NamedTuple):
    """A disc on `pixels`, which are black around the field."""

    pixels: np.ndarray
    sighting: Sighting
    is_off_axis: bool
    flags: tuple[str, ...]


class Outliner:
    """The finder, and the tracer in `weights`, both read one encoder's patches. See models/outliner.py."""

    def __init__(self, weights: Path) -> None:
        finder = load_model(FINDER_WEIGHTS)
        tracer = finder if weights == FINDER_WEIGHTS else load_model(weights)
        if tracer.name != "outliner":
            raise InputError(f"{weights} is not an outliner. Name a file that `make outliner` wrote.")
        outputs = {name: finder.output[name] for name in ("map", "present", "novelty")}
        self._find = _compiled(keras.Model(finder.input, outputs))
        self._encode, self._trace = _compiled(build_patch_encoder()), _compiled(tracer)

    def with_tracer(self, tracer: keras.Model) -> Self:
        other = copy.copy(self)
        other._trace = _compiled(tracer)
        return other

    def encode(self, views: Iterable[np.ndarray]) -> Any:
        """RGB views -> their patches."""
        return self._encode(tf.constant(np.stack([standardised(view) for view in views]), tf.float32))

    def look(self, views: np.ndarray) -> dict[str, np.ndarray]:
        return {name: output.numpy() for name, output in self._find(self.encode(views)).items()}

    def _locate(self, picture: Decoded, photograph: Photograph, trusted: bool) -> _Located | str:
        """The disc, or why there is none to measure. A `trusted` picture is not refused for its colours."""
        preview = picture.preview(PREVIEW_SIDE)
        diameter = (
            photograph.disc_diameter_px and photograph.disc_diameter_px * len(preview.pixels) / picture.height
        )
        field = find_field(preview.pixels, photograph.kind, diameter)
        flags = quality_flags(preview.pixels, field)
        # A pale or tinted crop can fail to look like a fundus, so for that flag the finder has the last word.
        allowed = {NOT_A_FUNDUS, *(OTHER_MODALITY - {BOTH_EYES} if trusted else ())}
        if refused := set(flags) - allowed:
            return refused.pop()
        rows, columns = picture.pixels.shape[:2]
        enlarge = columns / preview.pixels.shape[1], rows / preview.pixels.shape[0]
        # The outliner was fitted with black around the field, where there may be a white or grey frame.
        outline = np.rint((field.outline + 0.5) * enlarge - 0.5).astype(np.int32)
        lit = cv2.fillConvexPoly(np.zeros((rows, columns), np.uint8), outline, 1)
        pixels = cv2.bitwise_and(picture.pixels, picture.pixels, mask=lit)

        if not (photograph.disc or field.is_stereo) and self._has_two_discs(pixels, outline):
            return BOTH_EYES
        starts = (start.scaled(*enlarge) for start in _starts(preview, field, photograph))
        seen = search(self.look, pixels, starts)
        if seen is None:
            return results.NO_DISC
        window = Window(seen.disc.x, seen.disc.y, seen.disc.diameter / 2)
        in_disc = seen.disc.moved(window.to_square(64)).distance((64, 64)) < 1
        if draw_square(np.dstack([lit * 255] * 3), window, 64)[in_disc].mean() / 255 < _LEAST_SHARE_INSIDE:
            return results.DISC_CUT_OFF
        across, down = np.abs(np.divide(seen.disc[:2], enlarge) - (field.x, field.y)) / field.radius
        is_off_axis = not field.is_crop and down > max(0.3, across)
        return _Located(pixels, seen, is_off_axis, (*flags, STEREO_PAIR) if field.is_stereo else flags)

    def measure(self, picture: Decoded, photograph: Photograph, trusted: bool = False) -> Measurement:
        """A doubt leaves the ratio blank. A `trusted` picture gets its ratio, with the doubt as a flag."""
        found = self._locate(picture, photograph, trusted)
        if isinstance(found, str):
            return Measurement(photograph.path, None, None, (found,))
        disc = found.sighting.disc
        window = Window(disc.x, disc.y, CLOSE_REACH * disc.diameter)
        view = draw_square(found.pixels, window, VIEW_SIZE)
        patches = self.encode([view, view[:, ::-1]])
        outputs = {name: output.numpy() for name, output in self._trace(patches).items()}
        values = {name: float(np.mean(outputs.get(name, usual))) for name, usual in _UNSTATED.items()}
        novelty = float(np.mean(self._find(patches)["novelty"]))
        # For the view and its mirror image: the ratio of the traced maps, and that of the regression.
        traced = [ellipse_of(m[..., 1]).height / ellipse_of(m[..., 0]).height for m in outputs["outlines"]]
        ratios = np.array([*traced, *outputs["ratio"][:, 0]])

        maps = (outputs["outlines"][0] + outputs["outlines"][1, :, ::-1]) / 2
        disc, cup = (ellipse_of(maps[..., part]).moved(from_view(window)) for part in (0, 1))
        disc = Ellipse(*np.mean([disc, found.sighting.disc], axis=0).tolist())
        ends = np.array([_LEAST_CALIBRATED, 1])
        ratio = np.interp(ratios.mean(), [0, *ends], [0, *(values["intercept"] + values["slope"] * ends)])
        cup = _fitted_into(disc, cup, float(np.clip(ratio, *_RATIO_RANGE)))
        across, down = np.divide((picture.width, picture.height), picture.pixels.shape[1::-1])
        to_original = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
        disc, cup = disc.moved(to_original), cup.moved(to_original)

        if novelty > (_UNCLEAR_NOVELTY if NOT_A_FUNDUS in found.flags else _MOST_NOVELTY):
            return Measurement(photograph.path, None, None, (results.NO_DISC,))
        margin, pallor = _contrasts(standardised(view))
        doubts = {
            results.FEW_PIXELS: disc.height < _FEWEST_PIXELS,
            results.ON_ITS_SIDE: values["turned"] + _OFF_AXIS_EVIDENCE * found.is_off_axis > _TURNED,
            results.UNCLEAR_DISC: found.sighting.probability < _CLEAR or novelty > _UNCLEAR_NOVELTY,
            results.UNCLEAR_MARGIN: values["swollen"] > _SWOLLEN or margin < _LEAST_MARGIN,
            results.NO_CUP: pallor < _LEAST_PALLOR and ratio > _SMALL_CUP,
            results.UNCLEAR_CUP: np.ptp(ratios) > _MOST_DISAGREEMENT,
        }
        reasons = tuple(filter(doubts.get, doubts))
        if reasons and not trusted:
            return Measurement(photograph.path, None, None, reasons[:1])
        flags = (*(flag for flag in found.flags if flag != NOT_A_FUNDUS), *reasons)
        return Measurement(photograph.path, disc, cup, flags, values["half_width"] or None)

    def _has_two_discs(self, pixels: np.ndarray, outline: np.ndarray) -> bool:
        """Whether each half of a wide or tall picture has a disc of its own."""
        corner, size = np.reshape(cv2.boundingRect(outline), (2, 2))
        if size.max() < _WIDE * size.min():
            return False
        middle, step = corner + size / 2, (size == size.max()) * size / 4
        halves = (Window(x, y, step.max()) for x, y in (middle - step, middle + step))
        one, other = (search(self.look, pixels, [half]) for half in halves)
        return bool(one and other and math.dist(one.disc[:2], other.disc[:2]) > one.disc.diameter)


def _compiled(model: keras.Model) -> Any:
    return tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))


def search(look: Look, pixels: np.ndarray, starts: Iterable[Window]) -> Sighting | None:
    """The disc that the first successful start leads to, or None."""
    for window in starts:
        for number in range(_MOST_LOOKS):
            seen = _sighting(look, pixels, window, with_mirror=number > 0)
            if seen.probability < _WORTH_A_CLOSER_LOOK:
                break
            last, window = window, Window(seen.disc.x, seen.disc.y, _REACH * seen.disc.diameter)
            moved = np.abs(np.subtract(window, last)).max()
            if number and moved < _TOLERANCE * window.reach:
                if seen.probability >= _PRESENT:
                    return seen
                break
    return None


def _sighting(look: Look, pixels: np.ndarray, window: Window, with_mirror: bool) -> Sighting:
    view = draw_square(pixels, window, VIEW_SIZE)
    outputs = look(np.stack([view, view[:, ::-1]] if with_mirror else [view]))
    maps = outputs["map"][..., 0]
    probabilities = (maps[0] + maps[1, :, ::-1]) / 2 if with_mirror else maps[0]
    present = float(outputs["present"].mean()) if probabilities.max() > 0.3 else 0.0
    return Sighting(ellipse_of(probabilities).moved(from_view(window)), present)


def _starts(preview: Decoded, field: Field, photograph: Photograph) -> Iterator[Window]:
    """Windows on the preview in which to look: the likeliest place, and then the whole field."""
    rows, columns = preview.pixels.shape[:2]
    whole = float(np.ptp(field.outline, axis=0).max() + 1) / 2
    reach = min(_FIRST_REACH_IN_DISC_RADII * field.disc_radius, whole)
    if photograph.disc:
        stated = Window(*photograph.disc, 0).scaled(columns / preview.width, rows / preview.height)
        yield Window(stated.x, stated.y, reach)
        return
    if not field.is_crop:
        yield Window(*find_disc(preview.pixels, field)[:2], reach)
    yield Window(field.x, field.y, whole)


def _contrasts(view: np.ndarray) -> tuple[float, float]:
    """In a close view's green: the step from retina to rim, and from rim to cup, over the vessels' depth."""
    green = cv2.GaussianBlur(view[..., 1].astype(np.float32), (0, 0), 1.2)
    tissue = cv2.morphologyEx(green, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17)))
    middle, diameter = (VIEW_SIZE - 1) / 2, VIEW_SIZE / (2 * CLOSE_REACH)
    radius = Ellipse(middle, middle, diameter, diameter).distance(green.shape)
    retina, rim = (np.median(tissue[(radius > a) & (radius < b)]) for a, b in ((1.1, 1.35), (0.65, 0.85)))
    cup, vessels = np.percentile(tissue[radius < 0.6], 80), np.percentile((tissue - green)[radius < 0.9], 95)
    return float((rim - retina) / (vessels + 1e-3)), float((cup - rim) / (vessels + 1e-3))


def _fitted_into(disc: Ellipse, cup: Ellipse, ratio: float) -> Ellipse:
    """The cup with this ratio and its own proportions, moved to lie within the disc's bounds."""
    height = ratio * disc.height
    width = min(height * cup.width / cup.height, _RATIO_RANGE[1] * disc.width)
    room = np.array([disc.width - width, disc.height - height]) / 2
    x, y = np.clip(cup[:2], disc[:2] - room, disc[:2] + room).tolist()
    return Ellipse(x, y, width, height)


def standardised(view: np.ndarray) -> np.ndarray:
    """An RGB view with the same mean and contrast as any other. Where it is black, it gets the mean."""
    lit = np.maximum(np.maximum(view[..., 0], view[..., 1]), view[..., 2]) > _BLACK_LEVEL
    if not lit.any():
        return np.broadcast_to(_MEANS, view.shape).copy()
    values = view[lit].T.astype(np.float32, order="C")
    mean, deviation = values.mean(axis=1), values.std(axis=1)
    deviation = np.maximum(deviation, max(_LEAST_SHARE_OF_CONTRAST * deviation.max(), 1))
    return ((view - mean) * (_DEVIATIONS / deviation) * lit[..., None] + _MEANS).clip(0, 255)


def ellipse_of(probabilities: np.ndarray) -> Ellipse:
    """The ellipse, in the view's pixels, with the centre, area and proportions of a map's main patch."""
    count, patches = cv2.connectedComponents(np.uint8(probabilities >= probabilities.max() / 2))
    main = 1 + np.bincount(patches.ravel(), probabilities.ravel(), count)[1:].argmax()
    moments = cv2.moments(probabilities * cv2.dilate(np.uint8(patches == main), np.ones((5, 5), np.uint8)))
    area = moments["m00"] + 1e-9
    stretch = ((moments["mu02"] + area / 12) / (moments["mu20"] + area / 12)) ** 0.25
    diameter = 2 * np.sqrt(area / np.pi)
    found = Ellipse(moments["m10"] / area, moments["m01"] / area, diameter / stretch, diameter * stretch)
    return found.moved(_MAP_TO_VIEW)


def from_view(window: Window) -> np.ndarray:
    """The affine map (2, 3) from the window's view to the picture."""
    return cv2.invertAffineTransform(window.to_square(VIEW_SIZE))
