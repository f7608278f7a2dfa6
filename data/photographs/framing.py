"""Which part of a photograph a view shows."""

from typing import NamedTuple

import cv2
import numpy as np

from retinacast.data.photographs.disc import find_disc
from retinacast.data.photographs.field import Kind, field_within
from retinacast.data.photographs.inspection import PREVIEW_SIDE
from retinacast.data.photographs.limits import Unreadable
from retinacast.data.photographs.outline import find_outline
from retinacast.data.photographs.quality import (
    DOUBTFUL_KIND,
    NO_CLEAR_DISC,
    NOT_A_FUNDUS,
    STEREO_PAIR,
    quality_flags,
)
from retinacast.data.photographs.reading import Decoded
from retinacast.data.photographs.views import Window
from retinacast.data.records import Photograph
from retinacast.settings.common import View

REACH_IN_DISC_RADII = 2.08


class Stated(NamedTuple):
    """What the user says of a photograph, in the upright original's pixels. It wins over what is found."""

    disc: tuple[float, float] | None = None
    kind: Kind | None = None
    disc_diameter: float | None = None

    @classmethod
    def of(cls, photograph: Photograph) -> "Stated":
        """In plain floats, so that equal values give equal cache keys."""
        disc, diameter = photograph.disc, photograph.disc_diameter_px
        return cls(
            None if disc is None else (float(disc[0]), float(disc[1])),
            photograph.kind,
            None if diameter is None else float(diameter),
        )


class Framing(NamedTuple):
    """In the upright original's pixels. Beyond `outline`, if there is one, lies a surround to make black."""

    window: Window
    flags: tuple[str, ...]
    kind: str = ""
    outline: np.ndarray | None = None


def frame(picture: Decoded, view: View, stated: Stated) -> Framing:
    """The part of the upright original that a view shows, and the flags that matter to that view."""
    preview = picture.preview(PREVIEW_SIDE)
    pixels, width, height = preview.pixels, preview.width, preview.height
    _check(stated, width, height)
    lit = find_outline(pixels)
    flags = quality_flags(pixels, lit)
    if view == "whole":
        window = Window((width - 1) / 2, (height - 1) / 2, max(width, height) / 2)
        return Framing(window, tuple(flag for flag in flags if flag != NOT_A_FUNDUS))
    scale = width / pixels.shape[1], height / pixels.shape[0]
    outline = ((lit.outline + 0.5) * scale - 0.5).astype(np.float32) if lit.is_framed else None
    if view == "fundus":
        reach = (np.ptp(lit.outline, axis=0).max() + 1) / 2 if lit.shape == "rectangle" else lit.radius
        return Framing(Window(lit.x, lit.y, float(reach)).scaled(*scale), flags, outline=outline)

    field = field_within(lit, pixels, stated.kind, stated.disc_diameter and stated.disc_diameter / max(scale))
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


def _check(stated: Stated, width: int, height: int) -> None:
    has = f"has {width} x {height} pixels, so its disc can't be"
    if stated.disc and not (-0.5 <= stated.disc[0] <= width and -0.5 <= stated.disc[1] <= height):
        raise Unreadable(f"{has} at ({stated.disc[0]:g}, {stated.disc[1]:g})")
    if stated.disc_diameter is not None and not 1 <= stated.disc_diameter <= max(width, height):
        raise Unreadable(f"{has} {stated.disc_diameter:g} pixels across")
