"""What the training function asks of a training or validation set."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Batch(NamedTuple):
    """A model's inputs by name, with targets and loss weights of one shape.

    An example's loss is the sum of its weighted terms, so padding has weight 0 and the weights of a
    typical example add up to 1.
    """

    inputs: dict[str, np.ndarray]
    targets: np.ndarray
    weights: np.ndarray


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None) -> Batch:
        """These examples, padded to the longest. All augmentation draws on `rng`; None means none."""
        ...
