"""Scores of captions against their references (Eqs. 12-15), with intervals from resampling patients."""

import atexit
import contextlib
import functools
import importlib.resources
import re
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nltk
import numpy as np
from nltk.translate.bleu_score import sentence_bleu
from nltk.translate.meteor_score import meteor_score
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from retinacast.data.text.words import SIGNS, split_characters, tidy
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise, summarise_share

TITLES = {
    "exact_match": "Exactly right",
    **{f"bleu_{order}": f"BLEU-{order}" for order in (1, 2, 3, 4, "avg")},
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR 1.5",
    "meteor_2005": "METEOR (2005 formula)",
    **{f"sentence_bleu_{order}": f"Sentence BLEU-{order}" for order in (1, 2, 3, 4, "avg")},
}
_WORD = re.compile(rf"[^\W_]+(?:(?<=\d)[./](?=\d)[^\W_]+)*|(?!(?<=\w)-\w)[{SIGNS}]")
_GET_JAVA = "METEOR 1.5 needs Java on the PATH (Debian: apt install default-jre-headless)"
_GET_WORDNET = "The 2005 METEOR needs WordNet (python -m nltk.downloader wordnet omw-1.4)"

Pair = tuple[str, tuple[str, ...]]  # A normalised caption and its references.


class MeteorUnavailableError(RuntimeError):
    """The message says what to install."""


@dataclass(frozen=True)
class CaptionScores:
    """`estimates` has each of TITLES. Its `value` is None where it is undefined or can't be computed.

    `bleu_*`, `cider` (CIDEr-D), `rouge_l` and `meteor` (version 1.5) are those of pycocoevalcap.
    `meteor_2005` is Eq. 15. `sentence_bleu_*` is NLTK's BLEU of each caption, one n-gram order at a time,
    averaged over captions, which is probably what the paper's tables hold.
    """

    estimates: dict[str, Estimate]
    notes: tuple[str, ...]
    per_caption: dict[str, np.ndarray] = field(repr=False, compare=False)
    draws: dict[str, np.ndarray] = field(repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {name: estimate.as_json() for name, estimate in self.estimates.items()}

    def minus(self, other: "CaptionScores", metric: str) -> Estimate:
        """The paired difference from another system that was scored on the same references and groups."""
        return summarise(self.draws[metric] - other.draws[metric], self.estimates[metric].note)


def normalise(text: str) -> str:
    """Lower case, with signs and numbers but no punctuation: "C/D 0.7, NVD (-)." gives "c d 0.7 nvd -".

    In a script without spaces, such as Chinese, each character is a word.
    """
    return " ".join(split_characters(tidy(text).casefold(), _WORD.findall))


def score_captions(
    captions: Sequence[str],
    references: Sequence[str | Sequence[str]],
    resampling: Resampling | None = None,
    *,
    meteor: bool = True,
) -> CaptionScores:
    """Score each caption against its reference or references, after `normalise`. Each of those has a word.

    Without `resampling`, each caption counts as a patient. `meteor` asks for version 1.5, which starts Java.
    `notes` on the result says how to get a METEOR that is missing.
    """
    pairs = [
        (normalise(caption), tuple(map(normalise, [given] if isinstance(given, str) else given)))
        for caption, given in zip(captions, references, strict=True)
    ]
    resampling = resampling or Resampling([str(number) for number in range(len(pairs))])

    per_caption = _per_caption(pairs)
    draws = {name: resampling.means(values) for name, values in per_caption.items()}
    bleu = _corpus_bleu(pairs, resampling)
    draws |= {f"bleu_{order}": bleu[:, order - 1] for order in (1, 2, 3, 4)} | {"bleu_avg": bleu.mean(axis=1)}

    undefined = {"cider": "CIDEr weighs words by their rarity, so it needs at least two different references"}
    notes = []
    for name, compute in (("meteor", meteor_15), ("meteor_2005", meteor_2005)):
        draws[name], undefined[name] = np.full(len(bleu), np.nan), "not asked for"
        try:
            if meteor or compute is meteor_2005:
                draws[name] = compute(pairs, resampling)
        except MeteorUnavailableError as error:
            undefined[name] = str(error)
            notes.append(f"{error}.")
    estimates = {name: summarise(draws[name], undefined.get(name, "")) for name in TITLES}
    estimates["exact_match"] = summarise_share(draws["exact_match"], resampling.patients)
    return CaptionScores(estimates, tuple(notes), per_caption, draws)


def _per_caption(pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
    """The scores whose value for a corpus is a mean over captions."""
    rouge, by_order = {}, {}
    with warnings.catch_warnings(action="ignore"):  # NLTK warns of each order that has no match.
        for text, truths in set(pairs):
            rouge[text, truths] = Rouge().calc_score([text], truths)
            by_order[text, truths] = sentence_bleu(
                [*map(str.split, truths)], text.split(), np.eye(4).tolist()
            )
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


def _corpus_bleu(pairs: Sequence[Pair], resampling: Resampling) -> np.ndarray:
    """Eq. 12 from each resample's summed counts: (resamples, 4)."""
    cooked = (cook_test(caption, cook_refs(references), eff="closest") for caption, references in pairs)
    counts = [[*each["correct"], *each["guess"], each["testlen"], each["reflen"]] for each in cooked]
    totals = resampling.totals(np.array(counts, dtype=float))
    precisions = totals[:, :4] / np.maximum(totals[:, 4:8], 1)
    brevity = np.exp(np.minimum(0, 1 - totals[:, 9:] / np.maximum(totals[:, 8:9], 1)))
    return brevity * np.cumprod(precisions, axis=1) ** (1 / np.arange(1, 5))


def meteor_15(pairs: Sequence[Pair], resampling: Resampling) -> np.ndarray:
    """Corpus METEOR 1.5 of each resample. Java starts once for each Python process, and stays."""
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailableError(_GET_JAVA)
    process = _start_java(java)
    try:
        counts = {pair: _alignment_counts(process, *pair) for pair in dict.fromkeys(pairs)}
        totals = resampling.totals(np.array([counts[pair] for pair in pairs]))
        # Each resample goes in as one long segment. The last answer pools them all, and is of no use.
        segments = [" ".join(f"{count:.0f}" for count in total) for total in totals]
        return np.array(_ask(process, ["EVAL", *segments], len(segments) + 1)[:-1], dtype=float)
    except BaseException as error:  # After an interruption too, answers would be left in the pipe.
        _stop(process)
        _start_java.cache_clear()
        if isinstance(error, OSError | ValueError | IndexError):
            raise MeteorUnavailableError(f"{_GET_JAVA} and 2 GB of memory, but {java} stopped") from error
        raise


def _alignment_counts(process: subprocess.Popen, caption: str, references: Sequence[str]) -> np.ndarray:
    # METEOR's parser loses an empty field. A full stop matches nothing in normalised text.
    (answer,) = _ask(process, ["SCORE", *references, caption or "."], 1)
    counts = np.array(answer.split(), dtype=float)
    # Word counts come first, and chunks and matched words last. A perfect match adds no chunk to a corpus.
    if counts[-3] == 1 and np.array_equal(counts[:2], counts[-2:]):
        counts[-3] = 0
    return counts


def _ask(process: subprocess.Popen, fields: Sequence[str], answers: int) -> list[str]:
    assert process.stdin and process.stdout
    process.stdin.write(" ||| ".join(fields) + "\n")
    process.stdin.flush()
    return [process.stdout.readline() for _ in range(answers)]


@functools.cache
def _start_java(java: str) -> subprocess.Popen:
    # pycocoevalcap's own wrapper gives no counts to resample, and deadlocks at exit once Java has failed.
    jar = Path(str(importlib.resources.files("pycocoevalcap.meteor") / "meteor-1.5.jar"))
    machine = [
        "-Xmx2G",
        "-XX:+UseSerialGC",
        "-Duser.language=en",
        "-Duser.country=US",
        "-Dfile.encoding=UTF-8",
    ]
    try:
        process = subprocess.Popen(
            [java, *machine, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"],
            cwd=jar.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
    except OSError as error:
        raise MeteorUnavailableError(f"{_GET_JAVA}, but {java} did not start") from error
    atexit.register(_stop, process)
    return process


def _stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(OSError), process:
        process.kill()


def meteor_2005(pairs: Sequence[Pair], resampling: Resampling) -> np.ndarray:
    """The mean of Eq. 15 over the captions of each resample, by NLTK."""
    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        raise MeteorUnavailableError(_GET_WORDNET) from None
    scores = {
        (caption, references): meteor_score([r.split() for r in references], caption.split())
        for caption, references in dict.fromkeys(pairs)
    }
    return resampling.means(np.array([scores[pair] for pair in pairs]))
