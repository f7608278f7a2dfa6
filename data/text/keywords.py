"""Keywords as tokens, for each kind of keyword encoder."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from retinacast.data.text.vocabulary import START, UNKNOWN, Vocabulary
from retinacast.data.text.words import Style, join_words, split_words, tidy

GPT2_START = "<|endoftext|>"
_UNKNOWN_WORD = "<unk>"


def keyword_words(keywords: str, style: Style) -> list[str]:
    """Single words in lower case. Compounds come apart, so that "age-related" matches "age related"."""
    words = split_words(tidy(keywords).lower(), style)
    return [part for word in words for part in re.split(r"(?<=\w)-", word) if any(map(str.isalnum, part))]


@dataclass(frozen=True)
class KeywordTokenizer:
    """`pieces` is GPT-2's tokenizer, which can spell any word, or a vocabulary, which skips unknown ones.

    With `common`, every other word is read as the unknown word, as in the paper.
    """

    pieces: Tokenizer | Vocabulary
    style: Style
    max_tokens: int
    common: Container[str] | None = None

    def tokens(self, keywords: str) -> list[int]:
        """All the tokens, before any cut."""
        if isinstance(self.pieces, Vocabulary):
            ids = self.pieces.encode(map(self._as_read, keyword_words(keywords, self.style)))
            return [index for index in ids if index != UNKNOWN or self.common is not None]
        if not keyword_words(keywords, self.style):
            return []
        words = split_words(tidy(keywords).lower().replace(";", ","), self.style)
        # The space makes the first word the same token as it would be later in the string.
        text = join_words([self._as_read(word) for word in words])
        return self.pieces.encode(f" {text}", add_special_tokens=False).ids

    def word_tokens(self, word: str) -> list[int]:
        """The tokens of one word or comma, as it stands within a string."""
        if isinstance(self.pieces, Vocabulary):
            return self.tokens(word)
        text = word if word == "," else f" {self._as_read(word.lower())}"
        return self.pieces.encode(text, add_special_tokens=False).ids

    def _as_read(self, word: str) -> str:
        if self.common is None or all(part in self.common for part in keyword_words(word, self.style)):
            return word
        return _UNKNOWN_WORD

    @property
    def start(self) -> int:
        pieces: Any = self.pieces
        return START if isinstance(pieces, Vocabulary) else pieces.token_to_id(GPT2_START)

    def batch(self, keywords: Sequence[str]) -> dict[str, np.ndarray]:
        """The "token_ids" and "mask" of a start token and each string's first `max_tokens` tokens."""
        rows = [[self.start, *self.tokens(text)[: self.max_tokens]] for text in keywords]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        token_ids = np.zeros(mask.shape, "int32")
        token_ids[mask] = [token for row in rows for token in row]
        return {"token_ids": token_ids, "mask": mask.astype("float32")}
