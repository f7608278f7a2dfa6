"""From files to measurements, once for each content. TensorFlow starts only if there is new work."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from retinacast.data.photographs.alignment import register
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Entry, cached_by_content
from retinacast.data.photographs.reading import Decoded, decode
from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.files import as_array, as_texts, file_digest
from retinacast.measuring.results import OTHER_VESSELS, SHIPPED_WEIGHTS, Ellipse, Measurement

if TYPE_CHECKING:
    from retinacast.measuring.outliner import Outliner

CLOSE_UP_SIZE = 400

# Raise this with any change to how a photograph is measured: it retires what was cached.
_METHOD_VERSION = 4
# At this size, a whole photograph's disc has about as many pixels as the outliner's view gives it.
_WORKING_SIDE = 1000
_CLOSE_UP_REACH = 1.0
# The least correlation between the vessels of two photographs of one eye.
_SAME_EYE_CORRELATION = 0.6


@dataclass(frozen=True)
class Measured:
    """A measurement, and a JPEG of `window`: the disc, or the whole picture if it has none.

    `onto_first` is the affine map (2, 3) from that close-up to the close-up of the eye's first photograph.
    """

    measurement: Measurement
    window: Window
    jpeg: bytes
    onto_first: np.ndarray | None = None

    def close_up(self) -> np.ndarray:
        """RGB of CLOSE_UP_SIZE."""
        return cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def measure_photographs(
    photographs: Sequence[Photograph], weights: Path = SHIPPED_WEIGHTS, trusted: bool = False
) -> list[Measured]:
    """Measure each photograph, in parallel. `trusted` photographs get a ratio in spite of a doubt."""
    if not weights.is_file():
        raise InputError(f"{weights} is not a file. Name an outliner.keras that `make outliner` wrote.")
    model, loading = file_digest(weights), threading.Lock()

    def measure(photograph: Photograph) -> Measured:
        def compute(content: bytes) -> Entry:
            picture = decode(content, _WORKING_SIDE).preview(_WORKING_SIDE)
            with loading:
                outliner = _outliner(weights, model)
            return _entry(picture, outliner.measure(picture, photograph, trusted))

        method = (
            photograph.disc,
            photograph.kind,
            photograph.disc_diameter_px,
            trusted,
            model,
            _METHOD_VERSION,
        )
        _, entry = cached_by_content("measurements", photograph, method, compute)
        disc, cup = [Ellipse(*values) for values in entry["ellipses"].tolist()] or (None, None)
        found = Measurement(
            photograph.path, disc, cup, as_texts(entry["flags"]), entry["half_width"].item() or None
        )
        return Measured(found, Window(*entry["window"].tolist()), entry["jpeg"].tobytes())

    return map_in_parallel(measure, photographs, "Measuring discs and cups")


def matched_to_first(series: Sequence[Measured]) -> list[Measured]:
    """One eye's photographs, earliest first. Each later disc gets `onto_first`, or the flag OTHER_VESSELS."""
    first = next((each for each in series if each.measurement.disc), None)

    def matched(each: Measured) -> Measured:
        found = each.measurement
        is_done = each.onto_first is not None or OTHER_VESSELS in found.flags
        if first is None or each is first or not found.disc or is_done:
            return each
        matrix = register(each.close_up(), first.close_up(), _SAME_EYE_CORRELATION)
        if matrix is None:
            return replace(each, measurement=replace(found, flags=(*found.flags, OTHER_VESSELS)))
        return replace(each, onto_first=cv2.invertAffineTransform(matrix))

    return [matched(each) for each in series]


@functools.lru_cache(maxsize=2)
def _outliner(weights: Path, digest: str) -> "Outliner":
    from retinacast.measuring.outliner import Outliner

    return Outliner(weights)


def _entry(picture: Decoded, found: Measurement) -> Entry:
    width, height = picture.width, picture.height
    window = Window((width - 1) / 2, (height - 1) / 2, max(width, height) / 2)
    if found.disc:
        window = Window(found.disc.x, found.disc.y, _CLOSE_UP_REACH * found.disc.diameter)
    rows, columns = picture.pixels.shape[:2]
    close_up = draw_square(picture.pixels, window.scaled(columns / width, rows / height), CLOSE_UP_SIZE)
    return {
        "ellipses": np.array([found.disc, found.cup] if found.disc else [], float),
        "half_width": np.array([found.half_width or 0.0]),
        "flags": as_array(found.flags),
        "window": np.array(window),
        "jpeg": cv2.imencode(".jpg", close_up[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1],
    }
