"""From a description to the decoder's words, and back."""

from collections.abc import Sequence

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


def description_words(example: CaptionExample, settings: CaptionerSettings) -> list[str]:
    text = tidy(example.description)
    if settings.slots:
        text = mark_slots(text, example.eye)
    return split_words(
        text.lower() if settings.text == "letters" else text, settings.text, settings.split_characters
    )


def write_description(words: Sequence[str], example: CaptionExample, settings: CaptionerSettings) -> str:
    text = join_words(words)
    if settings.slots:
        # Words that were harmless where they were learnt can still meet as an age or a side: "left" + "eye".
        text = mark_slots(text, trust_sides=False)
        text = fill_slots(text, example.age, example.sex, example.eye)
    return join_characters(as_sentence(text)) if settings.split_characters else as_sentence(text)


def whole_clauses(words: Sequence[str]) -> Sequence[str]:
    """An unfinished text up to its last full stop, or failing that its last comma."""
    for marks in (SENTENCE_ENDS, PUNCTUATION):
        if ends := [place for place, word in enumerate(words) if place and word in marks]:
            return words[: ends[-1]]
    return words
