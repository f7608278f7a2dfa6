"""Saving a training after each epoch, so that it resumes exactly.

Keras's BackupAndRestore keeps neither the best weights nor the examples that active convergence kept.
"""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from retinacast.console import remark
from retinacast.data.batches import Batches
from retinacast.errors import InputError
from retinacast.files import replacing
from retinacast.training.devices import from_leader, worker_index
from retinacast.training.history import TrainingState

_PLAIN_FIELDS = ("history", "best_epoch", "best_score")


class Checkpoint(keras.callbacks.Callback):
    """One file, replaced whole: weights, dropout's state, the optimiser, `state` and the kept examples."""

    def __init__(self, path: Path, state: TrainingState, train: Batches) -> None:
        super().__init__()
        self.path, self.state, self.train = path, state, train

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if worker_index():  # The first machine writes for all.
            return
        # NumPy copies each variable only as it writes it, so there is never a copy of them all.
        arrays = {f"variable_{n}": variable for n, variable in enumerate(_variables(self.model))}
        arrays |= {f"best_{n}": weight for n, weight in enumerate(self.state.best_weights)}
        plain = json.dumps(
            {name: getattr(self.state, name) for name in _PLAIN_FIELDS} | {"kept": self.train.kept}
        )
        with replacing(self.path) as temporary:
            np.savez(temporary, state=np.frombuffer(plain.encode(), "uint8"), **arrays)

    def restore(self, model: keras.Model) -> bool:
        """Load the checkpoint into a compiled model and the state, and say whether there was a sound one."""
        if self.path.exists():
            self._load(model)
        if from_leader(len(self.state.history)) != len(self.state.history):
            raise InputError(
                f"This machine can't read {self.path}. Put --out on storage that all of them share."
            )
        return bool(self.state.history)

    def _load(self, model: keras.Model) -> None:
        variables = _variables(model)
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                plain = json.loads(saved["state"].tobytes())
                values = [saved[f"variable_{n}"].reshape(v.shape) for n, v in enumerate(variables)]
                best = [saved[f"best_{n}"] for n in range(len(model.weights))]
        except MemoryError:  # No damage, so the checkpoint must not be trained over.
            raise
        except Exception:  # Damage surfaces as any of a dozen errors of zipfile and NumPy.
            remark(f"{self.path} is damaged, so training starts again from its first epoch.")
            return
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        for name in _PLAIN_FIELDS:
            setattr(self.state, name, plain[name])
        self.state.best_weights, self.train.kept = best, plain["kept"]
        remark(f"Resuming after epoch {len(self.state.history)}.")


def _variables(model: keras.Model) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]
