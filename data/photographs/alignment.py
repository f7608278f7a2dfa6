"""A visit's view, moved and lit like the eye's first, so that what differs is the eye's own change."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import Prepared, prepare_photographs
from retinacast.data.photographs.views import Window, draw_polar
from retinacast.data.records import Photograph
from retinacast.files import ArrayCache, digest_of
from retinacast.settings.common import View

NOT_ALIGNED = "could not be aligned to the eye's first photograph"

# Raise this with any change to the method: it retires what was cached.
_METHOD_VERSION = 3
_MATCHED_SIDE, _BLACK_LEVEL = 96, 12
_LEAST_CORRELATION, _MOST_STRETCH = 0.3, 1.35


@dataclass(frozen=True)
class Aligned(Prepared):
    """`own` and `first` are the two photographs' square views, from which this one is drawn."""

    own: Prepared
    first: Prepared

    def pixels(self) -> np.ndarray:
        return _entry(self.own, self.first, self.view, self.size)["pixels"]


def align_photographs(
    pairs: Sequence[tuple[Photograph, Photograph]], view: View, size: int
) -> list[Prepared]:
    """The view of each (photograph, the eye's first photograph), in parallel and cached by content."""
    photographs = list(dict.fromkeys(photograph for pair in pairs for photograph in pair))
    # A shift is no shift once unrolled, so a polar view is aligned before that, with detail to spare.
    side = max(2 * size if view == "polar" else size, _MATCHED_SIDE) if view != "whole" else size
    squares = prepare_photographs(photographs, "disc" if view == "polar" else view, side)
    square_of = dict(zip(photographs, squares, strict=True))

    def prepare(pair: tuple[Photograph, Photograph]) -> Prepared:
        own, first = map(square_of.__getitem__, pair)
        entry = _entry(own, first, view, size)
        key = hashlib.sha256(entry["pixels"].tobytes()).hexdigest()
        flags = own.flags if entry["aligned"] else (*own.flags, NOT_ALIGNED)
        return Aligned(**vars(replace(own, view=view, size=size, key=key, flags=flags)), own=own, first=first)

    return map_in_parallel(prepare, pairs, "Aligning photographs")


def _entry(own: Prepared, first: Prepared, view: View, size: int) -> dict[str, np.ndarray]:
    cache, key = ArrayCache("aligned"), digest_of(own.key, first.key, view, size, _METHOD_VERSION)
    # Frames have no keys.
    if own.key and (entry := cache.get(key)):
        return entry
    pixels, aligned = (own.pixels(), True) if own is first else align(own.pixels(), first.pixels())
    middle = (len(pixels) - 1) / 2
    if view == "polar":
        pixels = draw_polar(pixels, Window(middle, middle, len(pixels) / 2), size)
    entry = {
        "pixels": cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA),
        "aligned": np.array(aligned),
    }
    if own.key:
        cache.put(key, **entry)
    return entry


def align(pixels: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, bool]:
    """A square RGB picture in the geometry and light of `first`, and whether the geometry was found.

    Where either picture is black, or the moved one does not reach, `first` shows through: no change is known.
    """
    side, matrix = len(first), register(pixels, first)
    moved, covered = pixels.astype("float32"), _lit(pixels, 3).astype("float32")
    if matrix is not None:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(moved, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        covered = cv2.warpAffine(covered, matrix, (side, side), flags=flags)
    covered = (covered * _lit(first, 3))[..., None]
    # Exposure, tint and vignetting vary slowly across the picture, and a cup's edge does not.
    wanted, got = (_broad(each * covered) + 1 for each in (first, moved))
    lit = covered * moved * wanted / got + (1 - covered) * first
    return lit.round().clip(0, 255).astype("uint8"), matrix is not None


def register(
    pixels: np.ndarray, first: np.ndarray, least_correlation: float = _LEAST_CORRELATION
) -> np.ndarray | None:
    """The affine map (2, 3) from places in `first` to those in `pixels`, or None if none fits.

    It maximises the correlation of their vessels (Evangelidis and Psarakis, 2008), from coarse to fine.
    """
    (moving, usable), (fixed, _) = _vessels(pixels), _vessels(first)
    across, down = cv2.phaseCorrelate(
        fixed.copy(), moving.copy(), cv2.createHanningWindow(fixed.shape, cv2.CV_32F)
    )[0]
    best, found = least_correlation, None
    for shift in ((0, 0), (across, down)):
        matrix = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], "float32")
        try:
            for motion, blur in ((cv2.MOTION_EUCLIDEAN, 11), (cv2.MOTION_AFFINE, 3)):
                stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-4)
                correlation, matrix = cv2.findTransformECC(fixed, moving, matrix, motion, stop, usable, blur)
        except cv2.error:  # It did not converge.
            continue
        stretches = np.linalg.svd(matrix[:, :2], compute_uv=False)
        if correlation > best and np.abs(np.log(stretches + 1e-9)).max() < np.log(_MOST_STRETCH):
            best, found = correlation, matrix
        if best > 0.8:
            break
    if found is None:
        return None
    zoom = len(first) / _MATCHED_SIDE
    enlarge = np.array([[zoom, 0, (zoom - 1) / 2], [0, zoom, (zoom - 1) / 2], [0, 0, 1]])
    return (enlarge @ np.vstack([found, (0, 0, 1)]) @ np.linalg.inv(enlarge))[:2]


def _vessels(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin dark lines, and where they can be seen. The cup is left out, or its growth would seem a zoom."""
    small = cv2.resize(pixels, (_MATCHED_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    levels = cv2.GaussianBlur(np.log(small[..., 1] + np.float32(8)), (0, 0), 0.7)
    lines = cv2.morphologyEx(levels, cv2.MORPH_BLACKHAT, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
    # A picture's black border is a dark line too, and would outweigh every vessel.
    inside = _lit(small, 7)
    return (lines - (lines[inside > 0].mean() if inside.any() else 0)) * inside, inside


def _lit(pixels: np.ndarray, margin: int) -> np.ndarray:
    """1 where the picture is not black, and not within half of `margin` of that."""
    return cv2.erode((pixels.max(axis=2) > _BLACK_LEVEL).astype("uint8"), np.ones((margin, margin), "uint8"))


def _broad(pixels: np.ndarray) -> np.ndarray:
    small = cv2.resize(pixels.astype("float32"), (16, 16), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), 4), pixels.shape[:2])
