"""Flags for pictures that can be read but are no use."""

import numpy as np

from retinacast.data.photographs.field import Field

BLACK_FRAME = "a black frame"
NOT_A_FUNDUS = "not a fundus photograph"


def quality_flags(pixels: np.ndarray, field: Field) -> tuple[str, ...]:
    if np.percentile(pixels[::4, ::4].max(axis=2), 98) < 12:
        return (BLACK_FRAME,)
    return ()
