"""A captioner's training or validation set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retinacast.data.batches import Batch
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.text.vocabulary import END, PADDING, START


@dataclass(frozen=True)
class CaptionExamples:
    """Descriptions as word numbers, each beside its row of every array in `images` and `keywords`.

    The arrays are the model's inputs by name: tokens, or a frozen encoder's features. Those in `keywords`
    have one more row, the last, for no keywords at all; a share `hide_keywords` of training examples get
    that one. An encoder that is trained reads `views` from disk instead, a batch at a time. An epoch goes
    through the descriptions `repeats` times.
    """

    descriptions: Sequence[Sequence[int]]
    max_words: int
    images: Mapping[str, np.ndarray] = field(default_factory=dict)
    keywords: Mapping[str, np.ndarray] = field(default_factory=dict)
    hide_keywords: float = 0.0
    repeats: int = 1
    views: Sequence[Prepared] = ()

    def __len__(self) -> int:
        return len(self.descriptions) * self.repeats

    def length(self, index: int) -> int:
        return len(self._sentence(self.descriptions[index % len(self.descriptions)])) - 1

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None, length: int = 0) -> Batch:
        rows = np.asarray(indices) % len(self.descriptions)
        descriptions, keywords = self._text(rows, rng, length)
        sentences = [self._sentence(description) for description in descriptions]
        words = np.full((len(rows), 1 + max(length, *map(self.length, rows))), PADDING, "int32")
        for line, sentence in zip(words, sentences, strict=True):
            line[: len(sentence)] = sentence
        next_words = words[:, 1:]
        real = next_words != PADDING

        inputs = {
            **{name: array[rows].astype("float32") for name, array in self.images.items()},
            **keywords,
            "words": np.where(real, words[:, :-1], PADDING).astype("int32"),
        }
        if self.views:
            inputs["images"] = np.stack([self.views[row].pixels() for row in rows]).astype("float32")
        # Every word weighs the same, as in Eq. 8, so the loss reads as nats a word.
        return Batch(inputs, next_words, (real / self._mean_targets).astype("float32"))

    def _text(
        self, rows: np.ndarray, rng: np.random.Generator | None, length: int
    ) -> tuple[list[Sequence[int]], dict[str, np.ndarray]]:
        """The descriptions, and the inputs that hold their keywords."""
        shown = rows if rng is None else np.where(rng.random(len(rows)) < self.hide_keywords, -1, rows)
        keywords = {name: array[shown] for name, array in self.keywords.items()}
        return [self.descriptions[row] for row in rows], keywords

    def _sentence(self, description: Sequence[int]) -> list[int]:
        """A description that is cut gets no end token, or the model would learn to stop in mid-sentence."""
        ending = [END] if len(description) <= self.max_words else []
        return [START, *description[: self.max_words], *ending]

    @cached_property
    def _mean_targets(self) -> float:
        return float(np.mean([self.length(row) for row in range(len(self.descriptions))]))
