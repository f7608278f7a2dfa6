"""Callbacks that judge each epoch."""

import math
from collections.abc import Callable
from typing import Any

import keras
from sklearn.metrics import roc_auc_score

from retinacast.errors import InputError
from retinacast.settings import ForecasterSettings, Settings
from retinacast.training.scoring import Scores
from retinacast.training.state import TrainingState


def _stop_unless_finite(loss: float, name: str, epoch: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"Training stopped in epoch {epoch + 1}: the {name} became {loss}. "
            "Try a lower learning_rate, or set clip_norm."
        )


class StopOnNaN(keras.callbacks.Callback):
    """Stop with an error at the first batch whose loss is not a number."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        _stop_unless_finite(float(logs["loss"]), "loss", self.epoch)


class KeepBest(keras.callbacks.Callback):
    """Score the validation set, record the epoch, keep the best weights, and stop when patience ends.

    Where the validation targets are all alike there is no AUC, and the loss decides.
    """

    def __init__(self, settings: Settings, state: TrainingState, validate: Callable[[], Scores]) -> None:
        super().__init__()
        self.settings, self.state, self.validate = settings, state, validate

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state, scores = self.state, self.validate()
        loss = float(scores.losses.mean())
        _stop_unless_finite(loss, "validation loss", epoch)
        auc = float(roc_auc_score(scores.targets, scores.risks)) if len(set(scores.targets)) == 2 else None
        state.history.append(
            {
                "epoch": epoch + 1,
                "stage": logs["stage"],
                "learning_rate": logs["learning_rate"],
                "examples": len(state.kept),
                "loss": float(logs["loss"]),
                "val_loss": loss,
                "val_auc": auc,
            }
        )
        if isinstance(self.settings, ForecasterSettings):  # At a risk of a half, as in Figure 5.
            right = (scores.risks >= 0.5) == scores.targets
            state.history[-1] |= {"accuracy": float(logs["accuracy"]), "val_accuracy": float(right.mean())}
        score = auc if self.settings.monitor == "val_auc" and auc is not None else -loss
        if state.best_score is None or score > state.best_score:
            state.best_epoch, state.best_score = epoch + 1, score
            state.best_weights = []  # Freed first, or both copies would be held at once.
            state.best_weights = self.model.get_weights()
        self.model.stop_training = state.out_of_patience(self.settings.patience)
