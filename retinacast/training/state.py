"""Everything about a training in progress that is not in the model or its optimiser."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class TrainingState:
    """`kept` lists the training examples still in use, and `history` has an entry for each epoch done."""

    kept: list[int]
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    best_weights: list[np.ndarray] = field(default_factory=list)

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= len(self.history) - self.best_epoch
