"""What a captioner returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from retinacast.files import write_csv

COLUMNS = ("image", "caption", "confidence", "keywords", "flags")


class Draft(NamedTuple):
    """A caption before its slots are filled. The phrases in `quoted` are the doctor's."""

    words: Sequence[str]
    quoted: Sequence[Sequence[str]]
    mean_log_probability: float
    ended: bool


@dataclass(frozen=True)
class Caption:
    """A draft description of one photograph.

    `confidence` is the geometric mean of the probabilities that the model gave its words, lowered for keyword
    words that training never showed. It ranks a model's captions, and is not the chance that one is right.
    `flags` give reasons to read it with more care.
    """

    image: str
    keywords: str
    text: str
    confidence: float
    flags: tuple[str, ...] = ()


def write_captions(path: Path, captions: Sequence[Caption]) -> None:
    rows = (
        {
            "image": caption.image,
            "caption": caption.text,
            "confidence": round(caption.confidence, 4),
            "keywords": caption.keywords,
            "flags": "; ".join(caption.flags),
        }
        for caption in captions
    )
    write_csv(path, COLUMNS, rows)
