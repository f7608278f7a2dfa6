"""A model's loss on each example, for validation and for active convergence's ranking."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import keras
import numpy as np

from retinacast.data.examples import Examples
from retinacast.data.forecast_examples import ForecastExamples, ImageInput
from retinacast.features import embedded
from retinacast.models.graph import graph_function
from retinacast.training.devices import from_leader


class Scores(NamedTuple):
    """A loss for each example; and if the model gives one probability a target, both of those."""

    losses: np.ndarray
    targets: np.ndarray
    risks: np.ndarray


class Scorer:
    """Runs a model without dropout or augmentation."""

    def __init__(self, model: keras.Model, loss: keras.losses.Loss, batch_size: int) -> None:
        self._predict = graph_function(model, model.input)
        self._loss, self._batch_size = loss, batch_size

    def __call__(self, examples: Examples, indices: Sequence[int]) -> Scores:
        losses, targets, risks = [], [np.zeros(0)], [np.zeros(0)]
        for start in range(0, len(indices), self._batch_size):
            batch = examples.batch(indices[start : start + self._batch_size])
            outputs = self._predict(batch.inputs)
            terms = np.asarray(self._loss.call(batch.targets, outputs)) * batch.weights
            losses.append(terms.reshape(len(terms), -1).sum(axis=1))
            if outputs.shape == batch.targets.shape:
                targets.append(batch.targets[batch.weights > 0])
                risks.append(outputs[batch.weights > 0])
        return Scores(*(from_leader(np.concatenate(parts)) for parts in (losses, targets, risks)))


class EmbedOnceScorer(Scorer):
    """For a forecaster that learns from pixels: a photograph is embedded once, however many clips show it.

    `sequence_model` takes the features that `encode` makes of a batch of pictures.
    """

    def __init__(
        self,
        sequence_model: keras.Model,
        encode: Callable[[np.ndarray], np.ndarray],
        loss: keras.losses.Loss,
        batch_size: int,
    ) -> None:
        super().__init__(sequence_model, loss, batch_size)
        self._encode, self._shape = encode, sequence_model.input["features"].shape[2:]

    def __call__(self, examples: Examples, indices: Sequence[int]) -> Scores:
        assert isinstance(examples, ForecastExamples)
        clips = [examples.clips[index] for index in indices]
        shown = (clip.eye.visits[visit].photograph for clip in clips for visit in clip.shown)
        photographs, pixels = list(dict.fromkeys(filter(None, shown))), examples.images
        features = dict(
            zip(photographs, embedded(self._encode, photographs, pixels.load, pixels.shape[0]), strict=True)
        )
        lighter = copy(examples)
        lighter.images = ImageInput("features", self._shape, features.__getitem__)
        return super().__call__(lighter, indices)
