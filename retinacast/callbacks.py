"""GLIM-Net's training schedule (Section IV-B, after DeepGF), for `model.fit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retinacast.backend import keras, ops
from retinacast.data.batches import Batches
from retinacast.losses import terms_of

__all__ = ["ActiveConvergence", "StagedLearningRate"]


class _Staged(keras.callbacks.Callback):
    """A value for each stage. The last stage holds to the end."""

    def __init__(self, values: Sequence[float], epochs_per_stage: int) -> None:
        super().__init__()
        if not len(values) or min(values) <= 0 or epochs_per_stage < 1:
            raise ValueError(
                "Expected a number above 0 for each stage, and an epochs_per_stage of 1 or more. "
                f"Got {list(values)} and {epochs_per_stage}."
            )
        self.values, self.epochs_per_stage = list(values), epochs_per_stage

    def stage_of(self, epoch: int) -> int:
        return min(epoch // self.epochs_per_stage, len(self.values) - 1)


class StagedLearningRate(_Staged):
    """Set the learning rate as each stage begins. Within a stage, other callbacks may change it.

    The logs gain `learning_rate` and `stage`, which counts from 1.

    Args:
        learning_rates: a rate for each stage.
        epochs_per_stage: epochs in each stage but the last, which holds to the end.

    >>> StagedLearningRate([3e-3, 1e-3, 3e-4], epochs_per_stage=5).stage_of(7)
    1
    """

    def __init__(self, learning_rates: Sequence[float], epochs_per_stage: int = 5) -> None:
        super().__init__(learning_rates, epochs_per_stage)

    def on_train_begin(self, logs: Any = None) -> None:
        self._stage = -1

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._stage != self.stage_of(epoch):
            self._stage = self.stage_of(epoch)
            self.model.optimizer.learning_rate = self.values[self._stage]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(ops.convert_to_numpy(self.model.optimizer.learning_rate))
        logs["stage"] = self._stage + 1


class ActiveConvergence(_Staged):
    """As each stage begins, rank the remaining training examples by their loss and keep the hardest.

    The logs gain `examples`. When training ends, the data set has all of its examples again.

    Args:
        dataset: the `train` of `retinacast.datasets`, which `fit` must be given too.
        fractions: the fraction of all examples that each stage keeps. They never rise.
        epochs_per_stage: epochs in each stage but the last, which holds to the end.

    Example:
        hardest = ActiveConvergence(data.train, [1, 0.5, 0.25], epochs_per_stage=5)
        model.fit(data.train, epochs=15, callbacks=[hardest])
    """

    def __init__(self, dataset: Batches, fractions: Sequence[float], epochs_per_stage: int = 5) -> None:
        super().__init__(fractions, epochs_per_stage)
        if not isinstance(dataset, Batches):
            raise TypeError(f"Expected the `train` of retinacast.datasets, but got {type(dataset).__name__}.")
        if self.values != sorted(self.values, reverse=True) or self.values[0] > 1:
            raise ValueError(f"Expected fractions of at most 1 that never rise, but got {self.values}.")
        self.dataset = dataset
        dataset.keep_all()  # An interrupted `fit` may have left it shrunk.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        kept, self._epoch_before = self.dataset.kept, self.dataset.epoch
        count = max(1, round(len(self.dataset.examples) * self.values[self.stage_of(epoch)]))
        if count > len(kept):
            raise ValueError(
                f"This stage needs {count} examples, but an interrupted `fit` left {len(kept)}. "
                "Call `keep_all()` on the data set first."
            )
        if count < len(kept):
            hardest = np.argsort(-self.example_losses(), kind="stable")[:count]
            self.dataset.kept = sorted(kept[place] for place in hardest)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.dataset.epoch == self._epoch_before:
            raise ValueError("ActiveConvergence has no effect: `fit` was given another data set than it was.")
        logs["examples"] = len(self.dataset.kept)

    def on_train_end(self, logs: Any = None) -> None:
        self.dataset.keep_all()

    def example_losses(self) -> np.ndarray:
        """The compiled loss of each kept example, without dropout or augmentation."""
        loss, losses = keras.losses.get(self.model.loss), []
        for inputs, targets, weights in self.dataset.plain_batches():
            outputs = ops.convert_to_tensor(self.model.predict_on_batch(inputs))
            terms = ops.convert_to_numpy(terms_of(loss, ops.convert_to_tensor(targets), outputs)) * weights
            losses.append(terms.reshape(len(terms), -1).sum(axis=1))
        return np.concatenate(losses)
