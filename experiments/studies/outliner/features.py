"""Augmented views through the frozen encoder, once: this is most of the cost of fitting."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from retinacast.console import track
from retinacast.experiments.studies.outliner.augmentation import View
from retinacast.experiments.studies.outliner.outlines import Outlined
from retinacast.files import replacing
from retinacast.measuring.views import standardised
from retinacast.models.outliner import PATCHES_SHAPE

VIEWS_IN_A_ROUND = 4


class Features(NamedTuple):
    """For each view: the encoder's patches, the ellipses (disc and cup, 4), and the patient."""

    patches: np.ndarray
    ellipses: np.ndarray
    patients: np.ndarray


def encode(
    encoder: keras.Model,
    eyes: Sequence[Outlined],
    draw: Callable[[Outlined, np.random.Generator], View],
    rounds: int,
    cache: Path | None = None,
) -> Features:
    """VIEWS_IN_A_ROUND views of each eye in each round. An eye's views don't depend on the other eyes."""
    work = list(product(range(rounds), eyes))
    patches, ellipses = np.empty((len(work), VIEWS_IN_A_ROUND, *PATCHES_SHAPE), np.float16), []
    for row, (number, eye) in enumerate(track(work, "Encoding views")):
        rng = np.random.default_rng([number, *eye.name.encode(errors="replace")])
        views = [draw(eye, rng) for _ in range(VIEWS_IN_A_ROUND)]
        ellipses += [(view.disc, view.cup) for view in views]
        patches[row] = _patches(encoder, np.stack([standardised(view.pixels) for view in views]), cache)
    patients = np.repeat([eye.patient for _, eye in work], VIEWS_IN_A_ROUND)
    return Features(patches.reshape(-1, *PATCHES_SHAPE), np.array(ellipses, np.float32), patients)


def _patches(encoder: keras.Model, views: np.ndarray, cache: Path | None) -> np.ndarray:
    path = cache and cache / f"{hashlib.sha256(views.tobytes()).hexdigest()[:24]}.npy"
    if path and path.is_file():
        return np.load(path)
    patches = encoder.predict_on_batch(views).astype(np.float16)
    if path:
        with replacing(path, durable=False) as temporary:
            np.save(temporary, patches)
    return patches
