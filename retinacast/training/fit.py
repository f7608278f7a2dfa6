"""The one function that trains every model."""

import math
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import tensorflow as tf

from retinacast.console import progress_bar
from retinacast.data.examples import Examples
from retinacast.settings import Settings
from retinacast.training.checkpoint import Checkpoint
from retinacast.training.devices import lost_machine, strategy_for, worker_index
from retinacast.training.feed import Feed
from retinacast.training.optimizer import make_optimizer
from retinacast.training.progress import ShowProgress
from retinacast.training.schedules import (
    ActiveConvergence,
    LearningRates,
    examples_in,
    stages_from,
)
from retinacast.training.scoring import Scorer
from retinacast.training.state import TrainingState
from retinacast.training.step import traced_step
from retinacast.training.validation import KeepBest, StopOnNaN


def fit(
    model: keras.Model,
    loss: keras.losses.Loss,
    train: Examples,
    validation: Examples,
    settings: Settings,
    checkpoint: Path | None = None,
    score: Scorer | None = None,
) -> list[dict[str, Any]]:
    """Train a functional model with named inputs, and leave it with the weights of its best epoch.

    `loss.call` gives one term for each target; the batches' weights say how the terms add up. Returns an
    entry for each epoch, with `best` true for the one that was kept. With `checkpoint`, a training that
    was stopped goes on to the same result, provided that the model was built from the same seed. It
    must have been built in the scope of `strategy_for(settings)`. `score` may be a quicker `Scorer`.
    """
    # Compiling a twin that shares the layers keeps the optimiser out of the saved model.
    model = keras.Model(model.input, model.output)
    strategy = strategy_for(settings)
    with strategy.scope():
        optimizer = make_optimizer(model, settings)
    # The twin is outside the scope, so `fit` leaves the sharing of batches to our step.
    model.compile(optimizer, jit_compile=False)
    state = TrainingState(kept=list(range(len(train))))
    score = score or Scorer(model, loss, settings.batch_size)

    callbacks: list[keras.callbacks.Callback] = [LearningRates(settings), StopOnNaN()]
    if settings.schedule == "staged":
        callbacks.append(
            ActiveConvergence(settings, state, len(train), lambda kept: score(train, kept).losses)
        )
    callbacks.append(KeepBest(settings, state, lambda: score(validation, range(len(validation)))))
    if checkpoint is not None:
        callbacks.append(Checkpoint(checkpoint, state))
        callbacks[-1].restore(model)

    feed = Feed(train, state, settings, model)
    _set_train_function(model, feed, traced_step(model, loss, feed.signature, settings, strategy))
    with progress_bar() as bar:
        callbacks.append(ShowProgress(settings, state, bar))
        for epochs in stages_from(len(state.history), settings):
            if state.out_of_patience(settings.patience):
                break
            model.fit(
                feed.dataset(epochs),
                initial_epoch=epochs.start,
                epochs=epochs.stop,
                steps_per_epoch=math.ceil(
                    examples_in(epochs.start, len(train), settings) / settings.batch_size
                ),
                callbacks=callbacks,
                shuffle=False,
                verbose=0,
            )
    model.set_weights(state.best_weights)
    return [{**entry, "best": entry["epoch"] == state.best_epoch} for entry in state.history]


def _set_train_function(model: keras.Model, feed: Feed, step: Any) -> None:
    """Left to itself, Keras traces its step again for each new pattern of batch shapes."""
    (mean_loss,) = model.metrics
    model.accuracy = keras.metrics.Mean(name="accuracy")

    @tf.function(input_signature=[tf.TensorSpec((3,)), tf.TensorSpec(())], autograph=False)
    def record(sums: Any, examples: Any) -> dict[str, Any]:
        mean_loss.update_state(sums[0], examples)
        model.accuracy.update_state(tf.math.divide_no_nan(sums[1], sums[2]), sums[2])
        return model.get_metrics_result()

    def train_function(batches: Any) -> dict[str, Any]:
        batch = feed.next_of(batches)
        try:
            return record(step(batch), float(len(batch[1])))
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            if worker_index() is None:  # oneDNN's failures are of these kinds too.
                raise
            raise lost_machine(error) from None

    model.train_function = train_function
