"""What the training text says of its words and keywords, beyond which ones there are."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from retinacast.data.text.frames import Frame, find_frames
from retinacast.data.text.phrases import Phrase, spelt
from retinacast.data.text.vocabulary import UNKNOWN, Vocabulary

# From fewer rows, a model can't learn when a keyword is to be left out.
_ROWS_TO_LEARN_A_KEYWORD = 20
# The keywords count as a fixed list if under this share of rows have one that is in under so many rows.
_SHARE_TO_LEARN_COPYING, _ROWS_OF_A_LISTED_KEYWORD = 0.1, 5


class Usage(BaseModel):
    """`rows_with_word` counts, for each word of the vocabulary, how many of the `rows` have it.

    `long_description` is the upper quartile of their lengths, in words. There are `frames` only if the
    keywords were a fixed list.
    """

    rows: int
    rows_with_word: list[int]
    long_description: int
    learnt_keywords: list[str]
    frames: list[Frame] = []

    @classmethod
    def count(
        cls,
        descriptions: Sequence[Sequence[str]],
        keywords: Sequence[Sequence[Phrase]],
        vocabulary: Vocabulary,
        learnt_before: Sequence[str] = (),
    ) -> Self:
        words = Counter(word for text in descriptions for word in set(vocabulary.encode(text)))
        phrases = Counter(spelt(phrase) for its in keywords for phrase in its)
        learnt = (phrase for phrase, rows in phrases.items() if rows >= _ROWS_TO_LEARN_A_KEYWORD)
        listed = {phrase for phrase, rows in phrases.items() if rows >= _ROWS_OF_A_LISTED_KEYWORD}
        with_rare = sum(not listed.issuperset(map(spelt, its)) for its in keywords)
        is_a_list = with_rare < _SHARE_TO_LEARN_COPYING * sum(map(bool, keywords))
        return cls(
            rows=len(descriptions),
            rows_with_word=[words[number] for number in range(len(vocabulary))],
            long_description=math.ceil(np.quantile([len(text) for text in descriptions], 0.75)),
            learnt_keywords=sorted({*learnt, *learnt_before}),
            frames=find_frames(descriptions, keywords, listed, vocabulary) if is_a_list else [],
        )

    def rarity(self, vocabulary: Vocabulary, size: int) -> np.ndarray:
        """The inverse document frequency of word numbers up to `size`. Punctuation has NaN."""
        rows = np.ones(size)
        rows[: len(vocabulary)] = [
            max(count, 1) if any(map(str.isalnum, word)) else np.nan
            for word, count in zip(vocabulary.spellings, self.rows_with_word, strict=True)
        ]
        rows[UNKNOWN] = 1
        return np.log(self.rows / rows)
