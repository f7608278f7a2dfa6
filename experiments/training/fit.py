"""The one function that trains every model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
import tensorflow as tf

from retinacast.console import progress_bar
from retinacast.data.examples import Examples
from retinacast.experiments.training.checkpoint import Checkpoint
from retinacast.experiments.training.optimizer import make_optimizer
from retinacast.experiments.training.progress import ShowProgress
from retinacast.experiments.training.schedules import ActiveConvergence, LearningRates
from retinacast.experiments.training.scoring import Scorer
from retinacast.experiments.training.state import TrainingState
from retinacast.experiments.training.validation import KeepBest, StopOnNaN
from retinacast.models.graph import input_specs
from retinacast.settings import Settings


def fit(
    model: keras.Model,
    loss: keras.losses.Loss,
    train: Examples,
    validation: Examples,
    settings: Settings,
    checkpoint: Path | None = None,
) -> list[dict[str, Any]]:
    """Train a functional model with named inputs, and leave it with the weights of its best epoch.

    `loss.call` gives one term for each target; the batches' weights say how the terms add up. Returns an
    entry for each epoch, with `best` true for the one that was kept. With `checkpoint`, a training that
    was stopped goes on to the same result, provided that the model was built from the same seed.
    """
    # Compiling a twin that shares the layers keeps the optimiser out of the saved model.
    model = keras.Model(model.input, model.output)
    model.compile(make_optimizer(model, settings), _Summed(loss), jit_compile=False)
    state = TrainingState(kept=list(range(len(train))))
    score = Scorer(model, loss, settings.batch_size)
    feed = _Feed(train, state, settings)

    callbacks: list[keras.callbacks.Callback] = [feed, LearningRates(settings), StopOnNaN()]
    if settings.schedule == "staged":
        callbacks.append(
            ActiveConvergence(settings, state, len(train), lambda kept: score(train, kept).losses)
        )
    callbacks.append(KeepBest(settings, state, lambda: score(validation, range(len(validation)))))
    if checkpoint is not None:
        callbacks.append(Checkpoint(checkpoint, state))
        callbacks[-1].restore(model)

    if len(state.history) < settings.epochs and not state.out_of_patience(settings.patience):
        dataset = feed.dataset(model)
        # Left to itself, Keras traces the step again for each new pattern of batch shapes.
        step = tf.function(model.train_step, input_signature=[dataset.element_spec], autograph=False)
        model.train_function = lambda batches: step(next(batches))
        with progress_bar() as bar:
            model.fit(
                dataset,
                initial_epoch=len(state.history),
                epochs=settings.epochs,
                callbacks=[*callbacks, ShowProgress(settings, state, bar)],
                shuffle=False,
                verbose=0,
            )
    model.set_weights(state.best_weights)
    return [{**entry, "best": entry["epoch"] == state.best_epoch} for entry in state.history]


class _Summed(keras.losses.Loss):
    """The weighted sum of another loss's terms."""

    def __init__(self, terms: keras.losses.Loss) -> None:
        super().__init__(reduction="sum")
        self.terms = terms

    def call(self, targets: Any, outputs: Any) -> Any:
        return self.terms.call(targets, outputs)


class _Feed(keras.callbacks.Callback):
    """Each epoch's batches. Order and augmentation depend only on the seed and the epoch."""

    def __init__(self, examples: Examples, state: TrainingState, settings: Settings) -> None:
        super().__init__()
        self.examples, self.state, self.settings = examples, state, settings
        self.failure: Exception | None = None

    def dataset(self, model: keras.Model) -> tf.data.Dataset:
        sample = self.examples.batch([0])
        targets = tf.TensorSpec((None,) * sample.targets.ndim, sample.targets.dtype)
        signature = (input_specs(model.input), targets, tf.TensorSpec(targets.shape))
        return tf.data.Dataset.from_generator(self._batches, output_signature=signature).prefetch(2)

    def _batches(self) -> Iterator[tuple]:
        rng = np.random.default_rng([self.settings.seed, len(self.state.history)])
        order, size = rng.permutation(self.state.kept).tolist(), self.settings.batch_size
        try:
            for start in range(0, len(order), size):
                inputs, targets, weights = self.examples.batch(order[start : start + size], rng)
                yield inputs, targets, weights / len(weights)
        except Exception as error:  # tf.data would turn it into an error of its own.
            self.failure = error

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.failure is not None:
            raise self.failure
