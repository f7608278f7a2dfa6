"""From files to measurements, once for each content. TensorFlow starts only if there is new work."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from retinacast.data.photographs.inspection import METHOD_VERSION, inspect_photographs
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.reading import decode, read_content
from retinacast.data.photographs.views import Window, draw_square
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.files import ArrayCache, as_array, as_texts, digest_of, file_digest
from retinacast.measuring.ellipses import Ellipse
from retinacast.measuring.results import Measurement

if TYPE_CHECKING:
    from retinacast.measuring.outliner import Outliner

SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "outliner.keras"
CLOSE_UP_SIZE = 400

# Raise this with any change to how a photograph is measured: it retires what was cached.
_METHOD_VERSION = 2
# At this size, a whole photograph's disc has about as many pixels as the outliner's view gives it.
_WORKING_SIDE = 1000
_CLOSE_UP_REACH = 1.0


@dataclass(frozen=True)
class Measured:
    """A measurement, and a JPEG of `window`: the disc, or the whole picture if it has none."""

    measurement: Measurement
    window: Window
    jpeg: bytes

    def close_up(self) -> np.ndarray:
        """RGB of CLOSE_UP_SIZE."""
        return cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def measure_photographs(photographs: Sequence[Photograph], weights: Path | None = None) -> list[Measured]:
    """Measure each photograph, in parallel. `weights` is a fitted outliner, if not the one that ships."""
    if not photographs:
        return []
    weights = weights or SHIPPED_WEIGHTS
    if not weights.is_file():
        raise InputError(f"{weights} is not a file. Name an outliner.keras that `make outliner` wrote.")
    cache, model = ArrayCache("measurements"), file_digest(weights)
    keys = []
    for photograph, seen in zip(photographs, inspect_photographs([p.path for p in photographs]), strict=True):
        if seen.problem:
            raise InputError(
                f"{photograph.origin}: " * bool(photograph.origin) + f"{photograph.path} {seen.problem}."
            )
        stated = photograph.disc, photograph.kind, photograph.disc_diameter_px
        keys.append(digest_of(seen.digest, stated, model, METHOD_VERSION, _METHOD_VERSION))

    entries = {key: entry for key in keys if (entry := cache.get(key))}
    if new := {
        key: photograph for key, photograph in zip(keys, photographs, strict=True) if key not in entries
    }:
        outliner = _outliner(weights, model)

        def work(key: str) -> None:
            entries[key] = _entry(outliner, new[key])
            cache.put(key, **entries[key])

        map_in_parallel(work, list(new), "Measuring discs and cups")
    return [_measured(photograph, entries[key]) for photograph, key in zip(photographs, keys, strict=True)]


@functools.lru_cache(maxsize=1)
def _outliner(weights: Path, digest: str) -> "Outliner":
    from retinacast.measuring.outliner import Outliner

    return Outliner.load(weights)


def _entry(outliner: "Outliner", photograph: Photograph) -> dict[str, np.ndarray]:
    picture = decode(read_content(photograph.path), _WORKING_SIDE).preview(_WORKING_SIDE)
    found = outliner.measure(picture, photograph)
    width, height = picture.width, picture.height
    window = Window((width - 1) / 2, (height - 1) / 2, max(width, height) / 2)
    if found.disc:
        window = Window(found.disc.x, found.disc.y, _CLOSE_UP_REACH * found.disc.diameter)
    rows, columns = picture.pixels.shape[:2]
    close_up = draw_square(picture.pixels, window.scaled(columns / width, rows / height), CLOSE_UP_SIZE)
    return {
        "ellipses": np.array([found.disc, found.cup] if found.disc else [], float),
        "flags": as_array(found.flags),
        "window": np.array([window.x, window.y, window.reach]),
        "jpeg": cv2.imencode(".jpg", close_up[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1],
    }


def _measured(photograph: Photograph, entry: dict[str, np.ndarray]) -> Measured:
    disc, cup = [Ellipse(*values) for values in entry["ellipses"].tolist()] or (None, None)
    measurement = Measurement(photograph.path, disc, cup, as_texts(entry["flags"]))
    return Measured(measurement, Window(*entry["window"].tolist()), entry["jpeg"].tobytes())
