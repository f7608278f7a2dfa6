"""Clips as padded arrays."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from retinacast.data.batches import Batch
from retinacast.data.clips import Clip, targets_of
from retinacast.data.photographs.augmentation import augment, turned
from retinacast.settings import ForecasterSettings

UNKNOWN = -1.0


class ImageInput(NamedTuple):
    """How photographs enter a model: as pixels (`name` "images") or as an encoder's output ("features").

    `load` takes what `key` gives for a clip and the index of one of its photographed visits.
    """

    name: str
    shape: tuple[int, ...]
    load: Callable[[Any], np.ndarray]
    key: Callable[[Clip, int], Hashable] = lambda clip, index: clip.eye.visits[index].photograph


def padded_inputs(
    clips: Sequence[Clip], images: ImageInput | None, settings: ForecasterSettings, length: int = 0
) -> dict[str, np.ndarray]:
    """A forecaster's inputs, horizons aside, padded at the end to the longest clip or to `length`."""
    size = (len(clips), max(length, *(len(clip.shown) for clip in clips)))
    inputs = {
        "months": np.zeros(size, "float32"),
        "labels": np.full(size, UNKNOWN, "float32"),
        "mask": np.zeros(size, "float32"),
    }
    if images:
        inputs[images.name] = np.zeros(
            (*size, *images.shape), "uint8" if images.name == "images" else "float32"
        )
    if settings.covariates:
        inputs["covariates"] = np.full((*size, len(settings.covariates)), np.nan, "float32")
    for row, clip in enumerate(clips):
        for place, index in enumerate(clip.shown):
            visit = clip.eye.visits[index]
            inputs["months"][row, place] = visit.months
            inputs["mask"][row, place] = 1
            if images and visit.photograph is not None:
                inputs[images.name][row, place] = images.load(images.key(clip, index))
            if clip.graded and visit.label is not None:
                inputs["labels"][row, place] = visit.label
            if settings.covariates:
                inputs["covariates"][row, place] = [
                    visit.covariates.get(n, np.nan) for n in settings.covariates
                ]
    return inputs


@dataclass
class ForecastExamples:
    """Clips with the labels of the visits that follow, of which the model's `objective` makes its targets.

    The n of Eqs. 9 and 10 is the mean number of targets in a clip, so that where clips differ in length
    every forecast still counts the same. In an ensemble, targets and weights gain an axis for its members,
    and `draws` says how often each member's resample has each patient.
    """

    clips: Sequence[Clip]
    images: ImageInput | None
    settings: ForecasterSettings
    objective: Any
    draws: Mapping[str, np.ndarray] | None = None

    def __post_init__(self) -> None:
        self._targets = [
            [targets_of(clip, visit, self.settings) for visit in clip.shown] for clip in self.clips
        ]
        known = np.array(
            [[bool(target) for target in own] for clip in self._targets for own in clip], ndmin=2
        )
        # A hazard head's two terms are one likelihood.
        counts = [known.any(axis=1).sum()] * 2 if self.settings.survival else known.sum(axis=0)
        self._weights = [len(self.clips) / max(count, 1) for count in counts]

    def __len__(self) -> int:
        return len(self.clips)

    def length(self, index: int) -> int:
        return len(self.clips[index].shown)

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None, length: int = 0) -> Batch:
        clips = [self.clips[index] for index in indices]
        inputs = padded_inputs(clips, self.images, self.settings, length)
        if rng is not None:
            self._augment(inputs, rng)
        shape = (*inputs["mask"].shape, len(self._weights))
        labels, weights = np.zeros(shape, "float32"), np.zeros(shape, "float32")
        months_ahead = np.full(shape, -1, "float32")
        for row, clip in enumerate(clips):
            for place, visit in enumerate(clip.shown):
                for k, target in enumerate(self._targets[indices[row]][place]):
                    if target:
                        labels[row, place, k], weights[row, place, k] = target.label, self._weights[k]
                        months_ahead[row, place, k] = target.months - clip.eye.visits[visit].months
        inputs |= self.objective.inputs(months_ahead)
        labels, weights = self.objective.targets(months_ahead, labels, weights)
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
