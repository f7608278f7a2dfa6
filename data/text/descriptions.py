"""From a description to the decoder's words, and back."""

import re
from collections.abc import Sequence
from functools import lru_cache

from retinacast.data.records import CaptionExample
from retinacast.data.text.slots import fill_slots, mark_slots
from retinacast.data.text.words import (
    PUNCTUATION,
    SENTENCE_ENDS,
    as_sentence,
    join_characters,
    join_words,
    split_words,
    tidy,
)
from retinacast.settings import CaptionerSettings

_PRIVATE_USE = 0xE000
_marked = lru_cache(maxsize=20_000)(mark_slots)  # Training asks for a description's words several times.


def description_words(example: CaptionExample, settings: CaptionerSettings) -> list[str]:
    text = tidy(example.description)
    if settings.slots:
        text = _marked(text, example.eye)
    return split_words(
        text.lower() if settings.text == "letters" else text, settings.text, settings.split_characters
    )


def write_description(
    words: Sequence[str],
    example: CaptionExample,
    settings: CaptionerSettings,
    quoted: Sequence[Sequence[str]] = (),
) -> str:
    """The phrases in `quoted` are the doctor's, and stay as they are spelt there, with any side or age."""
    # Until the slots are filled, a character of private use stands for each.
    marks = {chr(_PRIVATE_USE + n): phrase for n, phrase in enumerate(sorted(quoted, key=len, reverse=True))}
    text = " ".join(words)
    for mark, phrase in marks.items():
        text = re.sub(rf"(?<!\S){re.escape(' '.join(phrase))}(?!\S)", mark, text, flags=re.IGNORECASE)
    text = join_words(text.split())
    if settings.slots:
        # Words that were harmless where they were learnt can still meet as an age or a side: "left" + "eye".
        text = mark_slots(text, trust_sides=False)
        text = fill_slots(text, example.age, example.sex, example.eye)
    text = text.translate({ord(mark): join_words(phrase) for mark, phrase in marks.items()})
    return join_characters(as_sentence(text)) if settings.split_characters else as_sentence(text)


def as_scored(text: str, settings: CaptionerSettings) -> str:
    """A model that has only letters to write with is held to references that have only letters."""
    return " ".join(split_words(tidy(text), "letters")) if settings.text == "letters" else text


def whole_clauses(words: Sequence[str]) -> Sequence[str]:
    """An unfinished text up to its last full stop, or failing that its last comma."""
    for marks in (SENTENCE_ENDS, PUNCTUATION):
        if ends := [place for place, word in enumerate(words) if place and word in marks]:
            return words[: ends[-1]]
    return words
