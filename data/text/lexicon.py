"""All that a captioner knows of language apart from its weights, and keywords as its networks read them.

The attention decoder numbers words as its vocabulary does. A keyword's word that the vocabulary lacks gets
the number len(vocabulary) + its place among the keywords, in that example alone (See, Liu and Manning, 2017).
"""

import json
import re
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from tokenizers import Tokenizer

from retinacast.data.records import CaptionExample
from retinacast.data.text.keywords import Keyword
from retinacast.data.text.words import (
    SIGNS,
    START,
    UNKNOWN,
    UNKNOWN_WORD,
    Style,
    Vocabulary,
    has_word,
    join_words,
    split_words,
    tidy,
)
from retinacast.settings import CaptionerSettings

Phrase = tuple[str, ...]

_GPT2_START = "<|endoftext|>"
_WORDS, _KEYWORDS, _PIECES = "vocabulary.json", "keywords.json", "keyword-tokens.json"


def is_described(example: CaptionExample, settings: CaptionerSettings) -> bool:
    """Whether its description has a word to learn or to score."""
    return has_word(split_words(tidy(example.description), settings.text))


def keyword_words(keywords: str, style: Style) -> list[str]:
    """Single words and signs, in lower case. Compounds come apart, so "age-related" matches "age related"."""
    words = split_words(tidy(keywords).lower(), style, by_character=False)
    parts = (part for word in words for part in re.split(r"(?<=\w)-(?=\w)", word))
    return [part for part in parts if re.search(rf"[\w{SIGNS}]", part)]


@dataclass(frozen=True)
class KeywordTokenizer:
    """`pieces` is GPT-2's tokenizer, which can spell any word, or a vocabulary, which skips unknown ones.

    With `common`, every other word is read as the unknown word, as in the paper.
    """

    pieces: Tokenizer | Vocabulary
    style: Style
    max_tokens: int
    common: Container[str] | None = None

    def __len__(self) -> int:
        return len(self.pieces) if isinstance(self.pieces, Vocabulary) else self.pieces.get_vocab_size()

    @property
    def start(self) -> int:
        pieces: Any = self.pieces
        return START if isinstance(pieces, Vocabulary) else pieces.token_to_id(_GPT2_START)

    def tokens(self, keywords: str) -> list[int]:
        """All the tokens of a string, before any cut."""
        if isinstance(self.pieces, Vocabulary):
            ids = self.pieces.encode(map(self._as_read, keyword_words(keywords, self.style)))
            return [index for index in ids if index != UNKNOWN or self.common is not None]
        words = split_words(tidy(keywords).lower().replace(";", ","), self.style, by_character=False)
        # The space makes the first word the same token as it would be later in the string.
        text = f" {join_words(map(self._as_read, words))}".rstrip()
        return self.pieces.encode(text, add_special_tokens=False).ids

    def word_tokens(self, word: str) -> list[int]:
        """The tokens of one word or comma, as it stands within a string."""
        if word == "," and not isinstance(self.pieces, Vocabulary):
            return self.pieces.encode(word, add_special_tokens=False).ids
        return self.tokens(word)

    def _as_read(self, word: str) -> str:
        if self.common is None or all(part in self.common for part in keyword_words(word, self.style)):
            return word
        return UNKNOWN_WORD


@dataclass(frozen=True)
class KeywordLine:
    """A start token, then phrases with commas between them. The draft must hold those in `required`.

    `token_places` gives the place in `words` of each of `token_ids`, the keyword encoder's tokens.
    """

    words: tuple[str, ...] = ("",)
    is_required: tuple[bool, ...] = (False,)
    token_ids: tuple[int, ...] = (START,)
    token_places: tuple[int, ...] = (0,)
    required: tuple[Phrase, ...] = ()

    @classmethod
    def of(
        cls, phrases: Sequence[Phrase], required: Collection[Phrase], tokenizer: KeywordTokenizer | None
    ) -> Self:
        """The line ends at the tokenizer's limit, and a phrase that is cut there can't be required."""
        if tokenizer is None:
            return cls()
        limit = tokenizer.max_tokens + 1
        words, is_required, token_ids, places, kept = [""], [False], [tokenizer.start], [0], []
        for number, phrase in enumerate(phrases):
            comma = [","] if number else []
            for word in (*comma, *phrase):
                tokens = tokenizer.word_tokens(word)
                token_ids, places = token_ids + tokens, places + [len(words)] * len(tokens)
                words.append(word)
            if must := phrase in required and len(words) <= limit:
                kept.append(phrase)
            is_required += [False] * len(comma) + [must] * len(phrase)
        read = sum(place < limit for place in places[:limit])
        parts = words[:limit], is_required[:limit], token_ids[:read], places[:read], kept
        return cls(*map(tuple, parts))  # type: ignore[arg-type]

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each word first stands."""
        return {word.lower(): place for place, word in reversed(list(enumerate(self.words))) if place}

    def encode(self, words: Sequence[str], vocabulary: Vocabulary, hidden: Collection[str] = ()) -> list[int]:
        """The numbers of any words. Keywords' words in `hidden` count as absent from the vocabulary."""
        copied = {
            word: len(vocabulary) + place
            for word, place in self.places.items()
            if word in hidden or word not in vocabulary
        }
        return [copied.get(word.lower(), n) for word, n in zip(words, vocabulary.encode(words), strict=True)]

    def decode(self, numbers: Iterable[int], vocabulary: Vocabulary) -> list[str]:
        spellings = (*vocabulary.spellings, *self.words)
        return [spellings[number] for number in numbers]


def copying_inputs(
    lines: Sequence[KeywordLine], vocabulary: Vocabulary, hidden: Sequence[Collection[str]] | None = None
) -> dict[str, np.ndarray]:
    """The attention decoder's "keyword_words", "required" and "token_places"."""
    numbers = [
        [START, *line.encode(line.words[1:], vocabulary, unknown)]
        for line, unknown in zip(lines, hidden or [()] * len(lines), strict=True)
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


class Usage(BaseModel):
    """What the training text showed of keywords, which are given by their `key`.

    The model has learnt those that are `known`. Of these, descriptions nearly always name those that are
    `stated`. It `copies` others only if training had many. The rest is for consensus: the upper quartile of
    the descriptions' lengths, and how many of the `rows` have each word of the vocabulary.
    """

    known: list[str] = []
    stated: list[str] = []
    copies: bool = False
    long_description: int = 0
    rows: int = 0
    rows_with_word: list[int] = []


@dataclass(frozen=True)
class Lexicon:
    """`words` are those that the model can write, and `keywords` the words of its training keywords.

    `pieces` are the keyword encoder's tokens, or None if there is no such encoder.
    """

    words: Vocabulary
    keywords: Vocabulary
    pieces: Tokenizer | Vocabulary | None
    usage: Usage
    settings: CaptionerSettings

    @cached_property
    def tokenizer(self) -> KeywordTokenizer | None:
        if self.pieces is None:
            return None
        common = self.keywords if self.settings.min_keyword_count > 1 else None
        return KeywordTokenizer(self.pieces, self.settings.text, self.settings.max_keyword_tokens, common)

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.usage.known)

    def knows(self, keyword: Keyword) -> bool:
        return self.pieces is not None and keyword.key in self._known

    def shown(self, keywords: Sequence[Keyword]) -> list[Keyword]:
        """The keywords that the decoder may see, in training and afterwards."""
        if self.settings.follows_paper:
            return list(keywords)
        return [k for k in keywords if self.knows(k) or (k.is_plain and self.usage.copies)]

    def phrase(self, keyword: Keyword) -> Phrase:
        return tuple(split_words(tidy(keyword.text), self.settings.text))

    def line(self, shown: Sequence[Keyword], required: Iterable[Keyword] = ()) -> KeywordLine:
        """The BiLSTM has no use for places, and reads the keywords as one string."""
        if self.settings.attends or self.tokenizer is None:
            phrases = list(filter(None, map(self.phrase, shown)))
            return KeywordLine.of(phrases, set(map(self.phrase, required)), self.tokenizer)
        tokens = self.tokenizer.tokens(", ".join(keyword.text for keyword in shown))
        return KeywordLine(token_ids=(self.tokenizer.start, *tokens[: self.tokenizer.max_tokens]))

    @cached_property
    def rarity(self) -> np.ndarray:
        """Each word's inverse document frequency, by number, copied ones too. Punctuation has NaN."""
        rows = np.ones(len(self.words) + 1 + self.settings.max_keyword_tokens)
        rows[: len(self.words)] = [
            max(count, 1) if has_word([word]) else np.nan
            for word, count in zip(self.words.spellings, self.usage.rows_with_word, strict=True)
        ]
        rows[UNKNOWN] = 1
        return np.log(self.usage.rows / rows)

    def to_files(self) -> dict[str, bytes]:
        parts = {_WORDS: self.words, _KEYWORDS: self.keywords, _PIECES: self.pieces}
        return {
            name: (
                json.dumps(part.words, ensure_ascii=False) if isinstance(part, Vocabulary) else part.to_str()
            ).encode()
            for name, part in parts.items()
            if part is not None
        }

    @classmethod
    def from_files(cls, path_of: Callable[[str], Path], usage: Usage, settings: CaptionerSettings) -> Self:
        def vocabulary(name: str) -> Vocabulary:
            return Vocabulary(json.loads(path_of(name).read_bytes()))

        pieces: Tokenizer | Vocabulary | None = None
        if settings.pretrained_gpt2:
            pieces = Tokenizer.from_file(str(path_of(_PIECES)))
        elif settings.keyword_encoder != "none":
            pieces = vocabulary(_PIECES)
        return cls(vocabulary(_WORDS), vocabulary(_KEYWORDS), pieces, usage, settings)
