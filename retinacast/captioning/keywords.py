"""From the decoder's candidates to a draft that agrees with its keywords, and holds the new ones as typed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from retinacast.data.records import CaptionExample
from retinacast.data.text.keywords import (
    Keyword,
    called_normal_despite,
    clauses,
    contradicts,
    findings_in,
    parse_keywords,
    says,
    stance,
    without_keywords,
)
from retinacast.data.text.lexicon import KeywordLine, Lexicon, keyword_words
from retinacast.data.text.slots import fill_slots, mark_slots
from retinacast.data.text.words import (
    PUNCTUATION,
    SENTENCE_ENDS,
    SIGNS,
    UNKNOWN_WORD,
    as_sentences,
    has_word,
    join_words,
    tidy,
    whole_clauses,
)
from retinacast.models.decoding import Hypothesis, Rules

# The decoder's own words, and keywords where they stand as typed.
Sentence = list[str | Keyword]

# After any other word, as in "mild" or "no", a keyword would be qualified by what the model only guesses.
_OPENERS = (
    *PUNCTUATION,
    *("a", "an", "the", "of", "for", "to", "in", "from", "by", "as", "and", "with", "is", "are", "has"),
    *("show", "shows", "showing", "demonstrate", "demonstrates", "demonstrating", "reveal", "reveals"),
    *("represents", "representing", "suggesting"),
)
_UNITS = ("mmhg", "mm", "μm", "um", "d", "db")
_PRIVATE_USE = 0xE000


@dataclass(frozen=True)
class Draft:
    """`source` is the candidate that it came from, or None if it is the keywords alone."""

    sentences: Sequence[Sentence]
    source: Hypothesis | None

    @property
    def confidence(self) -> float:
        if self.source is None:
            return 0.0
        return math.exp(self.source.log_probability / max(1, len(self.source.words) + self.source.ended))


class Brief:
    """One string of keywords: what the decoder is shown of it, and what a draft for it must and may say."""

    def __init__(self, text: str, lexicon: Lexicon, require_all: bool = False) -> None:
        self.text, self.lexicon, self.settings = text, lexicon, lexicon.settings
        self.keywords = parse_keywords(text)
        self.known = [keyword for keyword in self.keywords if lexicon.knows(keyword)]
        self.new = [keyword for keyword in self.keywords if not lexicon.knows(keyword)]
        self.shown = lexicon.shown(self.keywords)
        self.as_typed = list(self.keywords) if require_all else self.new
        self._as_published = self.settings.follows_paper and not require_all
        self.copied = [k for k in self.shown if k in self.as_typed and k.is_plain and lexicon.usage.copies]
        # There are keywords, and a model that reads keywords is shown none of them.
        self.is_unguided = bool(self.keywords and not self.shown and lexicon.tokenizer)
        # Unguided, it can write beside a reading or a denial. Beside a finding, it would guess another.
        self.needs_decoder = not (self.is_unguided and any(map(_affirms_a_finding, self.keywords)))

    @cached_property
    def line(self) -> KeywordLine:
        return self.lexicon.line(self.shown, self.copied)

    @cached_property
    def rules(self) -> Rules:
        line, vocabulary = self.line, self.lexicon.words
        if not line.required:
            return Rules()
        reserved = [w for w in (*vocabulary.words, *line.places) if findings_in([w]) & self._reserved]
        return Rules(
            tuple(dict.fromkeys(tuple(line.encode(phrase, vocabulary)) for phrase in line.required)),
            frozenset(vocabulary.encode(word for word in _OPENERS if word in vocabulary)),
            line.encode(reserved, vocabulary),
        )

    @cached_property
    def _reserved(self) -> frozenset[str]:
        """The findings of which only the keywords themselves may speak."""
        told = {finding for keyword in self.known for finding in keyword.findings}
        reserved = {finding for keyword in self.new for finding in keyword.findings}
        if self.is_unguided:  # Whoever typed the keywords would have typed these, had they been there.
            reserved |= findings_in(key.split()[-1] for key in self.lexicon.usage.known)
        return frozenset(reserved - told)

    def draft(self, candidates: Sequence[Hypothesis]) -> Draft:
        """The best candidate that agrees with the keywords, or else the sentences of the best that do."""
        if self._as_published and candidates:
            return Draft([list(self._words(candidates[0]))], candidates[0])
        for candidate in candidates[:1] if self.is_unguided else candidates:
            sentences = self._sentences(candidate)
            if all(map(self._agrees, sentences)) and self._has_stated_keywords(sentences):
                return Draft(_followed_by(sentences, self.as_typed), candidate)
        kept = list(filter(self._agrees, self._sentences(candidates[0]))) if candidates else []
        # What is left of a guided draft must still be about its keywords.
        unsaid = [keyword for keyword in self.known if not says(_text(kept), keyword)]
        has_typed = any(isinstance(word, Keyword) for sentence in kept for word in sentence)
        if kept and self._has_stated_keywords(kept) and (not self.shown or has_typed or unsaid != self.known):
            return Draft(_followed_by(kept, [*unsaid, *self.as_typed]), candidates[0])
        return Draft(_followed_by([], self.keywords), None)

    def _words(self, candidate: Hypothesis) -> Sequence[str]:
        words = self.line.decode(candidate.words, self.lexicon.words)
        return words if candidate.ended else whole_clauses(words)

    def _sentences(self, candidate: Hypothesis) -> list[Sentence]:
        sentences: list[Sentence] = [[]]
        for word in self._words(candidate):
            if word in SENTENCE_ENDS:
                sentences.append([])
            else:
                sentences[-1].append(word)
        for keyword in sorted(self.as_typed, key=lambda keyword: -len(keyword.marked)):
            for sentence in sentences:
                if (place := _place_for(keyword, sentence, keyword in self.known)) is not None:
                    sentence[place : place + len(keyword.marked)] = [keyword]
                    break
        return [_with_brackets_paired(sentence) for sentence in sentences if has_word([_text([sentence])])]

    def _agrees(self, sentence: Sentence) -> bool:
        own = [word if isinstance(word, str) else ";" for word in sentence]
        text = join_words(own)
        # A known keyword may describe the patient's other eye, unless training always stated it.
        of_this_eye = [k for k in self.keywords if k in self.as_typed or k.key in self.lexicon.usage.stated]
        return not (
            findings_in(own) & self._reserved
            or any(contradicts(text, keyword) for keyword in self.keywords)
            or set(called_normal_despite(text, self.keywords)).intersection(of_this_eye)
        )

    def _has_stated_keywords(self, sentences: Sequence[Sentence]) -> bool:
        stated = (k for k in self.known if k.key in self.lexicon.usage.stated and k not in self.as_typed)
        return all(keyword.is_named_in(findings_in([_text(sentences)])) for keyword in stated)

    def write(self, draft: Draft, record: CaptionExample) -> str:
        """The draft's text, with its slots filled from the record."""
        # Until the decoder's words are finished, a character of private use stands for each keyword.
        marks = {keyword: chr(_PRIVATE_USE + number) for number, keyword in enumerate(self.keywords)}
        text = ". ".join(
            join_words(word if isinstance(word, str) else marks[word] for word in sentence)
            for sentence in draft.sentences
        )
        if self.settings.slots:
            # Words that were harmless where they were learnt can still meet as a fact: "left" + "eye".
            text = mark_slots(as_sentences(text).replace(UNKNOWN_WORD, "{word}"), trust_sides=False)
        text = as_sentences(fill_slots(text, record))
        for keyword, mark in marks.items():
            if keyword.text.endswith(("?", "!")):
                text = text.replace(f"{mark}.", mark)
        return text.translate({ord(mark): keyword.text for keyword, mark in marks.items()})

    def flags(self, draft: Draft, text: str) -> list[str]:
        tokenizer = self.lexicon.tokenizer
        if not self.keywords:
            return ["no keywords"] if tokenizer else []
        own = without_keywords(text, self.keywords)
        typed = {word for sentence in draft.sentences for word in sentence if isinstance(word, Keyword)}
        others = [keyword for keyword in self.keywords if keyword not in typed]
        contradicted = [keyword for keyword in others if contradicts(own, keyword)]
        lists = {
            "keywords not learnt in training": self.new if tokenizer else [],
            "keywords left out": [k for k in others if k not in contradicted and not says(text, k)],
            "keywords contradicted": contradicted,
            "called normal despite": called_normal_despite(own, self.keywords),
        }
        flags = [f"{title}: {', '.join(k.text for k in each)}" for title, each in lists.items() if each]
        if draft.source is None:
            flags.append("the keywords alone")
        if tokenizer is None:
            flags.append("this model does not read keywords")
        elif len(tokenizer.tokens(", ".join(k.text for k in self.shown))) > tokenizer.max_tokens:
            flags.append(f"only the first {tokenizer.max_tokens} tokens of the keywords were read")
        return flags

    @property
    def familiarity(self) -> float:
        """(1 + the keywords' words that the model has) / (1 + all of them).

        A decoder copies any word with ease, so its own probabilities can't tell that it knows nothing of it.
        """
        words = keyword_words(self.text, self.settings.text) if self.lexicon.tokenizer else []
        known = sum(word in self.lexicon.keywords or word in self.lexicon.words for word in words)
        return (1 + known) / (1 + len(words))


def _affirms_a_finding(keyword: Keyword) -> bool:
    is_reading = re.search(rf"\{{number\}}|[{SIGNS}](?!\w)|[↑↓]", " ".join(keyword.marked))
    return not is_reading and stance(tidy(keyword.text)) == "affirmed"


def _place_for(keyword: Keyword, sentence: Sentence, is_known: bool) -> int | None:
    """Where the sentence has the keyword's own words and slots, unqualified: "IOP {number}" for "IOP 45"."""
    wanted = [word.lower() for word in keyword.marked]
    words = [word.lower() if isinstance(word, str) else "" for word in sentence]
    if not keyword.findings or any("{fellow" in word for word in words):
        return None
    for place in range(len(words)):
        if words[place : place + len(wanted)] != wanted:
            continue
        if place and words[place - 1] not in _OPENERS and not is_known:
            continue
        before, after = join_words(words[:place]), words[place + len(wanted) :]
        if keyword.is_plain:
            if stance(clauses(before)[-1]) == stance(clauses(join_words(after))[0]) == "affirmed":
                return place
        elif stance(before) != "doubted" and (not after or after[0] in (",", ";", *_UNITS)):
            return place
    return None


def _with_brackets_paired(sentence: Sentence) -> Sentence:
    paired: Sentence = []
    closers: list[str] = []
    for word in sentence:
        if word in ("(", "["):
            closers.append(")" if word == "(" else "]")
        if word not in (")", "]"):
            paired.append(word)
        elif closers:
            paired.append(closers.pop())
    return [*paired, *reversed(closers)]


def _followed_by(sentences: Sequence[Sentence], keywords: Sequence[Keyword]) -> list[Sentence]:
    """Each keyword that the sentences do not hold as typed becomes a sentence of its own."""
    placed = {word for sentence in sentences for word in sentence}
    alone: list[Sentence] = [[keyword] for keyword in dict.fromkeys(keywords) if keyword not in placed]
    return [*sentences, *alone]


def _text(sentences: Sequence[Sentence]) -> str:
    return ". ".join(join_words(w if isinstance(w, str) else w.text for w in each) for each in sentences)
