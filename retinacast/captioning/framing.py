"""Drafts that hold new keywords, from a model whose training keywords were a fixed list.

Such a model has met no real keyword that it had to copy. Left to place one, it breaks its sentence or
brings in the finding of a keyword that looks alike. So it never sees the new keywords, and they are set
into what it writes or chooses.
"""

import re
from collections.abc import Sequence

import numpy as np

from retinacast.captioning.keyword_checks import at_odds
from retinacast.captioning.results import Draft
from retinacast.data.text.frames import Frame
from retinacast.data.text.phrases import NEGATIONS, Phrase, held_word_for_word, stem

# What the model is shown in a frame's gap, so that the photograph alone decides among the frames.
STAND_IN = ("finding",)
_LATIN_WORD = re.compile(r"[a-zà-ÿ][a-zà-ÿ\d'-]*")
# A photograph does not "show" these: "normal", "rule out glaucoma", "history of uveitis", "left eye".
_REMARKS = NEGATIONS - {"no"} | {
    *("normal", "out", "none", "excluded", "history", "post", "is", "are", "seen", "present", "eye"),
}


def clashes(words: Sequence[str], phrases: Sequence[Phrase]) -> bool:
    """Whether the phrases can't be added to the words, as "large cup" can't be to "a small optic cup"."""
    held = held_word_for_word(words, phrases)
    return at_odds(words, phrases) or bool(spoken_of(words, [each for each in phrases if each not in held]))


def spoken_of(words: Sequence[str], phrases: Sequence[Phrase]) -> list[Phrase]:
    """The findings among the phrases whose last word, which is taken for their noun, is among the words."""
    stems = set(map(stem, words))
    return [phrase for phrase in phrases if _fits_a_gap(phrase) and stem(phrase[-1]) in stems]


def followed_by(draft: Draft, phrases: Sequence[Phrase]) -> Draft:
    """Each phrase that the draft lacks becomes a sentence of its own."""
    held = held_word_for_word(draft.words, phrases)
    lacking = [phrase for phrase in phrases if phrase not in held]
    words = [*draft.words, *(word for phrase in lacking for word in (".", *phrase))]
    return draft._replace(words=words if draft.words else words[1:], quoted=[*draft.quoted, *lacking])


def framed(frames: Sequence[Frame], log_probabilities: np.ndarray, phrases: Sequence[Phrase]) -> Draft:
    """The phrases in the likeliest frame that agrees with them, or else alone and with no confidence.

    `log_probabilities` (frames, places) are of each frame's words round `STAND_IN`.
    """
    fitting = [phrase for phrase in phrases if _fits_a_gap(phrase)]
    # In a list, a "no" could be read as denying what follows it.
    findings = [phrase for phrase in fitting if "no" not in phrase] or fitting[:1]

    def agrees(frame: Frame) -> bool:
        words = [*frame.before, ",", *frame.after]
        return bool(findings) and not at_odds(words, phrases) and not spoken_of(words, phrases)

    choices = [  # The stand-in and the word after it say nothing of the frame.
        (float(np.delete(its, [len(frame.before), len(frame.before) + 1]).sum()), frame)
        for frame, its in zip(frames, log_probabilities, strict=True)
        if frame != Frame() and agrees(frame)
    ]
    score, frame = max(choices, default=(-np.inf, Frame()))
    mean = score / max(1, len(frame.before) + len(frame.after))
    draft = Draft(frame.filled(findings) if findings else [], findings, mean, True)
    return followed_by(draft, phrases)


def _fits_a_gap(phrase: Phrase) -> bool:
    """Whether it reads as the name of a finding, which "r/o glaucoma" and "C/D 0.7" do not."""
    return all(_LATIN_WORD.fullmatch(word) and word not in _REMARKS for word in map(str.lower, phrase))
