"""A place for the ellipses of which only the sizes are known, from the fitted finder."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from retinacast.console import remark
from retinacast.data.photographs.views import Window
from retinacast.experiments.studies.outliner.outlines import Outlined
from retinacast.measuring.search import search
from retinacast.measuring.views import standardised


def placed_by(finder: keras.Model, encoder: keras.Model, eyes: Sequence[Outlined]) -> list[Outlined]:
    """The eyes, each placed. One that was not, and whose disc is not found, is left out with a note."""

    def look(views: np.ndarray) -> dict[str, np.ndarray]:
        patches = encoder.predict_on_batch(np.stack([standardised(view) for view in views]))
        return {
            name: (1 + np.tanh(logits / 2)) / 2 for name, logits in finder.predict_on_batch(patches).items()
        }

    placed = []
    for eye in eyes:
        if eye.placed:
            placed.append(eye)
        elif seen := search(look, eye.pixels, [Window(eye.disc.x, eye.disc.y, len(eye.pixels) / 2)]):
            shift = np.rint([[1, 0, seen.disc.x - eye.disc.x], [0, 1, seen.disc.y - eye.disc.y]])
            placed.append(replace(eye, disc=eye.disc.moved(shift), cup=eye.cup.moved(shift)))
        else:
            remark(f"Note: {eye.name} is left out, since its outlines have no place and no disc was found.")
    return placed
