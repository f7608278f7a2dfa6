"""Choosing the caption that agrees most with the model's own samples: minimum Bayes risk decoding."""

from collections.abc import Sequence

import numpy as np

_LONGEST_RUN = 4
_LENGTH_SPREAD_WORDS = 6

Words = Sequence[int]


def agreement(candidates: Sequence[Words], samples: Sequence[Words], rarity: np.ndarray) -> np.ndarray:
    """Each candidate's mean likeness to the samples, from 0 to 1, by the formula of CIDEr-D.

    `rarity` has each word's inverse document frequency, and NaN for punctuation. A run of words is taken to
    be as rare as its words would make it by chance, and no rarer than the rarest word.
    """
    texts = [[word for word in text if rarity[word] >= 0] for text in (*candidates, *samples)]
    lengths = np.array([len(text) for text in texts])
    words = np.array([word for text in texts for word in text], int)
    text_of, count = np.repeat(np.arange(len(texts)), lengths), len(candidates)
    likeness = np.zeros((count, len(samples)))
    for length in range(1, min(_LONGEST_RUN, len(words)) + 1):
        runs = np.lib.stride_tricks.sliding_window_view(words, length)
        within = text_of[: len(runs)] == text_of[length - 1 :]
        keys = runs[within] @ len(rarity) ** np.arange(length)
        distinct, kind = np.unique(keys, return_inverse=True)
        vectors = np.zeros((len(texts), len(distinct)), "float32")
        weights = rarity[runs[within]].sum(axis=1).clip(max=np.nanmax(rarity))
        vectors[text_of[: len(runs)][within], kind] = weights
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        likeness += vectors[:count] @ vectors[count:].T / _LONGEST_RUN
    gaps = lengths[:count, None] - lengths[count:]
    return (likeness * np.exp(-0.5 * (gaps / _LENGTH_SPREAD_WORDS) ** 2)).mean(axis=1)
