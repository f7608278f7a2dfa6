"""Keywords as the attention decoder reads and copies them.

It numbers words as its vocabulary does. A keyword word that the vocabulary lacks gets the number
len(vocabulary) + its place among the keywords, for that example alone (See, Liu and Manning, 2017).
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retinacast.data.text.keywords import KeywordTokenizer
from retinacast.data.text.phrases import Phrase
from retinacast.data.text.vocabulary import START, Vocabulary


@dataclass(frozen=True)
class KeywordLine:
    """A start token, then the phrases with commas between them. The draft must hold those in `required`.

    `token_places` gives the place in `words` of each of `token_ids`, the keyword encoder's tokens.
    """

    words: tuple[str, ...]
    is_required: tuple[bool, ...]
    token_ids: tuple[int, ...]
    token_places: tuple[int, ...]
    phrases: tuple[Phrase, ...]
    required: tuple[Phrase, ...]

    @classmethod
    def of(
        cls, phrases: Sequence[Phrase], required: Collection[Phrase], tokenizer: KeywordTokenizer | None
    ) -> "KeywordLine":
        """The line ends at the tokenizer's limit, and a phrase that is cut there can't be required."""
        if tokenizer is None:
            return cls(("",), (False,), (START,), (0,), (), ())
        limit = tokenizer.max_tokens + 1
        words, is_required, token_ids, places, kept = [""], [False], [tokenizer.start], [0], []
        for number, phrase in enumerate(phrases):
            comma = [","] * bool(number)
            for word in (*comma, *phrase):
                tokens = tokenizer.word_tokens(word)
                token_ids, places = token_ids + tokens, places + [len(words)] * len(tokens)
                words.append(word)
            if must := phrase in required and len(words) <= limit:
                kept.append(phrase)
            is_required += [False] * len(comma) + [must] * len(phrase)
        read = sum(place < limit for place in places[:limit])
        return cls(
            tuple(words[:limit]),
            tuple(is_required[:limit]),
            tuple(token_ids[:read]),
            tuple(places[:read]),
            tuple(phrases),
            tuple(kept),
        )

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each word first stands."""
        return {word.lower(): place for place, word in reversed(list(enumerate(self.words))) if place}

    def encode(self, words: Sequence[str], vocabulary: Vocabulary, hidden: Collection[str] = ()) -> list[int]:
        """The numbers of any words. Keyword words in `hidden` count as absent from the vocabulary."""
        copied = {
            word: len(vocabulary) + place
            for word, place in self.places.items()
            if word in hidden or word not in vocabulary
        }
        return [copied.get(word.lower(), n) for word, n in zip(words, vocabulary.encode(words), strict=True)]

    def decode(self, numbers: Iterable[int], vocabulary: Vocabulary) -> list[str]:
        spellings = (*vocabulary.spellings, *self.words)
        return [spellings[number] for number in numbers]


def keyword_inputs(
    lines: Sequence[KeywordLine], vocabulary: Vocabulary, hidden: Sequence[Collection[str]] | None = None
) -> dict[str, np.ndarray]:
    """The decoder's "keyword_words", "required" and "token_places"."""
    numbers = [
        [START, *line.encode(line.words[1:], vocabulary, its)]
        for line, its in zip(lines, hidden or [()] * len(lines), strict=True)
    ]
    return {  # Keras takes attention over a single place for a mistake.
        "keyword_words": padded(numbers, "int32", 2),
        "required": padded([line.is_required for line in lines], "float32", 2),
        "token_places": padded([line.token_places for line in lines], "int32"),
    }


def token_inputs(lines: Sequence[KeywordLine]) -> dict[str, np.ndarray]:
    """The keyword encoder's "token_ids" and "mask"."""
    return {
        "token_ids": padded([line.token_ids for line in lines], "int32"),
        "mask": padded([[1] * len(line.token_ids) for line in lines], "float32"),
    }


def padded(rows: Sequence[Sequence | np.ndarray], dtype: str, least: int = 0) -> np.ndarray:
    """Rows of any lengths as one array, with zeros after each."""
    array = np.zeros((len(rows), max(least, *map(len, rows)), *np.shape(rows[0])[1:]), dtype)
    for line, row in zip(array, rows, strict=True):
        line[: len(row)] = row
    return array
