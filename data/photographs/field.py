"""The camera's field of view: the lit part of a picture, what it shows, and so how large a disc is in it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from retinacast.data.photographs.kind import crop_log_odds, is_stereo_pair
from retinacast.data.photographs.outline import Outline, find_outline
from retinacast.data.photographs.search import DISC_IN_WHOLE, Peak, search_disc

Kind = Literal["whole", "crop"]

# A disc's diameter as a share of a crop's shorter side, and the least share that makes a picture a crop.
_DISC_IN_CROP = 0.48
_LEAST_DISC_IN_CROP = 0.3
# In log odds: what the rim of a camera's circle counts against a crop, and how near to even is doubtful.
_RIM_EVIDENCE = 5
_DOUBTFUL = 1
# Hazy photographs reach the log odds of crops, so content only casts doubt on a round or oval field.
_DOUBTFUL_IF_ROUND = 3


@dataclass(frozen=True)
class Field(Outline):
    """A whole photograph or a disc crop. Of a stereo pair, it is the left picture.

    Unless it was stated, `disc_radius` is a typical disc's at this field's scale. It is not measured, so no
    cup can disturb it. `is_doubtful` says that the picture may well be of the other kind. `peak` is
    the search for a whole photograph's disc, if the kind had to be judged.
    """

    is_crop: bool
    disc_radius: float
    is_doubtful: bool
    is_stereo: bool
    peak: Peak | None


def find_field(pixels: np.ndarray, kind: Kind | None = None, disc_diameter: float | None = None) -> Field:
    """The field of an RGB picture. A stated `kind`, or `disc_diameter` in its pixels, wins."""
    return field_within(find_outline(pixels), pixels, kind, disc_diameter)


def field_within(lit: Outline, pixels: np.ndarray, kind: Kind | None, disc_diameter: float | None) -> Field:
    """`find_field`, for a picture whose outline is known."""
    is_stereo = not lit.is_round and is_stereo_pair(pixels, lit)
    if is_stereo:
        lit = find_outline(pixels[:, : round(lit.x + 0.5)])
    is_doubtful, peak = False, None
    if kind:
        is_crop = kind == "crop"
    elif disc_diameter:
        is_crop = disc_diameter >= _LEAST_DISC_IN_CROP * lit.shorter_side
    else:
        peak = search_disc(pixels, lit, DISC_IN_WHOLE * lit.radius)
        is_crop, is_doubtful = _judged(lit, crop_log_odds(pixels, lit, peak))
    typical = lit.shorter_side / 2 * _DISC_IN_CROP if is_crop else lit.radius * DISC_IN_WHOLE
    disc_radius = disc_diameter / 2 if disc_diameter else typical
    return Field(
        **vars(lit),
        is_crop=is_crop,
        disc_radius=disc_radius,
        is_doubtful=is_doubtful,
        is_stereo=is_stereo,
        peak=peak,
    )


def _judged(lit: Outline, odds: float) -> tuple[bool, bool]:
    """Whether it is a crop, and whether that is doubtful, from its outline and its content's log odds."""
    if lit.is_round or lit.is_oval:
        return False, odds > _DOUBTFUL_IF_ROUND
    odds -= _RIM_EVIDENCE * lit.shows_rim
    return (lit.shape == "rectangle", True) if abs(odds) < _DOUBTFUL else (odds > 0, False)
