"""Showing a training's progress."""

import math
from typing import Any

import keras
from rich.progress import Progress

from retinacast.console import remark
from retinacast.data.batches import Batches
from retinacast.settings import Settings
from retinacast.training.history import TrainingState


class ShowProgress(keras.callbacks.Callback):
    """A bar over the epochs on a terminal; in a log, a line for about every tenth of them."""

    def __init__(self, settings: Settings, state: TrainingState, train: Batches, bar: Progress) -> None:
        super().__init__()
        self.settings, self.state, self.train, self.bar = settings, state, train, bar
        self.task = bar.add_task("Training", total=settings.epochs, completed=len(state.history))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.update(self.task, completed=len(self.state.history) + (batch + 1) / len(self.train))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        last = self.state.history[-1]
        line = f"loss {last['loss']:.3f}, validation loss {last['val_loss']:.3f}"
        if last.get("val_auc") is not None:
            line += f", validation AUC over all targets {last['val_auc']:.3f}"
        self.bar.update(self.task, description=f"Training: {line}")
        if self.bar.disable and (epoch + 1) % math.ceil(self.settings.epochs / 10) == 0:
            remark(f"Epoch {epoch + 1}/{self.settings.epochs}: {line}")
