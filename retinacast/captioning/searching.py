"""From a decoder and its features to candidate drafts, the best first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retinacast.console import track
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.vocabulary import END, PADDING, START, UNKNOWN
from retinacast.models.beam_search import Hypothesis, beam_search
from retinacast.models.consensus import agreement
from retinacast.models.constraints import Constraints, Rules
from retinacast.models.guided_search import SURE, caption_log_probabilities, grid_beam_search, sample_captions
from retinacast.settings import CaptionerSettings

_BEAMS_IN_A_BATCH = 768
# The power of its probability by which a candidate's agreement is multiplied. At 0, drafts ramble.
_CAUTION = 0.03
_BANNED = (PADDING, START, UNKNOWN)

Features = dict[str, np.ndarray]


class Search:
    """`steps` is the decoder, as `models.caption_search` gives it."""

    def __init__(self, steps: Any, settings: CaptionerSettings, lexicon: Lexicon) -> None:
        self.steps, self.settings, self.lexicon = steps, settings, lexicon
        self._word_count = len(lexicon.words) + (1 + settings.max_keyword_tokens) * settings.attends
        self._limits: dict[str, Any] = {"start": START, "end": END, "max_words": settings.max_words}

    def candidates(self, features: Features, rules: Sequence[Rules], beams: int) -> list[list[Hypothesis]]:
        """For each row of `features`, which has its `rules`."""
        most_owed = max(sum(map(len, its.required)) for its in rules)
        step, found = max(1, _BEAMS_IN_A_BATCH // (beams * (1 + most_owed))), []
        for first in track(range(0, len(rules), step), "Writing descriptions"):
            rows = slice(first, first + step)
            some = _rows(features, rows)
            found += self._by_consensus(some, self._search(some, rules[rows], beams))
        return found

    def log_probabilities(self, features: Features, captions: Sequence[Sequence[int]]) -> np.ndarray:
        """Of each caption's words for each row of `features`: (rows, captions, places)."""
        step, scores = max(1, _BEAMS_IN_A_BATCH // len(captions)), []
        for first in range(0, len(features["keyword_words"]), step):
            state = self.steps.start(_rows(features, slice(first, first + step)))
            scores.append(caption_log_probabilities(self.steps, state, captions, start=START, end=END))
        return np.concatenate(scores)

    def _search(self, features: Features, rules: Sequence[Rules], beams: int) -> list[list[Hypothesis]]:
        settings, state, usage = self.settings, self.steps.start(features), self.lexicon.usage
        limits: dict[str, Any] = {
            "beams": beams,
            "banned": _BANNED,
            "no_repeat_words": settings.no_repeat_words,
        }
        if not (settings.attends or settings.consensus_samples):
            return [[best] for best in beam_search(self.steps, state, **self._limits, **limits)]
        constraints = Constraints(rules, self._word_count, END)
        enough = usage.long_description if usage and settings.consensus_samples else 0
        return grid_beam_search(self.steps, state, constraints, enough_words=enough, **self._limits, **limits)

    def _by_consensus(self, features: Features, found: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Where no wording is likely, the likeliest is merely the shortest, so samples decide."""
        count, usage = self.settings.consensus_samples, self.lexicon.usage
        unsure = [row for row, its in enumerate(found) if its[1:] and its[0].log_probability <= SURE]
        if not (count and usage and unsure):
            return found
        rarity, step = usage.rarity(self.lexicon.words, self._word_count), max(1, _BEAMS_IN_A_BATCH // count)
        if "required" in features:  # The samples stand for what a doctor would write, keywords or not.
            features = features | {"required": np.zeros_like(features["required"])}
        for first in range(0, len(unsure), step):
            rows = unsure[first : first + step]
            state = self.steps.start(_rows(features, rows))
            drawn = sample_captions(self.steps, state, samples=count, **self._limits)
            for row, samples in zip(rows, drawn, strict=True):
                words, log_probabilities, _ = zip(*found[row], strict=True)
                scores = agreement(words, samples, rarity) * np.exp(_CAUTION * np.array(log_probabilities))
                found[row] = [found[row][n] for n in np.argsort(-scores, kind="stable")]
        return found


def _rows(features: Features, rows: slice | list[int]) -> Features:
    return {name: array[rows] for name, array in features.items()}
