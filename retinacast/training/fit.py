"""The `compile` and `fit` behind `retinacast train`: Keras's own, with its Adam."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from retinacast.backend import keras, tf
from retinacast.callbacks import ActiveConvergence, StagedLearningRate
from retinacast.console import progress_bar, remark
from retinacast.data.batches import Batches
from retinacast.data.objectives import objective_of
from retinacast.errors import InputError
from retinacast.layers.base import all_layers
from retinacast.models.base import SequenceModel
from retinacast.models.encoders import unfreeze_last_blocks
from retinacast.models.graph import in_bfloat16
from retinacast.models.own import own_loss
from retinacast.models.registry import build_from
from retinacast.runs.run import CSV_LOG, TENSORBOARD
from retinacast.settings import Settings
from retinacast.training.checkpoint import Checkpoint, KeepBest
from retinacast.training.data_parallel import DataParallel
from retinacast.training.datasets import Datasets
from retinacast.training.devices import from_leader, lost_machine, strategy_for, worker_index

History = list[dict[str, Any]]

# With more than one, Keras traces its step once for batches of every shape, and not again for new shapes.
STEPS_PER_EXECUTION = 16
_BATCH_METHODS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
# The parts that hold nearly all the arithmetic. Times and attention masks need float32.
_BFLOAT16_PARTS = ("image_encoder", "gpt2")
_PAPERS_EPSILON = 1e-8
_MANY_WEIGHTS = 64


def fit_new_model(data: Datasets, checkpoint: Path | None = None, **arguments: Any) -> tuple[Any, History]:
    """Build a model, or load that of `data.start_from`, and train it. The arguments are those of `fit`."""
    settings, run = data.settings, data.start_from
    with strategy_for(settings).scope():
        model = run.load_model() if run else build_from(settings, statistics=data.statistics)
    if run and (encoder := data.pretrained_encoder(model)):
        unfreeze_last_blocks(encoder, settings.fine_tune_blocks)
    if settings.own_parts.keys() - {"loss"} or (run and "trained by" in run.manifest.recipe):
        data.require_fitting(model)  # The tests check the same for our own models.
    if settings.loss:
        arguments["loss"] = own_loss(settings, data.train)
    return model, fit(model, data, checkpoint, **arguments)


def fit(
    model: SequenceModel,
    data: Datasets,
    checkpoint: Path | None = None,
    *,
    loss: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    log_folder: Path | None = None,
    earlier: Sequence[dict[str, Any]] = (),
) -> History:
    """Train a model that was built in the scope of `strategy_for(settings)`, and keep its best epoch.

    Returns an entry for each epoch, with `best` true for the one that was kept. With `checkpoint`, a
    training that was stopped goes on to the same result. `earlier` is the history of a finished training
    that this one extends. `log_folder` gets the logs that the settings ask for.
    """
    settings, objective = data.settings, objective_of(data.settings)
    fitted, train, validation = data.with_cached_features(model)
    encoder = data.pretrained_encoder(model)
    fine_tuned = encoder.trainable_weights if encoder else []
    adam, optimizer = _optimizers(fitted.trainable_weights, fine_tuned, settings, len(earlier))

    steps = 1 if any(map(_acts_on_batches, callbacks)) else STEPS_PER_EXECUTION
    if (strategy := strategy_for(settings)).num_replicas_in_sync > 1:
        fitted, steps = DataParallel(fitted, strategy, settings.clip_norm), 1
    elif fine_tuned:  # Callbacks can't read or set a MultiOptimizer's rate, so `model` keeps a plain Adam.
        fitted = SequenceModel(fitted.input, fitted.output)
    for each, own_optimizer in {model: adam, fitted: optimizer}.items():
        each.compile(
            own_optimizer,
            loss or objective.loss(),
            metrics=objective.metrics(),
            steps_per_execution=steps,
            jit_compile=settings.xla,
        )
        if settings.xla and not each.jit_compile:  # Keras only warns.
            raise InputError(f"XLA can't compile the training step of this {settings.model}. Remove xla.")
        # Metrics that are built while the step is traced would have it traced twice.
        each.compute_metrics(None, tf.zeros((1, 1)), tf.zeros((1, 1)))

    best = KeepBest(settings, train, earlier)
    by_settings: list[keras.callbacks.Callback] = []
    if settings.schedule == "staged":
        by_settings.append(_SameOnAllMachines(train, settings.stage_shares, settings.stage_epochs))
    if settings.precision == "bfloat16":
        by_settings.append(_StepsInBfloat16())
    saving = [Checkpoint(checkpoint, best)] if checkpoint else []
    if saving:
        saving[0].restore(fitted)
    if earlier and not best.history:
        best.start_from_earlier(fitted, validation)
    train.epoch = len(best.history)

    on_whole_model = [_schedule(settings), *callbacks]
    if log_folder and settings.csv_log:
        on_whole_model.append(keras.callbacks.CSVLogger(log_folder / CSV_LOG, append=train.epoch > 0))
    if log_folder and settings.tensorboard:
        on_whole_model.append(keras.callbacks.TensorBoard(log_folder / TENSORBOARD, write_graph=False))
    with (
        progress_bar() as bar,
        _with_plain_errors(settings, train, validation),
        _without_rewriting_large_graphs(fitted),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "The model does not have any trainable weights")  # A fixed rule.
        if not best.out_of_patience():
            fitted.fit(
                train,
                validation_data=validation,
                initial_epoch=train.epoch,
                epochs=settings.epochs,
                callbacks=[
                    _CheckLogs(),
                    *by_settings,
                    _OnWholeModel(on_whole_model, model),
                    best,
                    *saving,
                    _ShowProgress(best, bar),
                ],
                shuffle=False,
                verbose=0,
            )
    fitted.set_weights(best.best_weights)
    return [{**entry, "best": entry["epoch"] == best.best_epoch} for entry in best.history]


def _optimizers(
    weights: list[keras.Variable], fine_tuned: list[keras.Variable], settings: Settings, epochs_done: int
) -> tuple[keras.optimizers.Adam, keras.optimizers.Optimizer]:
    """The Adam whose rate the schedule sets, and the optimiser of all weights, which may be the same."""
    strategy, slow = strategy_for(settings), {id(weight) for weight in fine_tuned}
    common = {
        "epsilon": _PAPERS_EPSILON,
        "global_clipnorm": (settings.clip_norm or None) if strategy.num_replicas_in_sync == 1 else None,
    }
    with strategy.scope():
        rate = settings.learning_rate * _decay(epochs_done - 1, settings)
        optimizer = adam = keras.optimizers.Adam(rate, weight_decay=settings.weight_decay or None, **common)
        adam.exclude_from_weight_decay([weight for weight in weights if weight.ndim < 2])
        if fine_tuned:
            slower = keras.optimizers.Adam(
                lambda: adam.learning_rate * settings.fine_tune_rate_factor, **common
            )
            optimizer = keras.optimizers.MultiOptimizer(lambda weight: slower if id(weight) in slow else adam)
        optimizer.build(weights)
    return adam, optimizer


def _decay(epoch: int, settings: Settings) -> float:
    if settings.schedule != "cosine":
        return 1
    return (1 + math.cos(math.pi * max(epoch, 0) / settings.epochs)) / 2


def _schedule(settings: Settings) -> keras.callbacks.Callback:
    if settings.schedule == "staged":
        return StagedLearningRate(settings.stage_learning_rates, settings.stage_epochs)

    def decayed(epoch: int, rate: float) -> float:
        """From the present rate, so that a user's ReduceLROnPlateau is not undone."""
        return rate * _decay(epoch, settings) / _decay(epoch - 1, settings)

    return keras.callbacks.LearningRateScheduler(decayed)


def _acts_on_batches(callback: keras.callbacks.Callback) -> bool:
    """Such a callback must be called for every batch, and not once for several."""
    return any(
        getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)
        for name in _BATCH_METHODS
    )


@contextmanager
def _with_plain_errors(settings: Settings, *datasets: Batches) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if failure := next((each.failure for each in datasets if each.failure), None):
            raise failure from None
        if worker_index() is not None and isinstance(
            error, tf.errors.UnavailableError | tf.errors.AbortedError
        ):
            raise lost_machine(error) from None
        if settings.xla and isinstance(error, tf.errors.InvalidArgumentError | tf.errors.UnimplementedError):
            raise InputError(
                f"XLA can't compile the training step of this {settings.model}, so train it without the "
                f"setting xla. TensorFlow says: {error.message.strip().splitlines()[0][:120]}"
            ) from None
        raise


@contextmanager
def _without_rewriting_large_graphs(model: keras.Model) -> Iterator[None]:
    """On a CPU, TensorFlow's graph optimiser takes many seconds over a large step, and gains nothing."""
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    large = len(model.trainable_weights) > _MANY_WEIGHTS and not tf.config.list_logical_devices("GPU")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before or large})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


class _CheckLogs(keras.callbacks.Callback):
    """Stop with an error at a loss that is not a number, and give all machines the first one's scores."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(float(logs["loss"]), "loss")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(zip(list(logs), from_leader([float(x) for x in logs.values()]).tolist(), strict=True))
        self._require_finite(logs["val_loss"], "validation loss")
        # Keras gives an AUC of 0 to targets that are all alike.
        logs.update({name: math.nan for name in ("auc", "val_auc") if logs.get(name) == 0})

    def _require_finite(self, loss: float, name: str) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"Training stopped in epoch {self.epoch + 1}: the {name} became {loss}. "
                "Try a lower learning_rate, or set clip_norm."
            )


class _SameOnAllMachines(ActiveConvergence):
    def example_losses(self) -> np.ndarray:
        return from_leader(super().example_losses())


class _StepsInBfloat16(keras.callbacks.Callback):
    """Training steps are traced with the encoders in bfloat16. What is validated and saved is float32."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        parts = [layer for layer in all_layers(self.model) if layer.name in _BFLOAT16_PARTS]
        self.policies = ExitStack()
        self.policies.enter_context(in_bfloat16(parts))

    def on_test_begin(self, logs: Any = None) -> None:
        self.policies.close()


class _OnWholeModel(keras.callbacks.CallbackList):
    """Callbacks whose `model` is the one that the run will hold, though `fit` skips its frozen encoders."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], whole: keras.Model) -> None:
        self.whole = whole
        super().__init__(list(callbacks))

    def set_model(self, model: Any) -> None:
        self.fitted = model
        super().set_model(self.whole)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(batch, logs)
        self.fitted.stop_training |= self.whole.stop_training

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for callback in self.callbacks:  # The list's own method would hand them a copy of the logs.
            callback.on_epoch_end(epoch, logs)
        self.fitted.stop_training |= self.whole.stop_training


class _ShowProgress(keras.callbacks.Callback):
    """A bar over the epochs on a terminal; in a log, a line for about every tenth of them."""

    def __init__(self, best: KeepBest, bar: Progress) -> None:
        super().__init__()
        self.best, self.bar, self.epochs = best, bar, best.settings.epochs
        self.task = bar.add_task("Training", total=self.epochs, completed=len(best.history))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        share = min((batch + 1) / len(self.best.train), 1)
        self.bar.update(self.task, completed=len(self.best.history) + share)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        last = self.best.history[-1]
        line = f"loss {last['loss']:.3f}, validation loss {last['val_loss']:.3f}"
        if last["val_auc"] is not None:
            line += f", validation AUC over all targets {last['val_auc']:.3f}"
        self.bar.update(self.task, description=f"Training: {line}")
        if self.bar.disable and (epoch + 1) % math.ceil(self.epochs / 10) == 0:
            remark(f"Epoch {epoch + 1}/{self.epochs}: {line}")
