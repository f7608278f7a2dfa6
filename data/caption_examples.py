"""A captioner's training or validation set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retinacast.data.batches import Batch
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.text.lexicon import KeywordLine, Lexicon, copying_inputs, padded, token_inputs
from retinacast.data.text.words import END, PADDING, START

# Keywords, and the words of the description that goes with them.
Pair = tuple[KeywordLine, Sequence[str]]


@dataclass(frozen=True)
class CaptionExamples:
    """Keywords and descriptions, each pair beside its row of `image_features`, or its picture in `views`.

    `keyword_features` holds a frozen keyword encoder's output for each line's tokens. An epoch goes through
    the pairs `repeats` times.

    In training, a share `hide_keywords` of examples get no keywords. A keyword's word counts as unknown with
    its chance in `rarity`, so that the attention decoder has to copy it.
    """

    pairs: Sequence[Pair]
    lexicon: Lexicon
    image_features: np.ndarray | None = None
    views: Sequence[Prepared] = ()
    keyword_features: Mapping[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    rarity: Mapping[str, float] = field(default_factory=dict)
    hide_keywords: float = 0.0
    max_words: int = 50
    repeats: int = 1

    def __len__(self) -> int:
        return len(self.pairs) * self.repeats

    def length(self, index: int) -> int:
        """With the end token. A cut text has none, or the model would learn to stop in mid-sentence."""
        words = len(self.pairs[index % len(self.pairs)][1])
        return self.max_words if words > self.max_words else words + 1

    def all_lines(self) -> list[KeywordLine]:
        return [self._no_keywords, *(line for line, _ in self.pairs)]

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None, length: int = 0) -> Batch:
        rows = np.asarray(indices) % len(self.pairs)
        lines = [self._line(row, rng) for row in rows]
        hidden = [self._hidden(line, rng) if rng else set() for line in lines]
        words = np.full((len(rows), 1 + max(length, *map(self.length, rows))), PADDING, "int32")
        for sentence, row, line, unknown in zip(words, rows, lines, hidden, strict=True):
            numbers = [START, *line.encode(self.pairs[row][1], self.lexicon.words, unknown), END]
            sentence[: 1 + self.length(row)] = numbers[: 1 + self.length(row)]
        next_words = words[:, 1:]
        real = next_words != PADDING

        inputs = self._keyword_inputs(lines, hidden)
        # Keras takes a size that the first two batches share for that of all. `length` marks the second.
        if length or self._all_of_one_length:
            inputs = {name: self._widened(name, array) for name, array in inputs.items()}
        inputs["words"] = np.where(real, words[:, :-1], PADDING).astype("int32")
        if self.image_features is not None:
            inputs["image_features"] = self.image_features[rows].astype("float32")
        elif self.views:
            inputs["images"] = np.stack([self.views[row].pixels() for row in rows]).astype("float32")
        # Every word weighs the same, as in Eq. 8, so the loss reads as nats a word.
        return Batch(inputs, next_words, (real / self._mean_targets).astype("float32"))

    def _line(self, row: int, rng: np.random.Generator | None) -> KeywordLine:
        return self._no_keywords if rng and rng.random() < self.hide_keywords else self.pairs[row][0]

    def _hidden(self, line: KeywordLine, rng: np.random.Generator) -> set[str]:
        """A required phrase may be new in all its words, however common those are in training."""
        hidden = {word for word in line.places if rng.random() < self.rarity.get(word, 0)}
        return hidden | {word.lower() for phrase in line.required if rng.random() < 0.5 for word in phrase}

    def _keyword_inputs(
        self, lines: Sequence[KeywordLine], hidden: Sequence[set[str]]
    ) -> dict[str, np.ndarray]:
        settings = self.lexicon.settings
        inputs = copying_inputs(lines, self.lexicon.words, hidden) if settings.attends else {}
        if self.lexicon.tokenizer is None:
            inputs.pop("token_places", None)
            return inputs
        if settings.attends and not settings.pretrained_keyword_encoder:  # Nor would it know a new word.
            for places, line, unknown in zip(inputs["token_places"], lines, hidden, strict=True):
                places[[line.words[place].lower() in unknown for place in places]] = 0
        if self.keyword_features:
            features = [self.keyword_features[line.token_ids] for line in lines]
            return inputs | {"keyword_features": padded(features, "float32")}
        return inputs | token_inputs(lines)

    def _widened(self, name: str, array: np.ndarray) -> np.ndarray:
        if name == "keyword_features" and array.ndim == 2:
            return array
        return np.pad(
            array, [(0, 0), (0, self._most_places + 2 - array.shape[1]), *[(0, 0)] * (array.ndim - 2)]
        )

    @cached_property
    def _no_keywords(self) -> KeywordLine:
        return self.lexicon.line(())

    @cached_property
    def _most_places(self) -> int:
        return max(max(len(line.words), len(line.token_ids)) for line in self.all_lines())

    @cached_property
    def _all_of_one_length(self) -> bool:
        return len(set(map(self.length, range(len(self.pairs))))) == 1

    @cached_property
    def _mean_targets(self) -> float:
        return float(np.mean([self.length(row) for row in range(len(self.pairs))]))
