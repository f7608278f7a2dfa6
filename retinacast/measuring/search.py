"""Finding the disc and its size: look, move the window onto what was seen, and look again."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from retinacast.data.photographs.views import Window, draw_square
from retinacast.measuring.ellipses import Ellipse
from retinacast.measuring.views import ellipse_of, from_view
from retinacast.models.outliner import VIEW_SIZE

# From RGB views to the outliner's outputs, by name.
Look = Callable[[np.ndarray], dict[str, np.ndarray]]

# The finder is most exact where a window reaches this many disc diameters to each side.
_REACH = 0.85
_MOST_LOOKS = 4
_WORTH_A_CLOSER_LOOK, _PRESENT = 0.1, 0.5
# The search has settled when the window's centre and size move by less than this share of its reach.
_SETTLED = 0.15


class Sighting(NamedTuple):
    disc: Ellipse
    probability: float


def search(look: Look, pixels: np.ndarray, starts: Iterable[Window]) -> Sighting | None:
    """The disc that the first successful start leads to, or None."""
    for window in starts:
        for number in range(_MOST_LOOKS):
            seen = _sighting(look, pixels, window, with_mirror=number > 0)
            if seen.probability < _WORTH_A_CLOSER_LOOK:
                break
            last, window = window, Window(seen.disc.x, seen.disc.y, _REACH * seen.disc.diameter)
            moved = max(abs(window.x - last.x), abs(window.y - last.y), abs(window.reach - last.reach))
            if number and moved < _SETTLED * window.reach:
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
