"""The logs that settings ask for, which are written in the run's folder as training goes."""

from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras

from retinacast.runs.run import CSV_LOG, TENSORBOARD
from retinacast.settings import Settings


class _CSVLog(keras.callbacks.CSVLogger):
    """Opened at the first epoch, which says whether this training adds to the log or starts it afresh."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.opened = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.opened:
            self.opened, self.append = True, epoch > 0
            super().on_train_begin()


def log_callbacks(settings: Settings, folder: Path) -> list[keras.callbacks.Callback]:
    callbacks: list[keras.callbacks.Callback] = [_CSVLog(folder / CSV_LOG)] if settings.csv_log else []
    if settings.tensorboard:
        callbacks.append(keras.callbacks.TensorBoard(folder / TENSORBOARD, write_graph=False))
    return callbacks
