"""Clips as padded arrays."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from retinacast.data.batches import Batch
from retinacast.data.clips import Clip
from retinacast.data.objectives import objective_of
from retinacast.data.photographs.augmentation import augment, turned
from retinacast.settings import ForecasterSettings

UNKNOWN = -1.0
# A label, and the months to it.
_NO_TARGET = (0, -1)


class ImageInput(NamedTuple):
    """How photographs enter a model: as pixels (`name` "images") or as an encoder's output ("features").

    `load` takes what `key` gives for a clip and the index of one of its photographed visits.
    """

    name: str
    shape: tuple[int, ...]
    load: Callable[[Any], np.ndarray]
    key: Callable[[Clip, int], Hashable] = lambda clip, index: clip.eye.visits[index].photograph


def padded_inputs(
    clips: Sequence[Clip], images: ImageInput | None, settings: ForecasterSettings
) -> dict[str, np.ndarray]:
    """A forecaster's inputs, horizons aside, padded at the end to the longest clip."""
    lengths = np.array([len(clip.shown) for clip in clips])
    rows = _rows(lengths.cumsum() - lengths, lengths)
    inputs = {name: values[rows] for name, values in _visit_inputs(clips, settings).items()}
    return inputs | _image_inputs(clips, images, rows.shape[1])


def _visit_inputs(clips: Sequence[Clip], settings: ForecasterSettings) -> dict[str, np.ndarray]:
    """Each input has a row for every shown visit of every clip, and a last row for padding."""
    shown = [(clip.eye.visits[index], clip.graded) for clip in clips for index in clip.shown]
    inputs: dict[str, list] = {
        "months": [*(visit.months for visit, _ in shown), 0],
        "labels": [*(v.label if graded and v.label is not None else UNKNOWN for v, graded in shown), UNKNOWN],
        "mask": [1] * len(shown) + [0],
    }
    if names := settings.covariates:
        rows = [*(visit.covariates for visit, _ in shown), {}]
        inputs["covariates"] = [[row.get(name, np.nan) for name in names] for row in rows]
    return {name: np.array(values, "float32") for name, values in inputs.items()}


def _rows(starts: np.ndarray, lengths: np.ndarray, length: int = 0) -> np.ndarray:
    """(clips, visits): where each visit is among `_visit_inputs`."""
    places = np.arange(max(length, lengths.max()))
    return np.where(places < lengths[:, None], starts[:, None] + places, -1)


def _image_inputs(clips: Sequence[Clip], images: ImageInput | None, length: int) -> dict[str, np.ndarray]:
    if images is None:
        return {}
    values = np.zeros((len(clips), length, *images.shape), "uint8" if images.name == "images" else "float32")
    for row, clip in enumerate(clips):
        for place, index in enumerate(clip.shown):
            if clip.eye.visits[index].photograph is not None:
                values[row, place] = images.load(images.key(clip, index))
    return {images.name: values}


@dataclass
class ForecastExamples:
    """Clips with the labels of the visits that follow, which are the objective's targets.

    The n of Eqs. 9 and 10 is the mean number of targets in a clip, so that where clips differ in length
    every forecast still counts the same. In an ensemble, targets and weights gain an axis for its members,
    and `draws` says how often each member's resample has each patient.
    """

    clips: Sequence[Clip]
    images: ImageInput | None
    settings: ForecasterSettings
    draws: Mapping[str, np.ndarray] | None = None

    def __post_init__(self) -> None:
        self._objective = objective = objective_of(self.settings)
        self._inputs = _visit_inputs(self.clips, self.settings)
        self._lengths = np.array([len(clip.shown) for clip in self.clips], int)
        self._starts = self._lengths.cumsum() - self._lengths
        targets = [
            [(t.label, t.months - clip.eye.visits[visit].months) if t else _NO_TARGET for t in own]
            for clip in self.clips
            for visit in clip.shown
            if (own := objective.targets(clip, visit))
        ]
        padding = [_NO_TARGET] * max(map(len, targets), default=1)
        self._labels, self._months_ahead = np.moveaxis(np.array([*targets, padding], "float32"), -1, 0)
        known = self._months_ahead >= 0
        self._weights = (known * len(self.clips) / np.maximum(objective.count_targets(known), 1)).astype(
            "float32"
        )

    def __len__(self) -> int:
        return len(self.clips)

    def length(self, index: int) -> int:
        return len(self.clips[index].shown)

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None, length: int = 0) -> Batch:
        clips = [self.clips[index] for index in indices]
        rows = _rows(self._starts[list(indices)], self._lengths[list(indices)], length)
        inputs = {name: values[rows] for name, values in self._inputs.items()}
        inputs |= _image_inputs(clips, self.images, rows.shape[1])
        if rng is not None:
            self._augment(inputs, rng)
        inputs |= self._objective.inputs(self._months_ahead[rows])
        labels, weights = (self._objective.like_output(each[rows]) for each in (self._labels, self._weights))
        if rng is not None and self.settings.target_replication:
            for row, clip in enumerate(clips):
                _replicate(clip, labels[row], weights[row])
        if (members := self.settings.members) == 1:
            return Batch(inputs, labels, weights)
        drawn = [self.draws[clip.eye.patient_id] if self.draws else np.ones(members) for clip in clips]
        weights = np.einsum("b...,bm->b...m", weights, np.array(drawn, "float32") / members)
        return Batch(inputs, np.repeat(labels[..., None], members, axis=-1), weights)

    def _augment(self, inputs: dict[str, np.ndarray], rng: np.random.Generator) -> None:
        """Hide all labels of some clips and single labels of the others, and augment the pixels."""
        labels, share = inputs["labels"], self.settings.hide_labels
        labels[(rng.random((len(labels), 1)) < share) | (rng.random(labels.shape) < share / 2)] = UNKNOWN
        settings = self.settings
        if not (settings.augment and "images" in inputs):
            return
        for images, count in zip(inputs["images"], inputs["mask"].sum(axis=1).astype(int), strict=True):
            if settings.augmentation == "camera":
                images[:count] = augment(images[:count], settings.view, rng, one_light=settings.aligned)
            else:
                images[:count] = turned(images[:count], rng)


def _replicate(clip: Clip, labels: np.ndarray, weights: np.ndarray) -> None:
    """Target replication (Lipton et al., 2016), in place: the last target serves back to a graded visit.

    The visits share its weight as 0 : 1 : 2 : ..., since the early ones can know least.
    """
    last, visits = len(clip.shown) - 1, clip.eye.visits
    graded = max((n for n in range(clip.shown[last] + 1) if visits[n].label is not None), default=0)
    first = bisect_left(clip.shown, graded)
    if first < last:
        shares = np.arange(last - first + 1)
        labels[first:last] = labels[last]
        weights[first : last + 1] = weights[last] * shares / shares.sum()
