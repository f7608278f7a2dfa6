"""Training batches as a tf.data stream."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from retinacast.backend import reuse_freed_memory
from retinacast.data.examples import Examples
from retinacast.models.graph import input_specs
from retinacast.settings import Settings
from retinacast.training.state import TrainingState


class Feed:
    """Batches of the examples that are kept. Order and augmentation depend only on the seed and the epoch."""

    def __init__(
        self, examples: Examples, state: TrainingState, settings: Settings, model: keras.Model
    ) -> None:
        self.examples, self.state, self.settings = examples, state, settings
        sample = examples.batch([0])
        targets = tf.TensorSpec((None,) * sample.targets.ndim, sample.targets.dtype)
        self.signature = (input_specs(model.input), targets, tf.TensorSpec(targets.shape))
        self._failure: Exception = StopIteration()

    def dataset(self, epochs: range) -> tf.data.Dataset:
        """One stream for all of a stage's epochs, since each new iterator copies every traced graph."""
        stream = tf.data.Dataset.from_generator(
            lambda: self._batches(epochs), output_signature=self.signature
        )
        # There is nothing to tune, and closing a stream waits up to a minute for the tuner's thread to wake.
        options = tf.data.Options()
        options.autotune.enabled = False
        return stream.prefetch(2).with_options(options)

    def next_of(self, batches: Iterator[Any]) -> Any:
        """The next batch, or the very error that kept it from being made, which tf.data would disguise."""
        if (batch := next(batches, None)) is None:
            raise self._failure
        return batch

    def _batches(self, epochs: range) -> Iterator[tuple]:
        size = self.settings.batch_size
        reuse_freed_memory()
        try:
            for epoch in epochs:
                rng = np.random.default_rng([self.settings.seed, epoch])
                order = rng.permutation(self.state.kept).tolist()
                for start in range(0, len(order), size):
                    inputs, targets, weights = self.examples.batch(order[start : start + size], rng)
                    yield inputs, targets, weights / len(weights)
        except Exception as error:
            self._failure = error
