"""Keywords on their way to the attention decoder, and the rules that they set for its drafts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from retinacast.console import track
from retinacast.data.text.copying import KeywordLine, keyword_inputs, padded, token_inputs
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.phrases import (
    CLAUSE_OPENERS,
    NEGATION_ENDS,
    NEGATIONS,
    PHRASE_OPENERS,
    Phrase,
    denied_terms,
    keyword_phrases,
    spelt,
    stem,
)
from retinacast.models.constraints import Rules
from retinacast.settings import CaptionerSettings

_LINES_IN_A_BATCH = 32


class KeywordReader:
    """`encode` is the keyword encoder, which is called once for each line."""

    def __init__(
        self, lexicon: Lexicon, settings: CaptionerSettings, encode: Callable[[Any], np.ndarray]
    ) -> None:
        self.lexicon, self.settings, self._encode = lexicon, settings, encode
        self._states: dict[tuple[int, ...], np.ndarray] = {}

    def line(self, keywords: str, require_all: bool = False) -> KeywordLine:
        phrases = keyword_phrases(keywords, self.settings.text, self.settings.split_characters)
        return KeywordLine.of(phrases, self.required(phrases, require_all), self.lexicon.tokenizer)

    def required(self, phrases: Sequence[Phrase], require_all: bool = False) -> list[Phrase]:
        """A keyword that training seldom or never showed is required. The model judges the others itself."""
        return [phrase for phrase in phrases if require_all or spelt(phrase) not in self._learnt]

    def learnt_part(self, line: KeywordLine) -> KeywordLine:
        learnt = [phrase for phrase in line.phrases if spelt(phrase) in self._learnt]
        return KeywordLine.of(learnt, (), self.lexicon.tokenizer)

    def states(self, lines: Iterable[KeywordLine]) -> dict[tuple[int, ...], np.ndarray]:
        """The encoder's output (tokens, width) by `token_ids`, for these lines and all before them."""
        unread = {line.token_ids: line for line in lines if line.token_ids not in self._states}
        # Lines of like length share a batch, so that little of it is padding.
        new = [unread[tokens] for tokens in sorted(unread, key=lambda tokens: (len(tokens), tokens))]
        for first in track(range(0, len(new), _LINES_IN_A_BATCH), "Encoding keywords"):
            batch = new[first : first + _LINES_IN_A_BATCH]
            for line, states in zip(batch, self._encode(token_inputs(batch)), strict=True):
                self._states[line.token_ids] = states[: len(line.token_ids)]
        return self._states

    def features(self, lines: Sequence[KeywordLine]) -> dict[str, np.ndarray]:
        """What the model's "fusion" takes of keywords."""
        features = keyword_inputs(lines, self.lexicon.words)
        if self.lexicon.tokenizer is not None:
            states = self.states(lines)
            features["keyword_features"] = padded([states[line.token_ids] for line in lines], "float32")
        return features

    def rules(self, line: KeywordLine) -> Rules:
        vocabulary = self.lexicon.words

        def numbers(words: Collection[str]) -> list[int]:
            return line.encode(
                [word for word in words if word in vocabulary or word in line.places], vocabulary
            )

        terms = denied_terms(line.phrases)
        denied = [word for term in terms for word in self._forms.get(term, ())]
        denied += [word for word in line.places if stem(word) in terms]
        required = [line.encode(phrase, vocabulary) for phrase in line.required]
        return Rules(
            required, *map(numbers, (denied, NEGATIONS, NEGATION_ENDS, CLAUSE_OPENERS, PHRASE_OPENERS))
        )

    @cached_property
    def _learnt(self) -> frozenset[str]:
        return frozenset(self.lexicon.usage.learnt_keywords if self.lexicon.usage else ())

    @cached_property
    def _forms(self) -> dict[str, list[str]]:
        forms = defaultdict(list)
        for word in self.lexicon.words.words:
            forms[stem(word)].append(word)
        return forms
