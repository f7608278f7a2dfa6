"""A training or validation set for the attention decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.text.copying import KeywordLine, keyword_inputs, padded, token_inputs
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.phrases import NEGATIONS


@dataclass(frozen=True, kw_only=True)
class CopyingExamples(CaptionExamples):
    """Each description also as `words`, since their numbers depend on its keywords, which are in `lines`.

    In training, a share `borrow_keywords` of examples get one of their pairs in `borrowed`. Each keyword word
    counts as unknown with its chance in `rarity`, so that it has to be copied; with `hide_tokens`, to the
    keyword encoder too. `states` holds a frozen keyword encoder's output for each line's tokens.
    """

    words: Sequence[Sequence[str]]
    lexicon: Lexicon
    lines: Sequence[KeywordLine]
    states: Mapping[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    borrowed: Sequence[Sequence[tuple[KeywordLine, Sequence[str]]]] = ()
    borrow_keywords: float = 0.0
    rarity: Mapping[str, float] = field(default_factory=dict)
    hide_tokens: bool = False

    def length(self, index: int) -> int:
        """At most: a description that is cut may fit, and so get its end token, once it has lost an "a"."""
        return min(len(self.words[index % len(self.words)]), self.max_words) + 1

    def all_lines(self) -> list[KeywordLine]:
        return [self._no_keywords, *self.lines, *(line for its in self.borrowed for line, _ in its)]

    def _text(
        self, rows: np.ndarray, rng: np.random.Generator | None, length: int
    ) -> tuple[list[Sequence[int]], dict[str, np.ndarray]]:
        lines, texts = zip(*(self._pair(row, rng) for row in rows), strict=True)
        hidden = [self._hidden(line, rng) if rng else set() for line in lines]
        inputs = keyword_inputs(lines, self.lexicon.words, hidden)
        if self.hide_tokens:
            for places, line, unknown in zip(inputs["token_places"], lines, hidden, strict=True):
                places[[line.words[place].lower() in unknown for place in places]] = 0
        if self.lexicon.tokenizer is None:
            del inputs["token_places"]
        elif self.states:
            inputs["keyword_features"] = padded([self.states[line.token_ids] for line in lines], "float32")
        else:
            inputs |= token_inputs(lines)
        # Keras takes a size that the first two batches share for that of all. `length` marks the second.
        if length or self._all_of_one_length:
            inputs = {name: _widened(array, self._most_places + 2) for name, array in inputs.items()}
        each = zip(texts, lines, hidden, strict=True)
        return [line.encode(text, self.lexicon.words, its) for text, line, its in each], inputs

    def _pair(self, row: int, rng: np.random.Generator | None) -> tuple[KeywordLine, Sequence[str]]:
        if rng and self.borrowed and rng.random() < self.borrow_keywords:
            return self.borrowed[row][int(rng.integers(len(self.borrowed[row])))]
        is_hidden = rng and rng.random() < self.hide_keywords
        return self._no_keywords if is_hidden else self.lines[row], self.words[row]

    def _hidden(self, line: KeywordLine, rng: np.random.Generator) -> set[str]:
        """A required phrase may be new in all its words, however common those are in training."""
        hidden = {word for word in line.places if rng.random() < self.rarity.get(word, 0)}
        new = (phrase for phrase in line.required if rng.random() < 0.5)
        return hidden | {word.lower() for phrase in new for word in phrase} - NEGATIONS

    @cached_property
    def _no_keywords(self) -> KeywordLine:
        return KeywordLine.of((), (), self.lexicon.tokenizer)

    @cached_property
    def _most_places(self) -> int:
        return max(max(len(line.words), len(line.token_ids)) for line in self.all_lines())

    @cached_property
    def _all_of_one_length(self) -> bool:
        return len(set(map(self.length, range(len(self.descriptions))))) == 1


def _widened(array: np.ndarray, width: int) -> np.ndarray:
    return np.pad(array, [(0, 0), (0, width - array.shape[1]), *[(0, 0)] * (array.ndim - 2)])
