"""The fitted outliner, applied to a decoded picture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import retinacast.backend  # noqa: F401

# isort: split
import cv2
import keras
import numpy as np
import tensorflow as tf

from retinacast.data.photographs.disc import Field, find_disc, find_field
from retinacast.data.photographs.inspection import NOT_A_FUNDUS, PREVIEW_SIDE, quality_flags
from retinacast.data.photographs.preparation import STEREO_PAIR
from retinacast.data.photographs.reading import Decoded
from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.measuring import results
from retinacast.measuring.ellipses import Ellipse
from retinacast.measuring.results import Measurement
from retinacast.measuring.search import search
from retinacast.measuring.views import ellipse_of, from_view, standardised
from retinacast.models.base import load_model
from retinacast.models.outliner import CLOSE_REACH, VIEW_SIZE, build_patch_encoder

_FIRST_REACH_IN_DISC_RADII = 3.0
_CLEAR_PROBABILITY = 0.9
# A training view's novelty is about 1. Blurred discs pass the first limit, and other things the second.
_UNCLEAR_NOVELTY, _MOST_NOVELTY = 2.0, 2.5
_MOST_DISAGREEMENT = 0.12
_FEWEST_PIXELS = 28
_LEAST_SHARE_INSIDE = 0.97
_RATIO_RANGE = 0.05, 0.98


class Outliner:
    def __init__(self, encoder: keras.Model, heads: keras.Model) -> None:
        views = tf.TensorSpec((None, VIEW_SIZE, VIEW_SIZE, 3))
        self._outputs = tf.function(lambda batch: heads(encoder(batch))).get_concrete_function(views)

    @classmethod
    def load(cls, weights: Path) -> Self:
        heads = load_model(weights)
        if heads.name != "outliner":
            raise InputError(f"{weights} is not an outliner. Name a file that `make outliner` wrote.")
        return cls(build_patch_encoder(), heads)

    def look(self, views: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self._outputs(tf.constant(np.stack([standardised(view) for view in views]), tf.float32))
        return {name: output.numpy() for name, output in outputs.items()}

    def measure(self, picture: Decoded, photograph: Photograph) -> Measurement:
        preview = picture.preview(PREVIEW_SIDE)
        diameter = (
            photograph.disc_diameter_px and photograph.disc_diameter_px * len(preview.pixels) / picture.height
        )
        field = find_field(preview.pixels, photograph.kind, diameter)
        flags = quality_flags(preview.pixels, field) + (STEREO_PAIR,) * field.is_stereo
        rows, columns = picture.pixels.shape[:2]
        enlarge = columns / preview.pixels.shape[1], rows / preview.pixels.shape[0]
        # The outliner was fitted with black round the field, where there may be a white or grey frame.
        outline = np.rint((field.outline + 0.5) * enlarge - 0.5).astype(np.int32)
        lit = cv2.fillConvexPoly(np.zeros((rows, columns), np.uint8), outline, 1)
        pixels = cv2.bitwise_and(picture.pixels, picture.pixels, mask=lit)

        starts = (start.scaled(*enlarge) for start in _starts(preview, field, photograph))
        seen = search(self.look, pixels, starts)
        if seen is None:
            return Measurement(photograph.path, None, None, (*flags, results.NO_DISC))
        if _share_inside(seen.disc, lit) < _LEAST_SHARE_INSIDE:
            return Measurement(photograph.path, None, None, (*flags, results.DISC_CUT_OFF))

        disc, cup, disagreement, novelty = self._trace(pixels, seen.disc)
        # The flag alone is not enough, since a pale or tinted crop of a true disc can have it.
        if novelty > (_UNCLEAR_NOVELTY if NOT_A_FUNDUS in flags else _MOST_NOVELTY):
            return Measurement(photograph.path, None, None, (*flags, results.NO_DISC))
        across, down = picture.width / columns, picture.height / rows
        to_original = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
        disc, cup = disc.moved(to_original), cup.moved(to_original)
        doubts = {
            results.UNCLEAR_DISC: seen.probability < _CLEAR_PROBABILITY or novelty > _UNCLEAR_NOVELTY,
            results.UNCLEAR_CUP: disagreement > _MOST_DISAGREEMENT,
            results.FEW_PIXELS: disc.height < _FEWEST_PIXELS,
        }
        return Measurement(photograph.path, disc, cup, (*flags, *filter(doubts.__getitem__, doubts)))

    def _trace(self, pixels: np.ndarray, found: Ellipse) -> tuple[Ellipse, Ellipse, float, float]:
        """From a close view and its mirror image: disc, cup, the range of four ratios, and the novelty."""
        window = Window(found.x, found.y, CLOSE_REACH * found.diameter)
        view = draw_square(pixels, window, VIEW_SIZE)
        outputs = self.look(np.stack([view, view[:, ::-1]]))
        maps = np.stack([outputs["outlines"][0], outputs["outlines"][1, :, ::-1]])
        traced = [ellipse_of(each[..., 1]).height / ellipse_of(each[..., 0]).height for each in maps]
        ratios = np.array([*traced, *outputs["ratio"][:, 0]])
        disc, cup = (
            ellipse_of(each).moved(from_view(window)) for each in np.moveaxis(maps.mean(axis=0), -1, 0)
        )
        disc = Ellipse(*np.mean([disc, found], axis=0).tolist())
        cup = _fitted_into(disc, cup, float(ratios.mean().clip(*_RATIO_RANGE)))
        return disc, cup, float(np.ptp(ratios)), float(outputs["novelty"].mean())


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


def _share_inside(disc: Ellipse, lit: np.ndarray) -> float:
    """The share of the disc's area that lies in the lit field."""
    square = draw_square(np.dstack([lit * 255] * 3), window := Window(disc.x, disc.y, disc.diameter / 2), 64)
    return float(square[disc.moved(window.to_square(64)).distance(square.shape) < 1].mean() / 255)


def _fitted_into(disc: Ellipse, cup: Ellipse, ratio: float) -> Ellipse:
    """The cup with this ratio and its own proportions, moved to lie within the disc's bounds."""
    height = ratio * disc.height
    width = min(height * cup.width / cup.height, _RATIO_RANGE[1] * disc.width)
    room = np.array([disc.width - width, disc.height - height]) / 2
    x, y = np.clip(cup[:2], disc[:2] - room, disc[:2] + room).tolist()
    return Ellipse(x, y, width, height)
