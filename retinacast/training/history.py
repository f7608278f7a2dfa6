"""Recording each epoch, and keeping the best."""

import math
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from retinacast.errors import InputError
from retinacast.settings import Settings
from retinacast.training.devices import from_leader


@dataclass
class TrainingState:
    """`history` has an entry for each epoch done. Patience counts from `extended_at` at the earliest."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    best_weights: list[np.ndarray] = field(default_factory=list)
    extended_at: int = 0

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= len(self.history) - max(self.best_epoch, self.extended_at)


def history_entry(epoch: int, logs: dict[str, Any]) -> dict[str, Any]:
    """An epoch's numbers as JSON values. `epoch` counts from 0, and the entry's from 1."""
    numbers = {name: np.asarray(math.nan if value is None else value) for name, value in logs.items()}
    plain = {name: x.item() for name, x in numbers.items() if x.ndim == 0 and x.dtype.kind in "biuf"}
    return {"epoch": epoch + 1, **{name: x if math.isfinite(x) else None for name, x in plain.items()}}


def monitored_score(logs: dict[str, Any], settings: Settings) -> float:
    """Higher is better. Where the validation targets are all alike there is no AUC, and the loss decides."""
    use_auc = settings.monitor == "val_auc" and math.isfinite(logs["val_auc"])
    return float(logs["val_auc"] if use_auc else -logs["val_loss"])


class CheckLogs(keras.callbacks.Callback):
    """Stop with an error at a loss that is not a number, and give all machines the first one's scores."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(float(logs["loss"]), "loss")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(zip(list(logs), from_leader([float(x) for x in logs.values()]).tolist(), strict=True))
        self._require_finite(logs["val_loss"], "validation loss")

    def _require_finite(self, loss: float, name: str) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"Training stopped in epoch {self.epoch + 1}: the {name} became {loss}. "
                "Try a lower learning_rate, or set clip_norm."
            )


class KeepBest(keras.callbacks.Callback):
    """Early stopping whose state a checkpoint can save. `defaults` are logs that a schedule may replace."""

    def __init__(self, settings: Settings, state: TrainingState, defaults: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.state, self.defaults = settings, state, defaults

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state, score = self.state, monitored_score(logs, self.settings)
        state.history.append(history_entry(epoch, {**self.defaults, **logs}))
        if state.best_score is None or score > state.best_score:
            state.best_epoch, state.best_score = epoch + 1, score
            state.best_weights = []  # Freed first, or both copies would be held at once.
            state.best_weights = self.model.get_weights()
        self.model.stop_training |= state.out_of_patience(self.settings.patience)
