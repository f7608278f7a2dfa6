"""Keywords borrowed from a training description, which teach a decoder to write what it is told to."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from retinacast.data.text.phrases import NEGATIONS, Phrase, held_word_for_word, negated, spelt
from retinacast.data.text.words import PUNCTUATION

_MOST_WORDS = 6
_MOST_PHRASES = 3
_QUANTITIES = frozenset({"a", "an", "few", "many", "several", "some", "one", "two", "three"})
_VERB = re.compile(
    r"(demonstrat|show|reveal|confirm|suggest|represent|involv|extend|appear|contain|caus|not|aris)"
    r"(e|es|s|ed|ing|n)?|seen|present|visible|identified|consistent|compatible"
)


class Borrowing(NamedTuple):
    """New keywords, those of them that the description holds word for word, and that description."""

    keywords: list[Phrase]
    required: list[Phrase]
    description: Sequence[str]


def borrowings(
    description: Sequence[str], keywords: Sequence[Phrase], rng: np.random.Generator
) -> Iterator[Borrowing]:
    """Endless random choices. The keywords are the description's own where it holds one of several words.

    Otherwise they are terms from it. A term replaces a keyword with which it shares a word, and the other
    keywords stay, or the model would learn to add findings that no keyword names. The terms lose their "a"
    or "many", which would not suit every keyword that is later put in their place.
    """
    own, weights = held_word_for_word(description, keywords), _terms(description)
    if not weights or any(len(phrase) > 1 for phrase in own):
        yield from repeat(Borrowing(list(keywords), own, description))
    replaces = {term: {phrase for phrase in keywords if _stems(term) & _stems(phrase)} for term in weights}
    terms, chances = list(weights), np.array([its * (5 if replaces[t] else 1) for t, its in weights.items()])
    chances = chances / chances.sum()
    while True:
        count = min(len(terms), _MOST_PHRASES, rng.geometric(0.7))
        borrowed = [terms[n] for n in rng.choice(len(terms), count, replace=False, p=chances)]
        phrases = borrowed + [each for each in keywords if not any(each in replaces[t] for t in borrowed)]
        shuffled = [phrases[n] for n in rng.permutation(len(phrases))]
        yield Borrowing(shuffled, borrowed, _without_quantities(description, borrowed))


def _stems(phrase: Phrase) -> set[str]:
    return set(spelt(phrase).split()) - NEGATIONS


def _without_quantities(description: Sequence[str], terms: Sequence[Phrase]) -> list[str]:
    kept: list[str] = []
    lower = tuple(word.lower() for word in description)
    for place, word in enumerate(description):
        if any(lower[place : place + len(term)] == term for term in terms):
            while kept and kept[-1].lower() in _QUANTITIES:
                kept.pop()
        kept.append(word)
    return kept


def _terms(description: Sequence[str]) -> dict[Phrase, float]:
    """Runs of words between punctuation and common English words, each with its "no" if it has one.

    A run's weight is how much it looks like a finding: of several words, and not a place, as after "the".
    """
    words = [word.lower() for word in description]
    breaks = [n for n, word in enumerate(words) if _between_terms(word)]
    terms: dict[Phrase, float] = {}
    is_negated = negated(words)
    for before, after in zip([-1, *breaks], [*breaks, len(words)], strict=True):
        run, previous = words[before + 1 : after], words[before] if before >= 0 else "."
        # A run that opens a longer sentence names the picture, as in "Axial CT shows".
        if previous == "." and after < len(words) and words[after] not in PUNCTUATION:
            continue
        while run and run[-1].endswith(("ed", "ly")):
            run.pop()
        if 0 < len(run) <= _MOST_WORDS and "{" not in "".join(run):
            weight = min(len(run), 3) ** 2 * (0.05 if previous == "the" else 1)
            if not is_negated[before + 1]:
                terms[tuple(run)] = weight
            elif previous == "no":
                terms["no", *run] = weight
    return terms


def _between_terms(word: str) -> bool:
    return word in PUNCTUATION or word in ENGLISH_STOP_WORDS or bool(_VERB.fullmatch(word))
