import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.records import CaptionExample, Photograph
from retinacast.data.text.privacy import Redactor
from retinacast.data.text.slots import fill_slots, mark_slots
from retinacast.data.text.words import Vocabulary, as_sentences, join_words, split_words, tidy, whole_clauses
from retinacast.settings import resolve

DEFAULT, PAPER = resolve("captioner"), resolve("captioner", "paper")
GIRL = {"age": 8, "sex": "female", "eye": "OS"}


def example(description="", patient_id=None, **record):
    return CaptionExample(Photograph(Path("a.jpg")), description=description, patient_id=patient_id, **record)


def rewritten(text, record=None, photographed=None):
    """As a model that had learnt the text by heart would write it for another record."""
    words = split_words(mark_slots(tidy(text), photographed))
    return as_sentences(fill_slots(join_words(words), example(**record or {})))


def redacted(notes, **settings):
    """Each note is one patient's."""
    examples = [example(note, str(number)) for number, note in enumerate(notes)]
    redactor = Redactor(examples, resolve("captioner", **settings))
    return [fill_slots(join_words(redactor.common_words(each))) for each in examples]


def test_the_paper_keeps_letters_and_the_default_keeps_signs_and_the_places_of_numbers():
    text = "C/D 0.7, NVD (-); RAPD -ve, ↑IOP"
    assert Redactor([], PAPER).words(text) == ["c", "d", "nvd", "rapd", "ve", "iop"]
    assert Redactor([], DEFAULT).words(text) == [
        "C/D",
        "{number}",
        ",",
        "NVD",
        "(-)",
        ";",
        "RAPD",
        "-ve",
        ",",
        "↑IOP",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "NVD (-), RAPD -ve, NVE (+), cells ++, RAPD -, RAPD+.",
        "?CNV ± fluid; tear?, ↓vision → laser, e.g. focal.",
        "Glaucoma (mother) [sic].",
        "T2-weighted MR of L4-5, type 2 diabetes, HbA1c, mild DR. Macula flat on OCT.",
        "左眼黄斑未见出血，OCT正常。",
        "ขั้วประสาทตาซีด.",
        "시신경 유두 창백.",
    ],
)
def test_text_without_facts_comes_back_as_it_was_written(text):
    assert rewritten(text) == text


@pytest.mark.parametrize(
    ("text", "record", "expected"),
    [
        ("A 67-year-old man, right eye.", GIRL, "An 8-year-old girl, left eye."),
        ("A 67-year-old man, right eye.", {}, "A [age]-year-old [sex], [side] eye."),
        ("45 y/o WM with drusen OD", GIRL, "8-year-old female with drusen OS."),
        ("Male aged 30. His macula is flat.", {}, "[sex] aged [age]. The patient's macula is flat."),
        ("Right eye worse than left eye", GIRL, "Left eye worse than right eye."),
        ("Mass in the right kidney", GIRL, "Mass in the [side] kidney."),
        ("IS/OS loss 2 months after laser", GIRL, "IS/OS loss [number] months after laser."),
        ("A 3-week-old vitreous haemorrhage", GIRL, "A [number]-week-old vitreous haemorrhage."),
        ("A 3-week-old with a scar", GIRL, "An 8-year-old with a scar."),
        ("Scar left by laser at the OD margin", GIRL, "Scar left by laser at the OD margin."),
        ("Sex: M. Drusen R/E, cyst (R)", GIRL, "Sex: female. Drusen OS, cyst ([side])."),
        ("drusen，myopia {age}", GIRL, "Drusen, myopia age."),
        ("IOP20mmHg, VA 6/12, -6.5 D", GIRL, "IOP [number] mmHg, VA [number], [number] D."),
        ("IOP R18 L20, T21, NS2+", GIRL, "IOP R [number] L [number], T [number], NS [number]+."),
        ("Two tears, grade III, 2+ cells", GIRL, "[number] tears, grade [number], [number]+ cells."),
        ("杯盘比约0.7，未见出血。", {}, "杯盘比约[number]，未见出血。"),
    ],
)
def test_facts_come_from_the_record_alone(text, record, expected):
    assert rewritten(text, record) == expected


def test_the_fellow_eye_stays_the_fellow_eye():
    assert rewritten("The left eye is normal", {"eye": "OS"}, photographed="OD") == "The right eye is normal."


SPELLINGS = {
    "date": "23/09/2020|9-23-20|2020-09-23|23.09.2020|23 Sep 2020|23-SEP-20|"
    "23rd of September|Sept. 23, 2020|"
    "September 2020|09/2020|2020|Monday|2020年9月23日",
    "id": "8997759|AB-123456|H1234567|943 476 5919|ann@example.org",
    "name": "Mrs. Wexirk|Mr White|Ms Anna de Vries|Dr J. K. O'Neil-Smith|mrs. young|"
    "Prof. Dr. Müller|Mr. SMITH|DR. OKAFOR|mr khan|dr anna patel|MRS ANN LEE|Dr He",
}


@pytest.mark.parametrize(("kind", "text"), [(k, t) for k, each in SPELLINGS.items() for t in each.split("|")])
def test_an_identifier_is_one_slot_however_it_is_spelt(kind, text):
    assert mark_slots(tidy(f"Copy to {text}, with thanks")) == f"Copy to {{{kind}}}, with thanks"


@given(st.text())
def test_any_text_comes_back_without_a_slot_mark(text):
    assert not re.search("[{}]", rewritten(text))


NOTES = [
    "{}, MRN 4455. White spots at the macula",
    "{} attended today. White spots at the macula",
    "White spots at the macula, discussed with {} today",
    "White spots at the macula - {}",
    "White spots at the macula. {} reviewed the scan",
    "Patient: {}. White spots at the macula",
    "White spots at the macula. Signed by {}",
]
names = st.from_regex(r"[QXZ][a-z]{2}[qxz]", fullmatch=True)


@given(st.sampled_from(NOTES), st.lists(names, min_size=1, max_size=2))
def test_a_name_without_a_title_is_a_slot_though_it_stands_in_every_note(note, name):
    assert set(redacted([note.format(" ".join(name))] * 8)) == {note.format("[name]").replace("4455", "[id]")}


@given(st.lists(names, min_size=6, max_size=6, unique=True), st.sampled_from([str, str.lower, str.upper]))
def test_a_name_of_few_patients_is_in_no_vocabulary_however_many_notes_have_it(people, spell):
    examples = [example(f"{spell(name)} has drusen", name) for name in people for _ in range(6)]
    assert Vocabulary.count(map(Redactor(examples, DEFAULT).common_words, examples)).words == (
        "drusen",
        "has",
    )


@pytest.mark.parametrize(
    ("note", "name"),
    [
        ("DRUSEN. REFER TO {}", "MR KHAN"),
        ("{}, WITH DRUSEN", "MR JOHN SMITH"),
        ("Drusen. Attending: {}", "Okafor"),
        ("Drusen, discussed with {}", "al-Hassan"),
        ("Drusen, discussed with {}", "d'Souza"),
    ],
)
def test_a_name_in_every_note_is_a_slot_in_other_spellings(note, name):
    assert redacted([note.format(name)] * 8)[0] == note.format("[name]")


@pytest.mark.parametrize(
    "note",
    ["Disc pink\nNo NVD", "Disc pink, Possible CNV", "Disc pink, Mother has POAG", "Pt: denies any flashes"],
)
def test_a_denial_or_a_doubt_is_never_taken_for_a_name(note):
    assert redacted([note] * 8)[0] == tidy(note)


def test_a_name_that_is_also_a_word_goes_and_the_word_stays():
    notes = ["The spots are white"] * 6 + ["White. The spots are white", "The spots, White, are white"]
    assert redacted(notes)[-2:] == ["[word]. The spots are white", "The spots, [word], are white"]


def test_a_doctors_name_that_is_also_a_common_word_goes():
    notes = ["The spots are white"] * 10 + ["The spots are white, says White"] * 5
    assert redacted(notes)[-1] == "The spots are white, says [name]"


def test_capitalised_terms_stay_and_a_setting_keeps_any_other():
    notes = ["A break in Bruch's membrane, Cotton Wool Spots, and the Left eye on Optos"] * 5
    kept = "A break in Bruch's membrane, Cotton Wool Spots, and the [side] eye on {}"
    assert redacted(notes)[0] == kept.format("[name]")
    assert redacted(notes, not_names=["optos"])[0] == kept.format("Optos")


def test_without_patients_distinct_descriptions_count():
    examples = [example("zebra drusen")] * 9 + [example(f"drusen {number}") for number in range(4)]
    assert Redactor(examples, DEFAULT).common_words(examples[0]) == ["<unk>", "drusen"]


def test_an_unfinished_text_ends_at_a_clause():
    assert whole_clauses(["a", ".", "b", ",", "c"]) == ["a"]
    assert whole_clauses(["a", ",", "b", ",", "c"]) == ["a", ",", "b"]
    assert whole_clauses(["a", "b"]) == ["a", "b"]


def test_the_vocabulary_drops_rare_words_and_keeps_usual_spellings():
    vocabulary = Vocabulary.count([["Drusen", "on", "OCT"], ["Drusen", "OCT", "oct", "once"]], min_count=2)
    assert vocabulary.words == ("OCT", "drusen")
    assert vocabulary.encode(["oct", "once"]) == [4, 3]
