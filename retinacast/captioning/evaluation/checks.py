"""Three checks that word-overlap scores miss: keywords dropped, the wrong side, and findings made up.

They match English word stems, and know no synonym or negation, so they point to cases worth reading.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nltk.stem import PorterStemmer

from retinacast.captioning.evaluation.controls import phrases
from retinacast.captioning.evaluation.metrics import normalise
from retinacast.data.records import CaptionExample
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise_share

_LONGEST_FINDING_WORDS = 6
_SIDES = {
    "OD": re.compile(r"\b(?:(?i:right)|OD|RE)\b"),
    "OS": re.compile(r"\b(?:(?i:left)|(?<![/-])OS|LE)\b"),
}
_stem = functools.lru_cache(maxsize=50_000)(PorterStemmer().stem)


class Check(NamedTuple):
    """One caption's result. `wrong_side` is None where it names no side, or nothing says which is right."""

    keywords: int
    keywords_reached: int
    wrong_side: bool | None
    unsupported_findings: tuple[str, ...]


def known_findings(examples: Sequence[CaptionExample]) -> frozenset[str]:
    """The table's keywords, and the recurring items of descriptions that are lists of short phrases."""
    lists = (phrases(example.description) for example in examples)
    items = Counter(
        item for each in lists if all(len(i.split()) <= _LONGEST_FINDING_WORDS for i in each) for item in each
    )
    keywords = {keyword for example in examples for keyword in phrases(example.keywords)}
    return frozenset(keywords | {item for item, count in items.items() if count > 1})


def check_caption(caption: str, example: CaptionExample, findings: frozenset[str]) -> Check:
    said, reference = _stems(caption), _stems(example.description)
    keywords = phrases(example.keywords)
    named, true = _sides(caption), _sides(example.description) | ({example.eye} if example.eye else set())
    absent = {finding for finding in findings if _stems(finding) <= said and not _stems(finding) <= reference}
    longest = (finding for finding in absent if not any(_stems(finding) < _stems(other) for other in absent))
    return Check(
        len(keywords),
        sum(_stems(keyword) <= said for keyword in keywords),
        bool(named - true) if named and true else None,
        tuple(sorted(longest)),
    )


def check_rates(checks: Sequence[Check], resampling: Resampling, any_findings: bool) -> dict[str, Estimate]:
    def rate(counts: list[tuple[int, int]], undefined: str) -> Estimate:
        hits, chances = np.array(counts, dtype=float).T
        draws = resampling.apply(lambda weights: weights @ hits / (weights @ chances))
        return summarise_share(draws, len(set(resampling.patient_of_row[chances > 0])), undefined)

    return {
        "keywords_reached": rate([(c.keywords_reached, c.keywords) for c in checks], "there are no keywords"),
        "wrong_side": rate(
            [(bool(c.wrong_side), c.wrong_side is not None) for c in checks],
            "no caption names a side that can be checked",
        ),
        "unsupported_finding": rate(
            [(bool(c.unsupported_findings), any_findings) for c in checks],
            "the table has no keywords or short phrases to look for",
        ),
    }


@functools.lru_cache(maxsize=50_000)
def _stems(text: str) -> frozenset[str]:
    return frozenset(map(_stem, normalise(text).split()))


def _sides(text: str) -> set[str]:
    return {eye for eye, pattern in _SIDES.items() if pattern.search(text)}
