"""Callbacks that set each epoch's learning rate and training examples."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import keras
import numpy as np

from retinacast.settings import Settings
from retinacast.training.state import TrainingState


def stage_of(epoch: int, settings: Settings) -> int:
    """The stage of an epoch, both counted from 0. The last stage holds to the end."""
    if settings.schedule != "staged":
        return 0
    return min(epoch // settings.stage_epochs, len(settings.stage_learning_rates) - 1)


def stages_from(first: int, settings: Settings) -> list[range]:
    """The epochs from `first` to the end, stage by stage."""
    stages = groupby(range(first, settings.epochs), lambda epoch: stage_of(epoch, settings))
    return [range(epochs[0], epochs[-1] + 1) for epochs in (list(own) for _, own in stages)]


def examples_in(epoch: int, total: int, settings: Settings) -> int:
    """How many of the `total` training examples an epoch uses."""
    if settings.schedule != "staged":
        return total
    return max(1, round(total * settings.stage_shares[stage_of(epoch, settings)]))


def learning_rate_of(epoch: int, settings: Settings) -> float:
    if settings.schedule == "staged":
        return settings.stage_learning_rates[stage_of(epoch, settings)]
    if settings.schedule == "cosine":
        return settings.learning_rate * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2
    return settings.learning_rate


class LearningRates(keras.callbacks.Callback):
    """The paper's staged learning rates (Section IV-B), a cosine decay, or a constant."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.optimizer.learning_rate.assign(learning_rate_of(epoch, self.settings))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate.numpy())
        logs["stage"] = stage_of(epoch, self.settings) + 1


class ActiveConvergence(keras.callbacks.Callback):
    """At each new stage, keep the remaining examples of highest loss (Section IV-B, after DeepGF).

    `losses_of` gives the current loss of each listed example, and `total` is their number at the start.
    """

    def __init__(
        self,
        settings: Settings,
        state: TrainingState,
        total: int,
        losses_of: Callable[[Sequence[int]], np.ndarray],
    ) -> None:
        super().__init__()
        self.settings, self.state, self.total, self.losses_of = settings, state, total, losses_of

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        count, kept = examples_in(epoch, self.total, self.settings), self.state.kept
        if count < len(kept):
            hardest = np.argsort(-self.losses_of(kept), kind="stable")[:count]
            self.state.kept = sorted(kept[place] for place in hardest)
