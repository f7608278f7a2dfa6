"""What a caption must and must not say, followed word by word for many beams at once."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

_NO_WORD = -1


class Rules(NamedTuple):
    """One caption's rules, in word numbers.

    Each phrase in `required` must be written whole, and not within a negation. A word in `denied` may stand
    only within one. A negation reaches from a word in `negations` to the next in `negation_ends`.
    A required phrase stands first or after a word in `phrase_openers`, if there are any. One that opens with
    a negation is a clause of its own: it needs a word in `clause_openers`, and its negation ends with it.
    """

    required: Sequence[Sequence[int]] = ()
    denied: Collection[int] = ()
    negations: Collection[int] = ()
    negation_ends: Collection[int] = ()
    clause_openers: Collection[int] = ()
    phrase_openers: Collection[int] = ()


class Progress(NamedTuple):
    """For each beam: the words matched of each phrase (beams, phrases), and whether a negation is open, may
    open, and has to end, and whether any phrase may begin."""

    matched: np.ndarray
    negated: np.ndarray
    may_negate: np.ndarray
    must_close: np.ndarray
    may_begin: np.ndarray

    def of(self, rows: np.ndarray) -> "Progress":
        return Progress(*(part[rows] for part in self))


class Constraints:
    """The rules of a batch. In each method, `owner` gives the caption of each beam."""

    def __init__(self, rules: Sequence[Rules], words: int, end: int) -> None:
        most = max(1, *(len(its.required) for its in rules))
        longest = max((len(phrase) for its in rules for phrase in its.required), default=0)
        self._phrases = np.full((len(rules), most, longest + 1), _NO_WORD)
        self._denied, self._opens, self._ends, self._leads, self._precedes = np.zeros(
            (5, len(rules), words), bool
        )
        for row, its in enumerate(rules):
            for number, phrase in enumerate(its.required):
                self._phrases[row, number, : len(phrase)] = phrase
            self._denied[row, list(its.denied)] = True
            self._opens[row, list(its.negations)] = True
            self._ends[row, [end, *its.negation_ends]] = True
            self._leads[row, list(its.clause_openers)] = True
            self._precedes[row, list(its.phrase_openers) or slice(None)] = True
        self._lengths = (self._phrases != _NO_WORD).sum(axis=2)
        self._denies = np.take_along_axis(self._opens, self._phrases[..., 0], axis=1) & (self._lengths > 0)

    def start(self) -> Progress:
        never = np.zeros(len(self._lengths), bool)
        return Progress(np.zeros_like(self._lengths), never, ~never, never, ~never)

    def next_words(self, owner: np.ndarray, progress: Progress) -> np.ndarray:
        """The word that would take each phrase further, or -1: (beams, phrases)."""
        return np.take_along_axis(self._phrases[owner], progress.matched[..., None], axis=2)[..., 0]

    def words_owed(self, owner: np.ndarray, progress: Progress) -> np.ndarray:
        """Only one phrase can be under way."""
        lengths = self._lengths[owner]
        done = progress.matched == lengths
        return (lengths * ~done).sum(axis=1) - (progress.matched * ~done).max(axis=1)

    def forbid(self, log_probabilities: np.ndarray, owner: np.ndarray, progress: Progress) -> None:
        """Rule out a denied word outside a negation, and the opening of an owed phrase out of place."""
        log_probabilities[~self._ends[owner] & progress.must_close[:, None]] = -np.inf
        log_probabilities[self._denied[owner] & ~progress.negated[:, None]] = -np.inf
        following = self.next_words(owner, progress)
        opening = (progress.matched == 0) & (following != _NO_WORD) & ~self._may_open(owner, progress)
        goes_on = (following[:, :, None] == np.where(progress.matched, following, _NO_WORD)[:, None]).any(2)
        row, phrase = np.nonzero(opening & ~goes_on)
        log_probabilities[row, following[row, phrase]] = -np.inf

    def advance(self, owner: np.ndarray, progress: Progress, word: np.ndarray) -> Progress:
        goes_on = (self.next_words(owner, progress) == word[:, None]) & (progress.matched > 0)
        opens = (self._phrases[owner, :, 0] == word[:, None]) & self._may_open(owner, progress)
        done = progress.matched == self._lengths[owner]
        matched = np.where(done | goes_on, progress.matched + goes_on, opens)
        just_done = ~done & (matched == self._lengths[owner])
        under_way = ((matched > 0) & (matched < self._lengths[owner])).any(axis=1)
        return Progress(
            matched,
            (progress.negated & ~self._ends[owner, word]) | self._opens[owner, word],
            self._leads[owner, word],
            (just_done & self._denies[owner]).any(axis=1) & ~under_way,
            self._precedes[owner, word],
        )

    def _may_open(self, owner: np.ndarray, progress: Progress) -> np.ndarray:
        has_a_place = np.where(self._denies[owner], progress.may_negate[:, None], progress.may_begin[:, None])
        return has_a_place & ~progress.negated[:, None]
