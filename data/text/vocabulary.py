"""The words that a captioner knows."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

from retinacast.data.text.words import SENTENCE_ENDS

PADDING, START, END, UNKNOWN = range(4)
_SPECIAL = ("<pad>", "<start>", "<end>", "<unk>")


class Vocabulary:
    """Numbers for words, whatever their case. Each word is kept as it is usually spelt: "OCT", "drusen"."""

    def __init__(self, words: Iterable[str]) -> None:
        self.spellings = (*_SPECIAL, *words)
        self._ids = {word.lower(): index for index, word in enumerate(self.spellings)}

    @classmethod
    def count(cls, texts: Iterable[Sequence[str]], min_count: int = 1) -> Self:
        """The words that stand at least `min_count` times in the texts, the commonest first."""
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for words in texts:
            for before, word in pairwise((".", *words)):
                # A capital that opens a sentence says nothing about the word.
                opening = before in SENTENCE_ENDS and word.istitle() and word.replace("-", "").isalpha()
                spellings[word.lower()][word.lower() if opening else word] += 1
        ranked = sorted(spellings, key=lambda word: (-spellings[word].total(), word))
        kept = (spellings[word] for word in ranked if spellings[word].total() >= min_count)
        return cls(max(forms, key=lambda form: (forms[form], form)) for forms in kept)

    @property
    def words(self) -> tuple[str, ...]:
        return self.spellings[len(_SPECIAL) :]

    def __len__(self) -> int:
        return len(self.spellings)

    def __contains__(self, word: object) -> bool:
        return str(word).lower() in self._ids

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word.lower(), UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.spellings[index] for index in ids]

    def to_bytes(self) -> bytes:
        return json.dumps(self.words, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(json.loads(content))
