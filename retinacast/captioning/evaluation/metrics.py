"""Scores of captions against their references (Eqs. 12-15), with intervals from resampling patients."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nltk.translate.bleu_score import sentence_bleu
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from retinacast.captioning.evaluation.meteor import MeteorUnavailableError, Pair, meteor_15, meteor_2005
from retinacast.data.text.words import split_characters
from retinacast.errors import InputError
from retinacast.reporting.bootstrap import (
    RESAMPLES,
    Estimate,
    Resampling,
    summarise,
    summarise_share,
)

TITLES = {
    "exact_match": "Exactly right",
    **{f"bleu_{order}": f"BLEU-{order}" for order in (1, 2, 3, 4, "avg")},
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR 1.5",
    "meteor_2005": "METEOR (2005 formula)",
    **{f"sentence_bleu_{order}": f"Sentence BLEU-{order}" for order in (1, 2, 3, 4, "avg")},
}
_WORD = re.compile(r"[^\W_]+(?:(?<=\d)[./](?=\d)[^\W_]+)*")


@dataclass(frozen=True)
class CaptionScores:
    """Each score is an `Estimate`, whose `value` is None where it is undefined or can't be computed.

    `bleu_*`, `cider` (CIDEr-D), `rouge_l` and `meteor` (version 1.5) are those of pycocoevalcap.
    `meteor_2005` is Eq. 15. `sentence_bleu_*` is NLTK's BLEU of each caption, one n-gram order at a time,
    averaged over captions, which is probably what the paper's tables hold.
    """

    exact_match: Estimate
    bleu_1: Estimate
    bleu_2: Estimate
    bleu_3: Estimate
    bleu_4: Estimate
    bleu_avg: Estimate
    cider: Estimate
    rouge_l: Estimate
    meteor: Estimate
    meteor_2005: Estimate
    sentence_bleu_1: Estimate
    sentence_bleu_2: Estimate
    sentence_bleu_3: Estimate
    sentence_bleu_4: Estimate
    sentence_bleu_avg: Estimate
    notes: tuple[str, ...]
    per_caption: dict[str, np.ndarray] = field(repr=False, compare=False)
    draws: dict[str, np.ndarray] = field(repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name).as_json() for name in TITLES}

    def minus(self, other: "CaptionScores", metric: str) -> Estimate:
        """The paired difference from another system that was scored on the same references and groups."""
        return summarise(self.draws[metric] - other.draws[metric], getattr(self, metric).note)


def normalise(text: str) -> str:
    """Lower case, with a space for all punctuation except inside numbers: "C/D 0.7." gives "c d 0.7".

    In a script without spaces, such as Chinese, each character is a word.
    """
    return " ".join(split_characters(unicodedata.normalize("NFKC", text).casefold(), _WORD.findall))


def score_captions(
    captions: Sequence[str],
    references: Sequence[str | Sequence[str]],
    groups: Sequence[str] | None = None,
    *,
    meteor: bool = True,
    resamples: int = RESAMPLES,
) -> CaptionScores:
    """Score each caption against its reference or references, after `normalise`.

    `groups` names each caption's patient; without it, each caption counts as a patient. The first call
    with `meteor` starts Java and reads WordNet, and later calls reuse both. `notes` on the result says
    how to get a METEOR that is missing.
    """
    pairs = _pairs(captions, references)
    if groups is not None and len(groups) != len(pairs):
        raise InputError(f"There are {len(pairs)} captions but {len(groups)} groups.")
    resampling = Resampling([str(i) for i in range(len(pairs))] if groups is None else groups, resamples)

    per_caption = _per_caption(pairs)
    draws = {name: resampling.means(values) for name, values in per_caption.items()}
    bleu = _corpus_bleu(resampling.totals(np.array([_bleu_counts(*pair) for pair in pairs], dtype=float)))
    draws |= {f"bleu_{order}": bleu[:, order - 1] for order in (1, 2, 3, 4)} | {"bleu_avg": bleu.mean(axis=1)}

    undefined = {"cider": "CIDEr weighs words by their rarity, so it needs at least two different references"}
    notes = []
    for name, compute in (("meteor", meteor_15), ("meteor_2005", meteor_2005)):
        draws[name], undefined[name] = np.full(len(bleu), np.nan), "not asked for"
        try:
            if meteor:
                draws[name] = compute(pairs, resampling)
        except MeteorUnavailableError as error:
            undefined[name] = str(error)
            notes.append(f"{error}.")
    estimates = {name: summarise(draws[name], undefined.get(name, "")) for name in TITLES}
    estimates["exact_match"] = summarise_share(draws["exact_match"], resampling.patients)
    return CaptionScores(**estimates, notes=tuple(notes), per_caption=per_caption, draws=draws)


def _pairs(captions: Sequence[str], references: Sequence[str | Sequence[str]]) -> list[Pair]:
    if isinstance(captions, str) or isinstance(references, str):
        raise InputError("Captions and references must each be a list, even of one.")
    if len(captions) != len(references) or len(captions) == 0:
        raise InputError(f"There are {len(captions)} captions and {len(references)} references to score.")
    pairs = []
    for number, (caption, given) in enumerate(zip(captions, references, strict=True), start=1):
        texts = tuple(filter(None, map(normalise, [given] if isinstance(given, str) else given)))
        if not texts:
            raise InputError(f"Caption {number} has no reference with a word in it.")
        pairs.append((normalise(caption), texts))
    return pairs


def _per_caption(pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
    """The scores whose value for a corpus is a mean over captions."""
    distinct = dict.fromkeys(pairs)
    rouge = {(text, truths): Rouge().calc_score([text], truths) for text, truths in distinct}
    with warnings.catch_warnings(action="ignore"):  # NLTK warns of each order that has no match.
        one_order = np.eye(4).tolist()
        by_order = {
            (text, truths): sentence_bleu([truth.split() for truth in truths], text.split(), one_order)
            for text, truths in distinct
        }
    sentence = np.array([by_order[pair] for pair in pairs], dtype=float)
    cider = np.full(len(pairs), np.nan)
    if len({frozenset(truths) for _, truths in pairs}) > 1:
        _, cider = Cider().compute_score(
            {row: list(truths) for row, (_, truths) in enumerate(pairs)},
            {row: [text] for row, (text, _) in enumerate(pairs)},
        )
    return {
        "exact_match": np.array([text in truths for text, truths in pairs], dtype=float),
        "cider": cider,
        "rouge_l": np.array([rouge[pair] for pair in pairs]),
        **{f"sentence_bleu_{order}": sentence[:, order - 1] for order in (1, 2, 3, 4)},
        "sentence_bleu_avg": sentence.mean(axis=1),
    }


def _bleu_counts(caption: str, references: Sequence[str]) -> list[int]:
    counts = cook_test(caption, cook_refs(references), eff="closest")
    return [*counts["correct"], *counts["guess"], counts["testlen"], counts["reflen"]]


def _corpus_bleu(totals: np.ndarray) -> np.ndarray:
    """Eq. 12 from summed counts, (resamples, 10) -> (resamples, 4)."""
    precisions = totals[:, :4] / np.maximum(totals[:, 4:8], 1)
    brevity = np.exp(np.minimum(0, 1 - totals[:, 9:] / np.maximum(totals[:, 8:9], 1)))
    return brevity * np.cumprod(precisions, axis=1) ** (1 / np.arange(1, 5))
