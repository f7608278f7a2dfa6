"""A table's three splits as Keras data sets, and the statistics of its training split."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from retinacast.backend import keras
from retinacast.data.batches import Batches, Examples
from retinacast.data.records import Split
from retinacast.errors import InputError
from retinacast.models.statistics import Statistics
from retinacast.runs import Run, Trained
from retinacast.runs.provenance import Record

# Batches whose examples are sorted by length together. Adam's momentum spans about ten.
_POOL = 8
_LEAST_TO_POOL = 1000


class Datasets(ABC):
    """`train`, `validation` and `test` are `keras.utils.PyDataset`s of (inputs, targets, sample_weight).

    Only `train` is shuffled and augmented. `records` are the table's, each with its split.
    """

    def __init__(self, records: Sequence[Record], settings: Any, start_from: Run | None = None) -> None:
        self.records, self.settings, self.start_from = records, settings, start_from
        # `retinacast.datasets` fills these in: the settings that it was given, and how it read the table.
        self.overrides: Mapping[str, Any] = {}
        self.table: Any = None

    @cached_property
    def train(self) -> Batches:
        batches = self._batches("train")
        batches.statistics = self.statistics
        return batches

    @cached_property
    def validation(self) -> Batches:
        return self._batches("validation")

    @cached_property
    def test(self) -> Batches:
        return self._batches("test")

    @property
    @abstractmethod
    def statistics(self) -> Statistics:
        """What a new model takes from the training split."""

    def with_cached_features(self, model: keras.Model) -> tuple[keras.Model, Batches, Batches]:
        """The part of `model` after its frozen encoders, and training and validation sets for that part.

        It shares the model's weights, so fitting it trains the model, and no photograph is embedded twice.
        """
        part = self.after_frozen_encoders(model)
        # A batch of pixels is as large as memory allows. Any other is quicker to score in larger ones.
        size = self.settings.batch_size * (1 if "images" in part.input else 4)
        validation = Batches(self.examples("validation", model), size, pool=_POOL)
        return part, self._batches("train", model), validation

    def part(self, split: Split) -> list[Record]:
        return [record for record in self.records if record.split == split]

    def require_fitting(self, model: keras.Model) -> None:
        """Raise InputError unless a model, which may be the user's own, takes these batches."""
        names, given = sorted(self.validation[0][0]), getattr(model, "input", None)
        if not isinstance(given, dict) or sorted(given) != names:
            raise InputError(
                f"A run holds a functional model whose inputs are a dictionary of {', '.join(names)}. "
                "If you fitted the part that with_cached_features gave, save the model that it came from."
            )

    def _batches(self, split: Split, model: keras.Model | None = None) -> Batches:
        examples, settings = self.examples(split, model), self.settings
        if split != "train":
            return Batches(examples, settings.batch_size)
        # Without photographs, padding is half of the work. A small table is better shuffled freely.
        pooled = not settings.reads_photographs and len(examples) >= _LEAST_TO_POOL
        return Batches(examples, settings.batch_size, settings.seed, _POOL if pooled else 1)

    @abstractmethod
    def finish(self, model: keras.Model, history: list[dict[str, Any]], settings: Any) -> Trained:
        """All that a run keeps of a trained model. `settings` are the model's."""

    @abstractmethod
    def examples(self, split: Split, model: keras.Model | None = None) -> Examples:
        """A split for a whole model, or for the part of `model` after its frozen encoders."""

    @abstractmethod
    def after_frozen_encoders(self, model: keras.Model) -> keras.Model:
        """The part of a model that takes its frozen encoders' features, or the model if it has none."""

    @abstractmethod
    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        """The model's image encoder, unless that is trained from scratch."""
