"""Sentences of the training text with a gap where their finding stood, which any keyword can fill."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from retinacast.data.text.phrases import (
    CLAUSE_OPENERS,
    NEGATION_ENDS,
    NEGATIONS,
    PHRASE_OPENERS,
    Phrase,
    spelt,
)

_MOST_FRAMES = 32


class Frame(NamedTuple):
    """The words on either side of the gap."""

    before: Phrase = ()
    after: Phrase = ()

    def filled(self, phrases: Sequence[Phrase]) -> list[str]:
        first, *others = phrases
        words = list(first)
        for number, phrase in enumerate(others, 1):
            words += ["and" if number == len(others) and self.after[:1] != ("and",) else ",", *phrase]
        return [*self.before, *words, *self.after]


def find_frames(
    descriptions: Sequence[Sequence[str]],
    keywords: Sequence[Sequence[Phrase]],
    listed: Collection[str],
    vocabulary: Container[str],
) -> list[Frame]:
    """The empty frame, then those that recur, the commonest first.

    `listed` has the common keywords, as `spelt` gives them. Each of a frame's words stands with most of
    these, so it tells nothing of the finding that it lost.
    """
    rows = [
        (tuple(word.lower() for word in text), its[0])
        for text, its in zip(descriptions, keywords, strict=True)
        if len(its) == 1 and spelt(its[0]) in listed
    ]
    words_with: dict[str, set[str]] = defaultdict(set)
    for text, keyword in rows:
        words_with[spelt(keyword)].update(text)
    counts = Counter(word for words in words_with.values() for word in words if word in vocabulary)
    neutral = {word for word, count in counts.items() if count > max(1, len(words_with) / 2)}
    cut = Counter(_without_finding(text, keyword) for text, keyword in rows)
    recurring = (frame for frame, count in cut.most_common() if frame and count > 1)
    sound = [frame for frame in recurring if neutral >= {*frame.before, *frame.after}]
    return list(dict.fromkeys([Frame(), *sound]))[:_MOST_FRAMES]


def _without_finding(words: Phrase, keyword: Phrase) -> Frame | None:
    """The gap takes the whole clause that names the keyword, with its "a few" and its "at the macula"."""
    stems = set(spelt(keyword).split()) - NEGATIONS - PHRASE_OPENERS
    places = [place for place, word in enumerate(words) if stems & set(spelt([word]).split())]
    if not places:
        return None
    start = max((n + 1 for n in range(places[0]) if words[n] in CLAUSE_OPENERS), default=0)
    end = next((n for n in range(places[-1] + 1, len(words)) if words[n] in NEGATION_ENDS), len(words))
    before = words[:start]
    needs_an_adjective = before[-1:] in (("is",), ("are",)) and before[-2:-1] != ("there",)
    return None if needs_an_adjective else Frame(before, words[end:])
