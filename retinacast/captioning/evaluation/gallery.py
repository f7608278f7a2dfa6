"""The pictures of the report's cases: each photograph, and where the decoder looked for its findings."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import cv2
import matplotlib
import numpy as np

from retinacast.data.photographs.preparation import to_original
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import CaptionExample
from retinacast.data.text.phrases import spelt
from retinacast.data.text.words import join_words
from retinacast.reporting.pages import embed_image

if TYPE_CHECKING:
    from retinacast.captioning import Captioner

_THUMBNAIL_PIXELS = 256
_MOST_OPAQUE = 0.6
_WORDS_BEFORE = 3


def finding_places(words: Sequence[str], findings: Collection[str]) -> tuple[list[int], list[str]]:
    """The places of a draft's words about findings, and those findings as it writes them.

    The three words before a finding count too: they say how many or how large, which no keyword tells.
    A draft without a finding counts whole.
    """
    known, stems = {spelt(finding.split()) for finding in findings}, [spelt([word]) for word in words]
    places, named, first = set[int](), [], 0
    while first < len(words):
        ends = [end for end in range(first + 1, len(words) + 1) if " ".join(stems[first:end]) in known]
        if ends:
            places.update(range(max(0, first - _WORDS_BEFORE), ends[-1]))
            named.append(join_words(words[first : ends[-1]]))
        first = ends[-1] if ends else first + 1
    return sorted(places) or list(range(len(words))), list(dict.fromkeys(named))


def case_pictures(
    captioner: "Captioner", examples: Sequence[CaptionExample], beams: int, findings: Collection[str]
) -> list[dict[str, Any]]:
    """Each case's "picture", and if the decoder has any, its "attention" and what it is "attended_for"."""
    photographs = [read_photograph(example.photograph.path, _THUMBNAIL_PIXELS) for example in examples]
    cases: list[dict[str, Any]] = [
        {"picture": embed_image(pixels), "attention": None} for pixels in photographs
    ]
    if (attention := captioner.attention(examples, beams)) is None:
        return cases
    looks = zip(attention, captioner.prepared(examples), strict=True)
    for case, pixels, ((words, maps), view) in zip(cases, photographs, looks, strict=True):
        places, case["attended_for"] = finding_places(words, findings)
        heat = maps[places].mean(axis=0)
        case["attention"] = embed_image(_under(to_original(heat / heat.max(), view, pixels.shape), pixels))
    return cases


def _under(heat: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Blue to yellow-green over a grey photograph, since a fundus is itself red and yellow."""
    colours = matplotlib.colormaps["viridis"](heat)[..., :3] * 255
    opacity = _MOST_OPAQUE * np.sqrt(heat.clip(0, 1))[..., None]
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    return np.rint((1 - opacity) * grey + opacity * colours).astype(np.uint8)
