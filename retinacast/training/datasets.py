"""A table's three splits as Keras data sets, and what each task does before and after `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import keras

from retinacast.data.batches import Batches, Examples
from retinacast.data.records import Split
from retinacast.errors import InputError
from retinacast.models.encoders import unfreeze_last_blocks
from retinacast.runs import Run, Trained
from retinacast.runs.provenance import Record
from retinacast.settings import Settings
from retinacast.training.devices import strategy_for
from retinacast.training.fit import Training, fit


class Datasets(ABC):
    """`train`, `validation` and `test` are `keras.utils.PyDataset`s of (inputs, targets, sample_weight).

    Only `train` is shuffled and augmented. `records` are the table's, each with its split.
    """

    # The settings that a model must share with its data.
    SHARED: ClassVar[tuple[str, ...]]

    def __init__(self, records: Sequence[Record], settings: Any, start_from: Run | None = None) -> None:
        self.records, self.settings, self.start_from = records, settings, start_from
        # `retinacast.datasets` fills these in: the settings that it was given, and how it read the table.
        self.overrides: Mapping[str, Any] = {}
        self.table: Any = None

    @cached_property
    def train(self) -> Batches:
        return self._batches("train")

    @cached_property
    def validation(self) -> Batches:
        return self._batches("validation")

    @cached_property
    def test(self) -> Batches:
        return self._batches("test")

    def with_cached_features(self, model: keras.Model) -> tuple[keras.Model, Batches, Batches]:
        """A twin of `model` that starts after its frozen encoders, and training and validation sets for it.

        The twin shares the model's weights, so fitting it trains the model, and no photograph is embedded
        twice. A model without a frozen encoder comes back as it is.
        """
        twin = self.after_frozen_encoders(model)
        return twin, self._batches("train", model), self._batches("validation", model)

    def train_new_model(self, checkpoint: Path | None = None, **arguments: Any) -> Trained:
        """Build, fit and finish, as a researcher's script does. The arguments are those of `fit`."""
        settings = self.settings
        with strategy_for(settings).scope():
            model = self.start_from.load_model() if self.start_from else self.adapted_model(settings)
        if self.start_from and (encoder := self.pretrained_encoder(model)):
            unfreeze_last_blocks(encoder, settings.fine_tune_blocks)
        return self.finish(model, settings, fit(self.training(model), settings, checkpoint, **arguments))

    def training(self, model: keras.Model) -> Training:
        """The quickest way to fit this model."""
        encoder = self.pretrained_encoder(model)
        fine_tuned = encoder.trainable_weights if encoder else ()
        return Training(model, *self.with_cached_features(model), fine_tuned=fine_tuned)

    def require_fitting(self, model: keras.Model) -> None:
        """Raise InputError unless a model, which may be the user's own, takes these batches."""
        names, given = sorted(self.validation[0][0]), getattr(model, "input", None)
        if not isinstance(given, dict) or sorted(given) != names:
            raise InputError(
                f"A run holds a functional model whose inputs are a dictionary of {', '.join(names)}. "
                "If you fitted the twin from with_cached_features, save the model that it came from."
            )

    def matching(self, settings: Settings) -> Settings:
        """The settings of a model for this data. Raises InputError if the two disagree."""
        if settings.task != self.settings.task:
            raise InputError(f"These data sets are for {self.settings.model}, and not for {settings.model}.")
        for name in self.SHARED:
            if (theirs := getattr(settings, name)) != (ours := getattr(self.settings, name)):
                raise InputError(
                    f"{name} is {theirs!r} for the model and {ours!r} for its data. Give "
                    "retinacast.datasets the same model, preset and settings."
                )
        return settings

    def part(self, split: Split) -> list[Record]:
        return [record for record in self.records if record.split == split]

    def _batches(self, split: Split, model: keras.Model | None = None) -> Batches:
        examples, settings = self.examples(split, model), self.settings
        if split == "train":
            return Batches(examples, settings.batch_size, settings.seed, source=self)
        return Batches(examples, settings.batch_size)

    @abstractmethod
    def examples(self, split: Split, model: keras.Model | None = None) -> Examples:
        """A split for the whole model, or for the twin of `model` that starts after its frozen encoders."""

    @abstractmethod
    def adapted_model(self, settings: Any) -> keras.Model:
        """A new model, with its statistics taken from the training split."""

    @abstractmethod
    def after_frozen_encoders(self, model: keras.Model) -> keras.Model: ...

    @abstractmethod
    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        """The model's image encoder, unless that is trained from scratch."""

    @abstractmethod
    def finish(self, model: keras.Model, settings: Any, history: list[dict[str, Any]]) -> Trained:
        """All that a run holds of a trained model."""
