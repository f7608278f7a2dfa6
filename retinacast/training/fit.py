"""The one call of `compile` and `fit` behind `retinacast train`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
import tensorflow as tf

from retinacast.allocator import reuse_freed_memory
from retinacast.callbacks import ActiveConvergence, StagedLearningRate
from retinacast.console import progress_bar
from retinacast.data.batches import Batches
from retinacast.errors import InputError
from retinacast.losses import PerTarget, SurvivalLikelihood, WeightedSum
from retinacast.models.adam import FusedAdam
from retinacast.models.registry import objective_of
from retinacast.settings import Settings
from retinacast.training.checkpoint import Checkpoint
from retinacast.training.devices import from_leader, lost_machine, strategy_for, worker_index
from retinacast.training.history import CheckLogs, KeepBest, TrainingState, monitored_score
from retinacast.training.progress import ShowProgress
from retinacast.training.step import TracedOnce


@dataclass(frozen=True)
class Training:
    """What is fitted, and on what. `trained` and `twins` share the weights of `model`, and skip work.

    `trained` takes the batches of `train`. Those of `validation` go to whichever has their inputs.
    """

    model: keras.Model
    trained: keras.Model
    train: Batches
    validation: Batches
    twins: Sequence[keras.Model] = ()
    fine_tuned: Sequence[keras.Variable] = ()


def fit(
    training: Training,
    settings: Settings,
    checkpoint: Path | None = None,
    *,
    loss: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    earlier: Sequence[dict[str, Any]] = (),
) -> list[dict[str, Any]]:
    """Train a model that was built in the scope of `strategy_for(settings)`, and keep its best epoch.

    Returns an entry for each epoch, with `best` true for the one that was kept. With `checkpoint`, a
    training that was stopped goes on to the same result. `earlier` is the history of a finished training
    that this one extends.
    """
    objective, train = objective_of(settings), training.train
    loss = loss or objective.loss()
    if getattr(settings, "survival", False) and not isinstance(loss, SurvivalLikelihood):
        raise InputError(
            f"{settings.model} takes no loss but a SurvivalLikelihood: the dates of its targets depend on "
            "the outcome, so a loss on each target would not give the risk of converting."
        )
    loss = loss if isinstance(loss, WeightedSum) else PerTarget(loss)
    model = TracedOnce(training.trained, settings, training.twins)
    optimizer = _optimizer(training, settings, len(earlier))
    for compiled, eager in ((model, True), (training.model, False)):
        compiled.compile(
            optimizer, loss, weighted_metrics=objective.metrics(), run_eagerly=eager, jit_compile=False
        )
    # Keras's callbacks ask a model's built metrics whether they should rise or fall.
    training.model.compute_metrics(None, tf.zeros((1, 1)), tf.zeros((1, 1)))

    state, schedule = TrainingState(), _schedule(settings, train)
    saving = [Checkpoint(checkpoint, state, train)] if checkpoint else []
    if not (saving and saving[0].restore(model)) and earlier:
        _extend(state, earlier, model, training.validation, settings)
    state.extended_at = len(earlier)
    train.epoch = len(state.history)

    with progress_bar() as bar:
        every = [
            CheckLogs(),
            *schedule,
            _OnWholeModel(callbacks, training.model),
            KeepBest(settings, state, {"stage": 1, "examples": len(train.examples), "val_auc": None}),
            *saving,
            ShowProgress(settings, state, train, bar),
            keras.callbacks.LambdaCallback(on_train_batch_end=_after_a_batch),
        ]
        try:
            if not state.out_of_patience(settings.patience):
                model.fit(
                    train,
                    validation_data=training.validation,
                    initial_epoch=len(state.history),
                    epochs=settings.epochs,
                    callbacks=every,
                    shuffle=False,
                    verbose=0,
                )
        except tf.errors.OpError as error:
            if failure := train.failure or training.validation.failure:
                raise failure from None
            lost = isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError)
            raise lost_machine(error) if lost and worker_index() is not None else error from None
    model.set_weights(state.best_weights)
    return [{**entry, "best": entry["epoch"] == state.best_epoch} for entry in state.history]


def _after_a_batch(batch: int, logs: Any = None) -> None:
    if batch == 0:  # Each epoch starts a data set, which undoes this.
        reuse_freed_memory()


def _optimizer(training: Training, settings: Settings, epochs_done: int) -> keras.optimizers.Optimizer:
    weights, slow = training.trained.trainable_weights, {id(weight) for weight in training.fine_tuned}
    strategy = strategy_for(settings)
    with strategy.scope():
        optimizer = FusedAdam(
            settings.learning_rate * _decay(epochs_done - 1, settings),
            [settings.fine_tune_rate_factor if id(weight) in slow else 1 for weight in weights],
            weight_decay=settings.weight_decay or None,
            global_clipnorm=(settings.clip_norm or None) if strategy.num_replicas_in_sync == 1 else None,
        )
        optimizer.exclude_from_weight_decay([w for w in weights if w.ndim < 2 or id(w) in slow])
        optimizer.build(weights)
    return optimizer


def _decay(epoch: int, settings: Settings) -> float:
    return (
        (1 + math.cos(math.pi * max(epoch, 0) / settings.epochs)) / 2 if settings.schedule == "cosine" else 1
    )


def _schedule(settings: Settings, train: Batches) -> list[keras.callbacks.Callback]:
    if settings.schedule == "staged":
        return [
            StagedLearningRate(settings.stage_learning_rates, settings.stage_epochs),
            _AgreedConvergence(train, settings.stage_shares, settings.stage_epochs),
        ]

    def decayed(epoch: int, rate: float) -> float:
        """From the present rate, so that a user's ReduceLROnPlateau is not undone."""
        return rate * _decay(epoch, settings) / _decay(epoch - 1, settings)

    return [keras.callbacks.LearningRateScheduler(decayed)]


def _extend(
    state: TrainingState,
    earlier: Sequence[dict[str, Any]],
    model: keras.Model,
    validation: Batches,
    settings: Settings,
) -> None:
    """The finished model stays the best until an epoch beats it."""
    logs = model.evaluate(validation, return_dict=True, verbose=0)
    score = monitored_score({f"val_{name}": value for name, value in logs.items()}, settings)
    state.history = list(earlier)
    state.best_epoch = next(entry["epoch"] for entry in earlier if entry["best"])
    state.best_score, state.best_weights = float(from_leader(score)), model.get_weights()


class _AgreedConvergence(ActiveConvergence):
    def example_losses(self) -> np.ndarray:
        return from_leader(super().example_losses())


class _OnWholeModel(keras.callbacks.CallbackList):
    """The user's callbacks, whose `model` is the one that the run will hold, and not the twin in training."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], whole: keras.Model) -> None:
        self.whole = whole
        super().__init__(list(callbacks))

    def set_model(self, model: keras.Model | None) -> None:
        self.twin = model
        super().set_model(self.whole)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(batch, logs)
        self._pass_on_stop()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for callback in self.callbacks:  # The list's own method would hand them a copy of the logs.
            callback.on_epoch_end(epoch, logs)
        self._pass_on_stop()

    def _pass_on_stop(self) -> None:
        assert self.twin is not None
        self.twin.stop_training |= self.whole.stop_training
