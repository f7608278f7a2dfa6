"""A model's loss on each example, for validation and for active convergence's ranking."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from retinacast.data.examples import Examples
from retinacast.models.graph import graph_function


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
        return Scores(np.concatenate(losses), np.concatenate(targets), np.concatenate(risks))
