"""Captions that need no model: a captioner has learned something only if it beats them.

Like the model, a control takes age, sex and side from the record, and not from the text that it borrows.
Beside a model without `slots`, it borrows the text as it is.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from retinacast.captioning.evaluation.metrics import normalise
from retinacast.data.records import CaptionExample
from retinacast.data.text.slots import fill_slots, mark_slots
from retinacast.errors import InputError

if TYPE_CHECKING:
    from retinacast.captioning import Captioner

CONTROLS = {
    "keywords": "The keywords, repeated",
    "opening": "Commonest opening, then the keywords",
    "commonest": "Commonest description for the keywords",
    "nearest": "Nearest photograph with the keywords",
    "shuffled_images": "The model, with images shuffled",
}
# Of 2 to 8 words, this makes the strongest control on MedPix's validation rows.
_OPENING_WORDS = 5


def unavailable_controls(
    captioner: "Captioner", training: Sequence[CaptionExample], examples: Sequence[CaptionExample]
) -> dict[str, str]:
    """The reason for each control that can't be made."""
    reasons = {}
    if len(examples) < 2:
        reasons["shuffled_images"] = "there is only one photograph"
    if captioner.settings.image_encoder == "none":
        reasons |= dict.fromkeys(("nearest", "shuffled_images"), "the model has no image encoder")
    if not training:
        reasons |= dict.fromkeys(
            ("opening", "commonest", "nearest"), "the table trained on has moved or changed"
        )
    if not any(normalise(example.keywords) for example in examples):
        reasons |= dict.fromkeys(("keywords", "opening"), "there are no keywords")
    return reasons


def control_captions(
    captioner: "Captioner", training: Sequence[CaptionExample], examples: Sequence[CaptionExample], beams: int
) -> dict[str, list[str]]:
    """The captions of each of CONTROLS that is available."""
    slots, features = captioner.settings.slots, captioner.whole_image_features
    makers = {
        "keywords": lambda: [example.keywords for example in examples],
        "opening": lambda: keywords_after_opening(training, examples, slots),
        "commonest": lambda: commonest_descriptions(training, examples, slots),
        "nearest": lambda: nearest_descriptions(
            training, features(training), examples, features(examples), slots
        ),
        "shuffled_images": lambda: [
            c.text for c in captioner.describe(with_shuffled_images(examples), beams)
        ],
    }
    unavailable = unavailable_controls(captioner, training, examples)
    return {name: makers[name]() for name in CONTROLS if name not in unavailable}


def phrases(text: str) -> frozenset[str]:
    """The normalised parts of a list of keywords or findings, whose order does not matter."""
    return frozenset(filter(None, map(normalise, re.split(r"[,;，；、\n]|\.(?!\d)", text))))


def keywords_after_opening(
    training: Sequence[CaptionExample], examples: Sequence[CaptionExample], slots: bool = True
) -> list[str]:
    """Each example's keywords, after the five words that most often open a training description."""
    opening = _commonest([" ".join(_template(e, slots).split()[:_OPENING_WORDS]) for e in training])
    return [f"{_filled(opening, example)} {example.keywords}".strip() for example in examples]


def commonest_descriptions(
    training: Sequence[CaptionExample], examples: Sequence[CaptionExample], slots: bool = True
) -> list[str]:
    """For each example, the commonest training description with the same keywords, or else of all."""
    groups = _rows_by_keywords(training)
    everything = _commonest([_template(example, slots) for example in training])
    commonest = {
        key: _commonest([_template(training[row], slots) for row in rows]) for key, rows in groups.items()
    }
    return [_filled(commonest.get(phrases(e.keywords), everything), e) for e in examples]


def nearest_descriptions(
    training: Sequence[CaptionExample],
    training_features: np.ndarray,
    examples: Sequence[CaptionExample],
    features: np.ndarray,
    slots: bool = True,
) -> list[str]:
    """For each example, the description of the training photograph nearest by cosine distance.

    Features are (examples, ...), and are centred on the training mean. The search is
    among the training examples that share the most keyword words (Jaccard index).
    """
    groups = _rows_by_keywords(training)
    known = np.asarray(training_features, dtype=np.float32).reshape(len(training), -1)
    centre = known.mean(axis=0)
    known, asked = known - centre, np.asarray(features, dtype=np.float32).reshape(-1, len(centre)) - centre
    words = {key: _words(key) for key in groups}
    questions = defaultdict(list)
    for row, example in enumerate(examples):
        questions[_words(phrases(example.keywords))].append(row)

    answers = [""] * len(examples)
    for wanted, rows in questions.items():
        overlap = {key: len(wanted & have) / max(1, len(wanted | have)) for key, have in words.items()}
        best = max(overlap.values())
        candidates = sorted(row for key in groups if overlap[key] == best for row in groups[key])
        nearest = pairwise_distances_argmin(asked[rows], known[candidates], metric="cosine")
        for row, index in zip(rows, nearest, strict=True):
            answers[row] = _filled(_template(training[candidates[index]], slots), examples[row])
    return answers


def with_shuffled_images(examples: Sequence[CaptionExample], seed: int = 0) -> list[CaptionExample]:
    """The same keywords and records, each with another row's photograph."""
    order = np.random.default_rng(seed).permutation(len(examples))
    donor = dict(zip(order, np.roll(order, 1), strict=True))
    return [
        replace(example, photograph=examples[donor[row]].photograph) for row, example in enumerate(examples)
    ]


def _template(example: CaptionExample, slots: bool) -> str:
    text = example.description.replace("{", "(").replace("}", ")")
    return _marked(text, example.eye) if slots else text


@functools.lru_cache(maxsize=20_000)
def _marked(description: str, eye: str | None) -> str:
    return mark_slots(description, eye)


def _filled(template: str, example: CaptionExample) -> str:
    return fill_slots(template, example.age, example.sex, example.eye)


def _words(keywords: frozenset[str]) -> frozenset[str]:
    return frozenset(" ".join(keywords).split())


def _rows_by_keywords(training: Sequence[CaptionExample]) -> dict[frozenset[str], list[int]]:
    if not training:
        raise InputError("The caption controls need at least one training example.")
    groups = defaultdict(list)
    for row, example in enumerate(training):
        groups[phrases(example.keywords)].append(row)
    return groups


def _commonest(descriptions: Sequence[str]) -> str:
    keys = [normalise(description) for description in descriptions]
    return descriptions[keys.index(Counter(keys).most_common(1)[0][0])]
