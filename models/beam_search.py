"""Beam search over many captions at once. One beam is greedy search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

# (latest words (rows,), state) -> (log-probabilities of the next word (rows, vocabulary), next state).
# A state is a list of arrays, each with a row for every live beam.
Step = Callable[[np.ndarray, list[np.ndarray]], tuple[np.ndarray, list[np.ndarray]]]


class Hypothesis(NamedTuple):
    """`words` has no start or end token. `log_probability` includes the end token's, if `ended`."""

    words: tuple[int, ...]
    log_probability: float
    ended: bool


def beam_search(
    step: Step,
    state: list[np.ndarray],
    *,
    start: int,
    end: int,
    beams: int,
    max_words: int,
    banned: Sequence[int] = (),
    no_repeat_words: int = 0,
) -> list[Hypothesis]:
    """The likeliest caption found for each row of `state`, by the sum of its words' log-probabilities.

    A caption has at least one word, no `banned` word, and no run of `no_repeat_words` words twice. One
    that ends beats any that is still going after `max_words`. A sum can only fall, so a beam leaves the
    batch as soon as it is behind a finished caption.
    """
    count = len(state[0])
    best = [Hypothesis((), -np.inf, False)] * count
    finished_score = np.full(count, -np.inf)
    owner, scores, prefixes = np.arange(count), np.zeros(count), np.full((count, 1), start)

    for length in range(max_words + 1):
        if not len(owner):
            break
        log_probabilities, state = step(prefixes[:, -1], state)
        allowed = np.array(log_probabilities)
        allowed[:, list(banned)] = -np.inf
        if length == 0:
            allowed[:, end] = -np.inf
        if no_repeat_words:
            forbid_repeats(allowed, prefixes, no_repeat_words)

        parent, word, total = _best_continuations(allowed, scores, owner, beams)
        ends = word == end
        for row, score in zip(parent[ends], total[ends], strict=True):
            if score > finished_score[owner[row]]:
                finished_score[owner[row]] = score
                best[owner[row]] = Hypothesis(tuple(prefixes[row, 1:].tolist()), float(score), True)
        if length == max_words:
            for row, caption in enumerate(owner):
                if not best[caption].ended and scores[row] > best[caption].log_probability:
                    best[caption] = Hypothesis(tuple(prefixes[row, 1:].tolist()), float(scores[row]), False)
            break

        live = ~ends & (total > finished_score[owner[parent]])
        parent, scores = parent[live], total[live]
        owner, prefixes = owner[parent], np.column_stack([prefixes[parent], word[live]])
        state = [part[parent] for part in state]
    return best


def _best_continuations(
    log_probabilities: np.ndarray, scores: np.ndarray, owner: np.ndarray, beams: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, word and total score of each caption's `beams` best continuations."""
    width = min(beams, log_probabilities.shape[1])
    word = np.argpartition(log_probabilities, -width, axis=1)[:, -width:].ravel()
    parent = np.repeat(np.arange(len(owner)), width)
    total = scores[parent] + log_probabilities[parent, word]
    order = np.lexsort((word, -total, owner[parent]))
    captions = owner[parent[order]]
    rank = np.arange(len(order)) - np.searchsorted(captions, captions)
    chosen = order[rank < beams]
    return parent[chosen], word[chosen], total[chosen]


def forbid_repeats(log_probabilities: np.ndarray, prefixes: np.ndarray, run: int) -> None:
    if prefixes.shape[1] < run:
        return
    runs = np.lib.stride_tricks.sliding_window_view(prefixes, run, axis=1)  # (rows, places, run)
    row, place = np.nonzero((runs[:, :, :-1] == prefixes[:, None, 1 - run :]).all(axis=2))
    log_probabilities[row, runs[row, place, -1]] = -np.inf
