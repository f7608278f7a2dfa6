import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.records import CaptionExample, Photograph
from retinacast.data.text.descriptions import description_words, whole_clauses, write_description
from retinacast.data.text.vocabulary import END, START, UNKNOWN, Vocabulary
from retinacast.settings import resolve

DEFAULT, PAPER = resolve("captioner"), resolve("captioner", "paper")
NOBODY = {}
GIRL = {"age": 8, "sex": "female", "eye": "OS"}


def example(description="", **record):
    return CaptionExample(Photograph(Path("a.jpg")), description=description, **record)


def rewritten(description, record, settings=DEFAULT, **source):
    return write_description(
        description_words(example(description, **source), settings), example(**record), settings
    )


def test_the_paper_keeps_letters_and_the_default_keeps_numbers():
    text = example("C/D 0.7, VA 20/200; -6.5 D.")
    assert description_words(text, PAPER) == ["c", "d", "va", "d"]
    assert description_words(text, DEFAULT) == ["C/D", "0.7", ",", "VA", "20/200", ";", "-6.5", "D"]


@pytest.mark.parametrize(
    ("description", "record", "expected"),
    [
        ("A 67-year-old man, right eye.", GIRL, "An 8-year-old girl, left eye."),
        ("A 67-year-old man, right eye.", NOBODY, "A [age]-year-old [sex], [side] eye."),
        ("45 y/o WM with drusen OD", GIRL, "8-year-old female with drusen OS."),
        ("Male aged 30. His macula is flat.", NOBODY, "[sex] aged [age]. The patient's macula is flat."),
        ("Right eye worse than left eye", GIRL, "Left eye worse than right eye."),
        ("Mass in the right kidney", GIRL, "Mass in the [side] kidney."),
        ("IS/OS loss 2 months after laser", GIRL, "IS/OS loss 2 months after laser."),
        ("A 3-week-old vitreous haemorrhage", GIRL, "A 3-week-old vitreous haemorrhage."),
        ("A 3-week-old with a scar", GIRL, "An 8-year-old with a scar."),
        ("Scar left by laser at the OD margin", GIRL, "Scar left by laser at the OD margin."),
        ("Sex: M. Drusen R/E, cyst (R)", GIRL, "Sex: female. Drusen OS, cyst [side]."),
        ("?CNV +/- fluid; ?tear, e.g. soft", GIRL, "?CNV ± fluid; ?tear, e.g. soft."),
        ("drusen，myopia {age}", GIRL, "Drusen, myopia age."),
    ],
)
def test_age_sex_and_side_come_from_the_record_alone(description, record, expected):
    assert rewritten(description, record) == expected


def test_the_fellow_eye_stays_the_fellow_eye():
    assert rewritten("The left eye is normal", {"eye": "OS"}, eye="OD") == "The right eye is normal."


def test_the_paper_preset_has_slots_too():
    letters = resolve("captioner", "paper", slots=True)
    assert rewritten("A 19 year old girl.", {"age": 70, "sex": "male"}, letters) == "A 70 year old man."
    assert rewritten("A 67-year-old patient", {"age": 45}, letters) == "A 45 year old patient."


@given(
    st.lists(
        st.sampled_from(["19", "year", "old", "left", "right", "eye", "OD", "man", ",", "a"]), min_size=1
    )
)
def test_no_order_of_a_models_words_invents_a_patient(words):
    text = write_description(words, example(), DEFAULT)
    assert not re.search(r"(?i)\d[- ]year[- ]old|\b(left|right|OD|man)\b", text)


@given(st.text())
def test_any_text_comes_back_without_a_slot_mark(text):
    assert not re.search("[{}]", rewritten(text, NOBODY))


def test_an_unfinished_text_ends_at_a_clause():
    assert whole_clauses(["a", ".", "b", ",", "c"]) == ["a"]
    assert whole_clauses(["a", ",", "b", ",", "c"]) == ["a", ",", "b"]
    assert whole_clauses(["a", "b"]) == ["a", "b"]


def test_the_vocabulary_drops_rare_words_and_keeps_usual_spellings():
    vocabulary = Vocabulary.count([["Drusen", "on", "OCT"], ["Drusen", "OCT", "oct", "once"]], min_count=2)
    assert Vocabulary.from_bytes(vocabulary.to_bytes()).words == ("OCT", "drusen")
    assert vocabulary.encode(["oct", "once"]) == [4, UNKNOWN]


def test_a_batch_shifts_words_and_gives_a_cut_description_no_end():
    batch = CaptionExamples([[4], [4, 5, 6, 7]], max_words=3).batch([0, 1])
    assert batch.inputs["words"].tolist() == [[START, 4, 0], [START, 4, 5]]
    assert batch.targets.tolist() == [[4, END, 0], [4, 5, 6]]
    np.testing.assert_allclose(batch.weights, [[0.4, 0.4, 0], [0.4, 0.4, 0.4]])


def test_keywords_are_hidden_only_in_training():
    examples = CaptionExamples([[4]], 3, keywords={"k": np.array([1, 0])}, hide_keywords=0.25, repeats=2000)
    assert examples.batch(range(2000)).inputs["k"].all()
    assert examples.batch(range(2000), np.random.default_rng(0)).inputs["k"].mean() == pytest.approx(
        0.75, abs=0.03
    )


def test_chinese_is_learnt_by_character_and_written_without_spaces():
    text = "左眼杯盘比约0.7，未见出血。"
    words = description_words(example(text), DEFAULT)
    assert words == [*"左眼杯盘比约", "0.7", ",", *"未见出血"]
    assert write_description(words, example(), DEFAULT) == text
