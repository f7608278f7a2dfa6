"""Captions of many lengths that keep to their rules, and random captions to compare them with."""

from collections.abc import Sequence

import numpy as np

from retinacast.models.beam_search import Hypothesis, Step, forbid_repeats
from retinacast.models.constraints import Constraints

# A caption this likely is the model's answer, and needs no rivals.
SURE = np.log(0.1)
_LIKELY_END = np.log(0.1)
# A word this much less likely than the best is not tried, or beams would run on after a sure end.
_FAR_BEHIND = np.log(0.02)


def grid_beam_search(
    step: Step,
    state: list[np.ndarray],
    constraints: Constraints,
    *,
    start: int,
    end: int,
    beams: int,
    max_words: int,
    enough_words: int,
    banned: Sequence[int] = (),
    no_repeat_words: int = 0,
) -> list[list[Hypothesis]]:
    """For each row of `state`, the captions that a beam could end, the likeliest first.

    Beams compete only with those that owe as many required words (Hokamp and Liu, 2017), so a caption can
    wait for the place where a phrase fits. A short caption does not stop the search, which goes on to
    `enough_words` unless that caption is `SURE`. If none ends, there is the best unfinished one.
    """
    count = len(state[0])
    found: list[list[Hypothesis]] = [[] for _ in range(count)]
    owner, scores, prefixes = np.arange(count), np.zeros(count), np.full((count, 1), start)
    progress, best_found = constraints.start(), np.full(count, -np.inf)

    for length in range(max_words + 1):
        if not len(owner):
            break
        log_probabilities, state = step(prefixes[:, -1], state)
        allowed, owed = np.array(log_probabilities), constraints.words_owed(owner, progress)
        if no_repeat_words:
            forbid_repeats(allowed, prefixes, no_repeat_words)
        following = constraints.next_words(owner, progress)
        row, phrase = np.nonzero(following >= 0)  # A required phrase may repeat part of another.
        allowed[row, following[row, phrase]] = log_probabilities[row, following[row, phrase]]
        constraints.forbid(allowed, owner, progress)
        allowed[:, list(banned)] = -np.inf

        ending, allowed[:, end] = allowed[:, end].copy(), -np.inf
        may_end = (owed == 0) & (length > 0) & (ending > np.minimum(_LIKELY_END, allowed.max(axis=1)))
        ended = (scores + ending)[may_end]
        for caption, prefix, score in zip(owner[may_end], prefixes[may_end], ended, strict=True):
            found[caption].append(Hypothesis(_words(prefix), float(score), True))
        np.maximum.at(best_found, owner[may_end], ended)

        width = min(beams, allowed.shape[1])
        likeliest = np.argpartition(allowed, -width, axis=1)[:, -width:]
        chances = np.take_along_axis(allowed, likeliest, axis=1)
        top = np.maximum(chances.max(axis=1), np.where(may_end, ending, -np.inf))[:, None]
        options = np.column_stack([np.where(chances >= top + _FAR_BEHIND, likeliest, -1), following])
        parent, option = np.nonzero(options >= 0)
        parent, word = np.divmod(
            np.unique(parent * allowed.shape[1] + options[parent, option]), allowed.shape[1]
        )
        total = scores[parent] + allowed[parent, word]
        after = constraints.advance(owner[parent], progress.of(parent), word)
        still_owed = constraints.words_owed(owner[parent], after)
        best = _best_of_each(owner[parent] * (still_owed.max(initial=0) + 1) + still_owed, total, beams)

        to_beat = np.where((best_found > SURE) | (length >= enough_words), best_found, -np.inf)
        live = best & (total > to_beat[owner[parent]]) & (length < max_words)
        for caption in np.setdiff1d(owner, owner[parent[live]]):
            if not found[caption]:
                row = min(np.flatnonzero(owner == caption), key=lambda row: (owed[row], -scores[row]))
                found[caption].append(Hypothesis(_words(prefixes[row]), float(scores[row]), False))

        parent, scores, progress = parent[live], total[live], after.of(live)
        owner, prefixes = owner[parent], np.column_stack([prefixes[parent], word[live]])
        state = [part[parent] for part in state]
    return [sorted(its, key=lambda caption: -caption.log_probability) for its in found]


def _words(prefix: np.ndarray) -> tuple[int, ...]:
    return tuple(prefix[1:].tolist())


def _best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Whether each score is among the `count` highest of its group."""
    order = np.lexsort((-scores, groups))
    best = np.zeros(len(order), bool)
    best[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count
    return best


def caption_log_probabilities(
    step: Step, state: list[np.ndarray], captions: Sequence[Sequence[int]], *, start: int, end: int
) -> np.ndarray:
    """Of each caption's words and end, then 0, for each row of `state`: (rows, captions, places)."""
    count, lengths = len(state[0]), np.array([len(caption) for caption in captions])
    words = np.array([[start, *its, *[end] * (lengths.max() + 1 - len(its))] for its in captions])
    words, lengths = np.tile(words, (count, 1)), np.tile(lengths, count)
    state, scores = [np.repeat(part, len(captions), axis=0) for part in state], []
    for place in range(words.shape[1] - 1):
        log_probabilities, state = step(words[:, place], state)
        chosen = log_probabilities[np.arange(len(words)), words[:, place + 1]]
        scores.append(np.where(place <= lengths, chosen, 0))
    return np.stack(scores, axis=1).reshape(count, len(captions), -1)


def sample_captions(
    step: Step, state: list[np.ndarray], *, start: int, end: int, samples: int, max_words: int
) -> list[list[tuple[int, ...]]]:
    """Captions drawn from the model, for each row of `state`.

    All rows use the same random numbers, so a row's captions do not depend on its place in a table. At each
    word those numbers are evenly spread, so few samples follow the probabilities closely.
    """
    count, rng = len(state[0]), np.random.default_rng(0)
    words = np.full((count * samples, max_words + 1), end)
    live = np.arange(count * samples)
    latest, state = np.full(len(live), start), [np.repeat(part, samples, axis=0) for part in state]
    for length in range(max_words):
        if not len(live):
            break
        log_probabilities, state = step(latest, state)
        below = np.exp(log_probabilities).cumsum(axis=1)
        draws = ((rng.permutation(samples) + rng.random()) / samples)[live % samples] * below[:, -1]
        words[live, length] = latest = (below < draws[:, None].astype(below.dtype)).sum(axis=1)
        going = latest != end
        live, latest, state = live[going], latest[going], [part[going] for part in state]
    captions = [tuple(row[: row.index(end)]) for row in words.tolist()]
    return [captions[first : first + samples] for first in range(0, len(captions), samples)]
