"""From a file to the square picture that a model sees, once for each content."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.disc import find_disc, find_field
from retinacast.data.photographs.inspection import (
    METHOD_VERSION,
    OTHER_MODALITY,
    PREVIEW_SIDE,
    quality_flags,
)
from retinacast.data.photographs.outline import find_outline
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.reading import Decoded, Unreadable, decode, open_stack, read_content
from retinacast.data.photographs.views import Window, black_beyond, draw_polar, draw_square, project_back
from retinacast.data.records import Frame, Photograph
from retinacast.errors import InputError
from retinacast.files import ArrayCache, as_array, as_texts, digest_of
from retinacast.settings.common import View

# With either of these, the view may not show the disc as it should.
NO_CLEAR_DISC = "no clear optic disc"
DOUBTFUL_KIND = "not clear whether a whole photograph or a disc crop"
# With this one the view is right.
STEREO_PAIR = "a stereo pair, of which the left picture is used"

REACH_IN_DISC_RADII = 2.08
Entry = dict[str, np.ndarray]

_CACHE = "views"
_CHANGED = "changed while it was in use"
# How many windows span a 3:2 frame that the field just fits. At that scale, most JPEGs are decoded once.
_USUAL_ZOOM = {"polar": 5.6, "disc": 5.6, "fundus": 1.55, "whole": 1}


class Framing(NamedTuple):
    """In the upright original's pixels. Beyond `outline`, if there is one, lies a surround to make black."""

    window: Window
    flags: tuple[str, ...]
    kind: str = ""
    outline: np.ndarray | None = None


def frame(picture: Decoded, view: View, stated: Photograph) -> Framing:
    """The part of the upright original that a view shows, and the flags that matter to that view.

    What a table has `stated` of the photograph wins over what is found.
    """
    preview = picture.preview(PREVIEW_SIDE)
    pixels, width, height = preview.pixels, preview.width, preview.height
    lit = find_outline(pixels)
    flags = quality_flags(pixels, lit)
    if view == "whole":
        window = Window((width - 1) / 2, (height - 1) / 2, max(width, height) / 2)
        return Framing(window, tuple(flag for flag in flags if flag not in OTHER_MODALITY))
    scale = width / pixels.shape[1], height / pixels.shape[0]
    outline = ((lit.outline + 0.5) * scale - 0.5).astype(np.float32) if lit.is_framed else None
    if view == "fundus":
        reach = (np.ptp(lit.outline, axis=0).max() + 1) / 2 if lit.shape == "rectangle" else lit.radius
        return Framing(Window(lit.x, lit.y, float(reach)).scaled(*scale), flags, outline=outline)

    diameter = stated.disc_diameter_px and stated.disc_diameter_px / max(scale)
    field = find_field(pixels, stated.kind, diameter, lit)
    reach = REACH_IN_DISC_RADII * field.disc_radius
    doubts = {DOUBTFUL_KIND: field.is_doubtful}
    if stated.disc:
        window = Window(*stated.disc, reach * max(scale))
        if outline is not None and cv2.pointPolygonTest(outline, stated.disc, False) < 0:
            outline = None
    else:
        x, y, is_clear = find_disc(pixels, field)
        window = Window(x, y, reach).scaled(*scale)
        doubts |= {NO_CLEAR_DISC: not is_clear, STEREO_PAIR: field.is_stereo}
    flags = flags or tuple(flag for flag, raised in doubts.items() if raised)
    return Framing(window, flags, "crop" if field.is_crop else "whole", outline)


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
    kind: str

    def pixels(self) -> np.ndarray:
        """The view, uint8 (size, size, 3). It is drawn again if its cache entry is gone or damaged."""
        if not (entry := ArrayCache(_CACHE).get(self.cache_key)):
            key, entry = _entry(self.photograph, self.view, self.size)
            if key != self.cache_key:
                raise _refusal(self.photograph, _CHANGED)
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
            photograph, view, size, digest, flags, int(width), int(height), Window(*window), key, kind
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
    return [PreparedFrame(frame, view, size, "", (), side, side, window, "", "") for frame in frames]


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


def cached_by_content(
    name: str, photograph: Photograph, method: object, compute: Callable[[bytes], Entry]
) -> tuple[str, Entry]:
    """The key and entry of what `compute` makes of a file's bytes. `method` is all else that it depends on.

    A photograph that carries its digest is not opened, unless there is work to do.
    """
    cache = ArrayCache(name)
    try:
        digest = photograph.digest or hashlib.sha256(read_content(photograph.path)).hexdigest()
        key = digest_of(digest, method, METHOD_VERSION)
        if not (entry := cache.get(key)):
            content = read_content(photograph.path)
            if hashlib.sha256(content).hexdigest() != digest:
                raise Unreadable(_CHANGED)
            entry = compute(content)
            cache.put(key, **entry)
    except Unreadable as problem:
        raise _refusal(photograph, problem) from problem
    return key, entry


def _entry(photograph: Photograph, view: View, size: int) -> tuple[str, Entry]:
    stated = photograph if view in ("polar", "disc") else Photograph(photograph.path)
    method = view, int(size), stated.disc, stated.kind, stated.disc_diameter_px
    return cached_by_content(_CACHE, photograph, method, lambda content: _draw(content, view, size, stated))


def _draw(content: bytes, view: View, size: int, stated: Photograph) -> Entry:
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
        "geometry": np.array([width, height, *window]),
        "flags": as_array(flags),
        "kind": as_array([kind]),
    }
