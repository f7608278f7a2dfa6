"""Captions that need no model, which a captioner has to beat, and the faults that overlap scores miss."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from retinacast.captioning.metrics import normalise
from retinacast.data.records import CaptionExample
from retinacast.data.text.keywords import contradicts, findings_in, parse_keywords, says, without_keywords
from retinacast.data.text.privacy import Redactor, count_patients
from retinacast.data.text.slots import BLANK, fill_slots, mark_record, numbers_in
from retinacast.data.text.words import join_words, simple_words, split_words, stems, tidy, without_spaces
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise_share
from retinacast.settings import CaptionerSettings
from retinacast.settings.captioner import FEW_PATIENTS

CONTROLS = {
    "keywords": "The keywords, repeated",
    "opening": "Commonest opening, then the keywords",
    "commonest": "Commonest description for the keywords",
    "nearest": "Nearest photograph with the keywords",
    "shuffled_images": "The model, with images shuffled",
}
# Each rate's title, and why it may be undefined.
RATES = {
    "keywords_reached": ("Share of keywords that reach the description", "there are no keywords"),
    "keyword_contradicted": ("Share that contradict a keyword", "there are no keywords"),
    "invented_number": ("Share with a number that was not given", ""),
    "wrong_side": (
        "Share with the wrong side, of those that name one",
        "no caption names a side that can be checked",
    ),
    "private_word": (
        "Share with a name, or a word of few patients’ notes",
        "the table trained on has moved or changed",
    ),
    "unsupported_finding": (
        "Share with a finding that is absent from the reference",
        "the table has no keywords or short phrases to look for",
    ),
}
# Of 2 to 8 words, this makes the strongest control on MedPix's validation rows.
_OPENING_WORDS = 5
_LONGEST_FINDING_WORDS = 6
_SIDES = {
    "OD": re.compile(r"\b(?:(?i:right)|OD|RE)\b"),
    "OS": re.compile(r"\b(?:(?i:left)|(?<![/-])OS|LE)\b"),
}


def strict(settings: CaptionerSettings) -> CaptionerSettings:
    """The same, with slots and without the words of few patients, whatever the run was trained with."""
    fewest = max(FEW_PATIENTS, settings.min_word_patients)
    return settings.model_copy(update={"text": "clinical", "slots": True, "min_word_patients": fewest})


class Controls:
    """Training descriptions as answers to other examples.

    They have the slots and blanks that a model's drafts have. Under the paper's rules they are as written.
    """

    def __init__(self, training: Sequence[CaptionExample], settings: CaptionerSettings) -> None:
        if settings.follows_paper:
            self._texts = [tidy(example.description) for example in training]
        else:
            redactor = Redactor(training, strict(settings))
            self._texts = [without_spaces(join_words(redactor.common_words(example))) for example in training]
        self._rows: dict[frozenset[str], list[int]] = defaultdict(list)
        for row, example in enumerate(training):
            self._rows[_keys(example)].append(row)

    def opening(self, examples: Sequence[CaptionExample]) -> list[str]:
        """Each example's keywords, after the five words that most often open a training description."""
        opening = _commonest([" ".join(text.split()[:_OPENING_WORDS]) for text in self._texts])
        return [f"{fill_slots(opening, example)} {example.keywords}".strip() for example in examples]

    def commonest(self, examples: Sequence[CaptionExample]) -> list[str]:
        """For each example, the commonest training description with the same keywords, or else of all."""
        of_all = _commonest(self._texts)
        commonest = {
            keys: _commonest([self._texts[row] for row in rows]) for keys, rows in self._rows.items()
        }
        return [fill_slots(commonest.get(_keys(example), of_all), example) for example in examples]

    def nearest(
        self, examples: Sequence[CaptionExample], features: np.ndarray, training_features: np.ndarray
    ) -> list[str]:
        """For each example, the description of the training photograph nearest by cosine distance.

        Features are (examples, width), and are centred on the training mean. The search is among the training
        examples that share the most keyword words (Jaccard index).
        """
        centre = training_features.mean(axis=0)
        known, asked = training_features - centre, features - centre
        words = {keys: frozenset(" ".join(keys).split()) for keys in self._rows}
        questions = defaultdict(list)
        for row, example in enumerate(examples):
            questions[frozenset(" ".join(_keys(example)).split())].append(row)

        answers = [""] * len(examples)
        for wanted, rows in questions.items():
            overlap = {keys: len(wanted & have) / max(1, len(wanted | have)) for keys, have in words.items()}
            best = max(overlap.values())
            candidates = sorted(row for keys in words if overlap[keys] == best for row in self._rows[keys])
            nearest = pairwise_distances_argmin(asked[rows], known[candidates], metric="cosine")
            for row, index in zip(rows, nearest, strict=True):
                answers[row] = fill_slots(self._texts[candidates[index]], examples[row])
        return answers


def with_shuffled_images(examples: Sequence[CaptionExample]) -> list[CaptionExample]:
    """The same keywords and records, each with another row's photograph."""
    order = np.random.default_rng(0).permutation(len(examples))
    donor = dict(zip(order, np.roll(order, 1), strict=True))
    return [
        replace(example, photograph=examples[donor[row]].photograph) for row, example in enumerate(examples)
    ]


def _keys(example: CaptionExample) -> frozenset[str]:
    return frozenset(keyword.key for keyword in parse_keywords(example.keywords))


def _commonest(descriptions: Sequence[str]) -> str:
    keys = [normalise(description) for description in descriptions]
    return descriptions[keys.index(Counter(keys).most_common(1)[0][0])]


class Check(NamedTuple):
    """One caption's faults. None means that there is nothing to check it against.

    The private words are only counted, since a report must not list them.
    """

    keywords: int
    keywords_reached: int
    contradicted_keywords: tuple[str, ...]
    invented_numbers: tuple[str, ...]
    wrong_side: bool | None
    private_words: int | None
    unsupported_findings: tuple[str, ...] | None


class Checker:
    """Checks captions for `examples`. It matches English words and knows no synonym."""

    def __init__(
        self,
        training: Sequence[CaptionExample],
        examples: Sequence[CaptionExample],
        settings: CaptionerSettings,
    ) -> None:
        self._training, self._all = training, [*training, *examples]
        self.redactor = Redactor(self._all, strict(settings))
        self._patients = count_patients(training, map(self._words, training))

    def _words(self, example: CaptionExample) -> set[str]:
        """As written, and as a model is taught them: "5cm" and "cm"."""
        taught = simple_words(self.redactor.words(example.description, example.eye))
        return {*_unfilled_words(f"{example.description}. {example.keywords}"), *taught}

    @cached_property
    def findings(self) -> frozenset[str]:
        """The plain keywords, and the recurring items of descriptions that are lists of short phrases."""
        lists = (
            re.split(r"[,;]|\.(?!\d)", self.redactor.without_identifiers(e.description)) for e in self._all
        )
        short = (
            each if all(len(i.split()) <= _LONGEST_FINDING_WORDS for i in each) else [] for each in lists
        )
        items = count_patients(self._all, ([normalise(i) for i in each if "{" not in i] for each in short))
        keywords = {normalise(k.text) for e in self._all for k in parse_keywords(e.keywords) if k.is_plain}
        recurring = {item for item, count in items.items() if count > 1 and not numbers_in(item)}
        return frozenset(finding for finding in keywords | recurring if findings_in([finding]))

    def check(self, caption: str, example: CaptionExample) -> Check:
        keywords = parse_keywords(example.keywords)
        own = BLANK.sub(";", without_keywords(caption, keywords))
        given = numbers_in(tidy(f"{example.keywords}; {example.age}"))
        named, true = _sides(own), _sides(example.description) | ({example.eye} if example.eye else set())
        return Check(
            len(keywords),
            sum(says(caption, keyword) for keyword in keywords),
            tuple(keyword.text for keyword in keywords if contradicts(own, keyword)),
            tuple(sorted(numbers_in(own) - given)),
            bool(named - true) if named and true else None,
            self._private_words(own, example) if self._training else None,
            self._unsupported(own, example) if self.findings else None,
        )

    def _private_words(self, text: str, example: CaptionExample) -> int:
        """The names, ids and dates, and the words of only a few training patients, that were not given."""
        for keyword in parse_keywords(example.keywords):
            text = text.replace(tidy(keyword.text), ";")
        marked = self.redactor.without_identifiers(text)
        words = _unfilled_words(marked) - set(simple_words([tidy(example.keywords)]))
        fewest = self.redactor.settings.min_word_patients
        return marked.count("{") + sum(0 < self._patients[word] < fewest for word in words)

    def _unsupported(self, text: str, example: CaptionExample) -> tuple[str, ...]:
        said, reference = _stems(text), _stems(example.description)
        absent = {each for each in self.findings if _stems(each) <= said and not _stems(each) <= reference}
        return tuple(sorted(each for each in absent if not any(_stems(each) < _stems(o) for o in absent)))


def check_rates(checks: Sequence[Check], resampling: Resampling) -> dict[str, Estimate]:
    """Each of RATES, over the captions that could be checked for it."""

    def rate(name: str, counts: list[tuple[int, int]]) -> Estimate:
        hits, chances = np.array(counts, dtype=float).T
        draws = resampling.apply(lambda weights: weights @ hits / (weights @ chances))
        return summarise_share(draws, len(set(resampling.patient_of_row[chances > 0])), RATES[name][1])

    def share(faults: Sequence[object]) -> list[tuple[int, int]]:
        return [(bool(fault), fault is not None) for fault in faults]

    counts = {
        "keywords_reached": [(check.keywords_reached, check.keywords) for check in checks],
        "keyword_contradicted": share([c.contradicted_keywords if c.keywords else None for c in checks]),
        "invented_number": share([check.invented_numbers for check in checks]),
        "wrong_side": share([check.wrong_side for check in checks]),
        "private_word": share([check.private_words for check in checks]),
        "unsupported_finding": share([check.unsupported_findings for check in checks]),
    }
    return {name: rate(name, each) for name, each in counts.items()}


def _unfilled_words(text: str) -> set[str]:
    """Without the age, sex and side, which a record fills in, and without signs."""
    words = (word for word in split_words(mark_record(tidy(text))) if "{" not in word)
    return {word for word in simple_words(words) if word[0].isalnum()}


@lru_cache(maxsize=50_000)
def _stems(text: str) -> frozenset[str]:
    return frozenset(stems(normalise(text).split()))


def _sides(text: str) -> set[str]:
    return {eye for eye, pattern in _SIDES.items() if pattern.search(text)}
