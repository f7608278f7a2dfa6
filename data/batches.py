"""Examples as a Keras data set."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from retinacast.backend import keras


class Batch(NamedTuple):
    """A model's inputs by name, with targets and sample weights of one shape.

    An example's loss is the sum of its weighted terms, so padding has weight 0 and the weights of a
    typical example add up to 1.
    """

    inputs: dict[str, np.ndarray]
    targets: np.ndarray
    weights: np.ndarray


class Examples(Protocol):
    def __len__(self) -> int: ...

    def length(self, index: int) -> int:
        """An example's visits, or words."""
        ...

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None, length: int = 0) -> Batch:
        """These examples, padded to the longest or to `length`. All augmentation draws on `rng`."""
        ...


class Batches(keras.utils.PyDataset):
    """Batches of the examples in `kept`, which a callback may shrink between epochs.

    With a `seed`, examples are shuffled and augmented, by draws that depend only on it and on `epoch`.
    The training set has the `statistics` that `models.build` adapts a model to.

    With `pool` above 1, the examples of that many batches in a row are sorted by length, which saves padding.
    """

    def __init__(self, examples: Examples, batch_size: int, seed: int | None = None, pool: int = 1) -> None:
        super().__init__()
        self.examples, self.batch_size, self.seed, self.pool = examples, batch_size, seed, pool
        self.statistics: Any = None
        self.epoch = 0
        self.failure: Exception | None = None
        self.keep_all()

    def keep_all(self) -> None:
        self.kept = self._order = list(range(len(self.examples)))

    def on_epoch_begin(self) -> None:
        self.epoch += 1
        self._order = self.kept
        if self.seed is not None:
            self._order = np.random.default_rng([self.seed, self.epoch]).permutation(self.kept).tolist()
        if self.pool > 1:
            order, size = self._order, self.pool * self.batch_size
            pools = (
                sorted(order[n : n + size], key=self.examples.length) for n in range(0, len(order), size)
            )
            self._order = list(chain.from_iterable(pools))

    def __len__(self) -> int:
        return -(-len(self.kept) // self.batch_size)

    def __getitem__(self, index: int) -> tuple:
        index = range(len(self))[index]
        rng = None if self.seed is None else np.random.default_rng([self.seed, self.epoch, index + 1])
        try:
            return tuple(self.examples.batch(self._indices(index), rng, self._padded_length(index)))
        except Exception as error:
            self.failure = error  # Under `fit`, TensorFlow passes it on as an error of its own.
            raise

    def plain_batches(self) -> Iterator[Batch]:
        """The kept examples in their order, without augmentation."""
        for start in range(0, len(self.kept), self.batch_size):
            yield self.examples.batch(self.kept[start : start + self.batch_size])

    def _indices(self, index: int) -> list[int]:
        order = self._order if len(self._order) == len(self.kept) else self.kept
        return order[index * self.batch_size : (index + 1) * self.batch_size]

    def _padded_length(self, index: int) -> int:
        """Keras takes a length that the first two batches share for that of all, so they must differ."""
        if len(self) == 1:
            return max(self._lengths)
        if index != 1 or len(self._lengths) == 1:
            return 0
        first, second = (max(map(self.examples.length, self._indices(n))) for n in (0, 1))
        return second + (first == second)

    @cached_property
    def _lengths(self) -> set[int]:
        return set(map(self.examples.length, range(len(self.examples))))
