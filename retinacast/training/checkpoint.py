"""Recording each epoch, keeping the best, and saving both so that a training resumes exactly.

Keras's BackupAndRestore keeps neither the best weights nor the examples that active convergence kept.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retinacast.backend import keras
from retinacast.console import remark
from retinacast.data.batches import Batches
from retinacast.errors import InputError
from retinacast.files import replacing
from retinacast.settings import Settings
from retinacast.training.devices import from_leader, worker_index

_SAVED_AS_JSON = ("history", "best_epoch", "best_score")


def history_entry(epoch: int, logs: dict[str, Any]) -> dict[str, Any]:
    """An epoch's numbers as JSON values. `epoch` counts from 0, and the entry's from 1."""
    numbers = {name: np.asarray(math.nan if value is None else value) for name, value in logs.items()}
    plain = {name: x.item() for name, x in numbers.items() if x.ndim == 0 and x.dtype.kind in "biuf"}
    return {"epoch": epoch + 1, **{name: x if math.isfinite(x) else None for name, x in plain.items()}}


class KeepBest(keras.callbacks.Callback):
    """Early stopping whose state a checkpoint can save. `history` has an entry for each epoch done.

    `earlier` is the history of a finished training that this one extends. Patience counts from its end.
    """

    def __init__(self, settings: Settings, train: Batches, earlier: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__()
        self.settings, self.train, self.earlier = settings, train, earlier
        self.history: list[dict[str, Any]] = []
        self.best_epoch, self.best_score = 0, -math.inf
        self.best_weights: list[np.ndarray] = []

    def start_from_earlier(self, model: keras.Model, validation: Batches) -> None:
        """The finished model stays the best until an epoch beats it."""
        logs = model.evaluate(validation, return_dict=True, verbose=0)
        score = self._score({f"val_{name}": value for name, value in logs.items()})
        self.history = list(self.earlier)
        self.best_epoch = next(entry["epoch"] for entry in self.earlier if entry["best"])
        self.best_score, self.best_weights = float(from_leader(score)), model.get_weights()

    def out_of_patience(self) -> bool:
        return 0 < self.settings.patience <= len(self.history) - max(self.best_epoch, len(self.earlier))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        unless_logged = {"stage": 1, "examples": len(self.train.examples), "val_auc": None}
        self.history.append(history_entry(epoch, unless_logged | logs))
        if (score := self._score(logs)) > self.best_score:
            self.best_epoch, self.best_score = epoch + 1, score
            self.best_weights = []  # Freed first, or both copies would be held at once.
            self.best_weights = self.model.get_weights()
        self.model.stop_training |= self.out_of_patience()

    def _score(self, logs: dict[str, Any]) -> float:
        """Higher is better. Validation targets that are all alike have no AUC, and then the loss decides."""
        use_auc = self.settings.monitor == "val_auc" and logs["val_auc"] > 0
        return float(logs["val_auc"] if use_auc else -logs["val_loss"])


class Checkpoint(keras.callbacks.Callback):
    """One file, replaced whole: weights, dropout's state, the optimiser, `best` and the kept examples."""

    def __init__(self, path: Path, best: KeepBest) -> None:
        super().__init__()
        self.path, self.best, self.train = path, best, best.train

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if worker_index():  # The first machine writes for all.
            return
        # NumPy copies each variable only as it writes it, so there is never a copy of them all.
        arrays = {f"variable_{n}": variable for n, variable in enumerate(_variables(self.model))}
        arrays |= {f"best_{n}": weight for n, weight in enumerate(self.best.best_weights)}
        state = {name: getattr(self.best, name) for name in _SAVED_AS_JSON} | {"kept": self.train.kept}
        with replacing(self.path) as temporary:
            np.savez(temporary, state=np.frombuffer(json.dumps(state).encode(), "uint8"), **arrays)

    def restore(self, model: keras.Model) -> None:
        """Load the checkpoint, if there is a sound one, into a compiled model and into `best`."""
        if self.path.exists():
            self._load(model)
        if from_leader(len(self.best.history)) != len(self.best.history):
            raise InputError(
                f"This machine can't read {self.path}. Put --out on storage that all of them share."
            )

    def _load(self, model: keras.Model) -> None:
        variables = _variables(model)
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                state = json.loads(saved["state"].tobytes())
                values = [saved[f"variable_{n}"].reshape(v.shape) for n, v in enumerate(variables)]
                best_weights = [saved[f"best_{n}"] for n in range(len(model.weights))]
                kept = np.arange(len(self.train.examples))[state["kept"]].tolist()  # Each must exist.
        except MemoryError:  # No damage, so the checkpoint must not be trained over.
            raise
        except Exception:  # Damage surfaces as any of a dozen errors of zipfile and NumPy.
            remark(f"{self.path} is damaged, so training starts again from its first epoch.")
            return
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        for name in _SAVED_AS_JSON:
            setattr(self.best, name, state[name])
        self.best.best_weights, self.train.kept = best_weights, kept
        remark(f"Resuming after epoch {len(self.best.history)}.")


def _variables(model: keras.Model) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]
