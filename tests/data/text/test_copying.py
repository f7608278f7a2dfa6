from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.text.borrowing import borrowings
from retinacast.data.text.copying import KeywordLine
from retinacast.data.text.keywords import KeywordTokenizer
from retinacast.data.text.phrases import held_word_for_word, keyword_phrases
from retinacast.data.text.vocabulary import UNKNOWN, Vocabulary
from retinacast.data.text.words import split_words

VOCABULARY = Vocabulary(["soft", "drusen", ","])
TOKENIZER = KeywordTokenizer(VOCABULARY, "clinical", max_tokens=6)


@pytest.mark.parametrize(
    ("keywords", "phrases"),
    [
        ("Soft Drusen; CNV (C/D 0,7)", ["soft drusen", "CNV", "C/D 0,7"]),
        ("RETINAL DETACHMENT, Best's disease", ["retinal detachment", "Best's disease"]),
        ("haemorrhage: none, tear not seen", ["no haemorrhage", "no tear"]),
        ("tear (-), CNV: neg, scar -ve, hole - none", ["no tear", "no CNV", "no scar", "no hole"]),
        ("w/o tear, without any drusen, negative for CNV", ["no tear", "no drusen", "no CNV"]),
        ("hole, no drusen, tear, or scar, naevus", ["hole", "no drusen or tear or scar", "naevus"]),
        ("no drusen; naevus or melanoma", ["no drusen", "naevus or melanoma"]),
        ("no drusen, naevus, no tear or scar", ["no drusen", "naevus", "no tear or scar"]),
        ("no drusen" + ", soft scar" * 100, ["no drusen", "soft scar"]),
        ("drusen but tear absent, gram-negative", ["drusen but tear absent", "gram-negative"]),
        ("CNV?, tear (?), ? hole, ↑IOP", ["?CNV", "?tear", "?hole", "raised IOP"]),
        ("hemorrhage, Haemorrhages, ;", ["hemorrhage"]),
    ],
)
def test_keywords_become_phrases_that_can_stand_in_a_sentence(keywords, phrases):
    assert [" ".join(phrase) for phrase in keyword_phrases(keywords, "clinical")] == phrases


@given(st.text("ab é青,;.-1", max_size=20))
def test_every_word_of_a_required_phrase_has_a_number_that_spells_it(keywords):
    phrases = keyword_phrases(f"soft {keywords}", "clinical", by_character=True)
    line = KeywordLine.of(phrases, phrases, TOKENIZER)
    assert len(line.words) == len(line.is_required) <= 7 and max(line.token_places) < len(line.words)
    for phrase in line.required:
        numbers = line.encode(phrase, VOCABULARY)
        assert UNKNOWN not in numbers and tuple(line.decode(numbers, VOCABULARY)) == phrase


def test_borrowed_keywords_stand_in_their_description_without_a_quantity_and_keep_their_no():
    words = split_words("Axial CT shows a few soft drusen and no blot haemorrhage", "clinical")
    found = list(islice(borrowings(words, [("AMD",), ("hard", "drusen")], np.random.default_rng(0)), 20))
    for keywords, required, description in found:
        assert held_word_for_word(description, required) == required and set(required) <= set(keywords)
        assert ("few" in description) == (("hard", "drusen") in keywords) != (("soft", "drusen") in required)
        assert ("AMD",) in keywords
    assert {p for each in found for p in each.required} == {("soft", "drusen"), ("no", "blot", "haemorrhage")}
