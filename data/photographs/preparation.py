"""From a file to the square picture that a model sees, once for each content."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import cv2
import numpy as np

from retinacast.data.photographs.framing import REACH_IN_DISC_RADII as REACH_IN_DISC_RADII
from retinacast.data.photographs.framing import Stated, frame
from retinacast.data.photographs.inspection import METHOD_VERSION, PREVIEW_SIDE
from retinacast.data.photographs.limits import Unreadable
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.reading import decode, read_content
from retinacast.data.photographs.stacks import open_stack
from retinacast.data.photographs.views import Window, black_beyond, draw_polar, draw_square, project_back
from retinacast.data.records import Frame, Photograph
from retinacast.errors import InputError
from retinacast.files import ArrayCache, as_array, as_texts, digest_of
from retinacast.settings.common import View

_CACHE = "views"
# How many windows span a 3:2 frame that the field just fits. At that scale, most JPEGs are decoded once.
_USUAL_ZOOM = {"polar": 5.6, "disc": 5.6, "fundus": 1.55, "whole": 1}


@dataclass(frozen=True)
class Prepared:
    """A photograph whose view is in the cache.

    `key` is a digest of the view's pixels, so whatever is cached under it can't go stale. `width`,
    `height` and `window` (the part that the view shows) are in the upright original's pixels. `kind` is
    "whole" or "crop", and empty for a view that does not need to know.
    """

    photograph: Photograph
    view: View
    size: int
    key: str
    flags: tuple[str, ...]
    width: int
    height: int
    window: Window
    cache_key: str
    kind: str = field(default="", kw_only=True)

    @property
    def disc(self) -> tuple[float, float] | None:
        """The disc's (x, y) in the upright original's pixels, or None for a view that needs none."""
        return (self.window.x, self.window.y) if self.view in ("polar", "disc") else None

    def pixels(self) -> np.ndarray:
        """The view, uint8 (size, size, 3). It is drawn again if its cache entry is gone or damaged."""
        entry = ArrayCache(_CACHE).get(self.cache_key)
        if entry is None or "pixels" not in entry:
            key, entry = _entry(self.photograph, self.view, self.size)
            if key != self.cache_key:
                raise _refusal(self.photograph, "changed while it was in use")
        return entry["pixels"]


class PreparedFrame(Prepared):
    """A frame, which is read from its stack and needs no cache. Its `key` is empty."""

    def pixels(self) -> np.ndarray:
        assert isinstance(self.photograph, Frame)
        pixels = open_stack(self.photograph.path)[self.photograph.index]
        return pixels if len(pixels) == self.size else cv2.resize(pixels, (self.size, self.size))


def prepare_photographs(photographs: Sequence[Photograph], view: View, size: int) -> list[Prepared]:
    """Draw each photograph's view at (size, size), in parallel and cached by content."""
    if photographs and isinstance(photographs[0], Frame):
        return _prepare_frames(photographs, view, size)

    def prepare(photograph: Photograph) -> Prepared:
        key, entry = _entry(photograph, view, size)
        width, height, *window = entry["geometry"].tolist()
        flags, kind = as_texts(entry["flags"]), "".join(as_texts(entry["kind"]))
        digest = hashlib.sha256(entry["pixels"].tobytes()).hexdigest()
        return Prepared(
            photograph, view, size, digest, flags, int(width), int(height), Window(*window), key, kind=kind
        )

    return map_in_parallel(prepare, photographs, "Preparing photographs")


def _prepare_frames(frames: Sequence[Photograph], view: View, size: int) -> list[Prepared]:
    if view != "whole":
        raise InputError(
            f"The frames of {frames[0].path} are no fundus photographs, so they have no {view} view. "
            "Use --preset tumor-cifar, or --set view=whole."
        )
    side = open_stack(frames[0].path).shape[1]
    window = Window((side - 1) / 2, (side - 1) / 2, side / 2)
    return [PreparedFrame(frame, view, size, "", (), side, side, window, "") for frame in frames]


def to_original(heat: np.ndarray, prepared: Prepared, shape: Sequence[int]) -> np.ndarray:
    """Carry a map (h, w) of the view onto the upright original, drawn at `shape` (height, width, ...).

    The result is float32 (height, width), and zero where the view does not reach.
    """
    height, width = shape[:2]
    window = prepared.window.scaled(width / prepared.width, height / prepared.height)
    return project_back(np.asarray(heat), window, (height, width), polar=prepared.view == "polar")


def _refusal(photograph: Photograph, problem: object) -> InputError:
    origin = f"{photograph.origin}: " if photograph.origin else ""
    return InputError(f"{origin}{photograph.path} {problem}.")


def _entry(photograph: Photograph, view: View, size: int) -> tuple[str, dict[str, np.ndarray]]:
    cache = ArrayCache(_CACHE)
    stated = Stated.of(photograph) if view in ("polar", "disc") else Stated()
    try:
        content = read_content(photograph.path)
        key = digest_of(hashlib.sha256(content).hexdigest(), view, int(size), *stated, METHOD_VERSION)
        entry = cache.get(key)
        if entry is None or entry.keys() != {"pixels", "geometry", "flags", "kind"}:
            entry = _draw(content, view, size, stated)
            cache.put(key, **entry)
    except Unreadable as problem:
        raise _refusal(photograph, problem) from problem
    return key, entry


def _draw(content: bytes, view: View, size: int, stated: Stated) -> dict[str, np.ndarray]:
    picture = decode(content, max(PREVIEW_SIDE, math.ceil(size * _USUAL_ZOOM[view])))
    width, height = picture.width, picture.height
    window, flags, kind, surrounded = frame(picture, view, stated)

    side_needed = math.ceil(max(width, height) * min(1, size / (2 * window.reach)))
    if max(picture.pixels.shape[:2]) < side_needed:
        picture = decode(content, side_needed)
    rows, columns = picture.pixels.shape[:2]
    scale = columns / width, rows / height
    pixels = picture.pixels if surrounded is None else black_beyond(picture.pixels, surrounded, *scale)
    draw = draw_polar if view == "polar" else draw_square
    return {
        "pixels": draw(pixels, window.scaled(*scale), size),
        "geometry": np.array([width, height, *astuple(window)]),
        "flags": as_array(flags),
        "kind": as_array([kind]),
    }
