"""What a draft may say, whatever a decoder writes. The candidates here are given, so no model is needed."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.captioning.keywords import Brief
from retinacast.data.records import CaptionExample, Photograph
from retinacast.data.text.keywords import parse_keywords
from retinacast.data.text.lexicon import Lexicon, Usage
from retinacast.data.text.words import Vocabulary, split_words, tidy
from retinacast.models.decoding import Hypothesis
from retinacast.settings import resolve

NOTE = "the {eye} eye shows soft drusen. IOP {number} mmHg, C/D {number}. NVD (-), RAPD -ve"
WORDS = Vocabulary(
    dict.fromkeys(
        split_words(
            f"{NOTE} no a blot haemorrhage normal fundus and target left 19 Mrs Wexirk ( ) {{fellow_eye}}"
        )
    )
)
KNOWN = ["drusen", "hemorrhage", "diabete", "no lesion"]


def brief(keywords, copies=False, require_all=False):
    usage = Usage(known=KNOWN, stated=["drusen"], copies=copies)
    return Brief(keywords, Lexicon(WORDS, WORDS, WORDS, usage, resolve("captioner")), require_all)


def drafted(keywords, *candidates, record=None, **how):
    told = brief(keywords, **how)
    found = [Hypothesis(tuple(told.line.encode(split_words(text), WORDS)), -1.0, True) for text in candidates]
    draft = told.draft(found if told.needs_decoder else ())
    text = told.write(draft, CaptionExample(Photograph(Path("a.jpg")), **record or {"eye": "OD"}))
    return text, told.flags(draft, text)


@pytest.mark.parametrize(
    ("typed", "keywords"),
    [
        (
            "Soft Drusen; CNV (C/D 0,7, suspect),tear\nscar.",
            ["Soft Drusen", "CNV (C/D 0,7, suspect)", "tear", "scar"],
        ),
        ("glaucoma, IOP: 45, RAPD +, drusen (mother)", ["glaucoma", "IOP: 45", "RAPD +", "drusen (mother)"]),
        ("hole, no drusen, tear or scar; naevus", ["hole", "no drusen, tear or scar", "naevus"]),
        ("(-) drusen, tear", ["(-) drusen, tear"]),
        ("drusen, tear absent; hole", ["drusen, tear absent", "hole"]),
        ("negative: drusen; haemorrhage", ["negative: drusen; haemorrhage"]),
        ("haemorrhage; resolved", ["haemorrhage; resolved"]),
        ("haemorrhage, left eye", ["haemorrhage, left eye"]),
        ("haemorrhage, LE", ["haemorrhage, LE"]),
        ("glaucoma, aunt; hole", ["glaucoma, aunt; hole"]),
        ("❌ drusen, tear", ["❌ drusen, tear"]),
        ("(FHx) cataract, glaucoma", ["(FHx) cataract, glaucoma"]),
        ("青光眼，白内障", ["青光眼", "白内障"]),
        (" ,; ", []),
    ],
)
def test_keywords_are_split_only_where_that_keeps_their_meaning(typed, keywords):
    assert [keyword.text for keyword in parse_keywords(typed)] == keywords


@pytest.mark.parametrize(
    "typed",
    [
        "CNV cannot be excluded",
        "retinal tear not ruled out",
        "CNV (not excluded)",
        "no haemorrhage, drusen in one or both eyes",
        "no drusen, cup 0.7 or larger",
        "RAPD +",
        "RAPD -",
        "(-) drusen",
        "drusen (-) haemorrhage (-)",
        "negative: drusen, haemorrhage",
        "haemorrhage (left eye)",
        "drusen (mother)",
        "↑IOP",
    ],
)
@pytest.mark.parametrize("copies", [False, True])
def test_shorthand_is_kept_from_the_decoder_and_stands_as_typed(typed, copies):
    assert brief(typed, copies).shown == []
    *own, last = drafted(typed, NOTE, copies=copies)[0].removesuffix(".").rsplit(". ", 1)
    assert (
        last == typed and "drusen" not in "".join(own) and ("RAPD" in typed) <= ("RAPD" not in "".join(own))
    )


@pytest.mark.parametrize(
    ("typed", "candidates", "expected"),
    [
        (
            "drusen, IOP 45",
            [NOTE],
            "The right eye shows soft drusen. IOP 45 mmHg, C/D [number]. NVD (-), RAPD -ve.",
        ),
        ("drusen, IOP 6 kPa", [NOTE], "The right eye shows soft drusen. NVD (-), RAPD -ve. IOP 6 kPa."),
        ("drusen, IOP 45", ["drusen. target IOP {number}"], "Drusen. IOP 45."),
        ("drusen, IOP 45", ["drusen. {fellow_eye} eye, IOP {number}"], "Drusen. IOP 45."),
        (
            "drusen, RAPD +",
            [NOTE],
            "The right eye shows soft drusen. IOP [number] mmHg, C/D [number]. RAPD +.",
        ),
        (
            "drusen; (-) haemorrhages",
            ["drusen and a blot haemorrhage", "soft drusen"],
            "Soft drusen. (-) haemorrhages.",
        ),
        ("drusen; (-) haemorrhages", ["drusen and a blot haemorrhage"], "drusen. (-) haemorrhages."),
        ("haemorrhage", ["no haemorrhage", "a blot haemorrhage"], "A blot haemorrhage."),
        ("haemorrhage", ["no blot haemorrhage. IOP {number}"], "haemorrhage."),
        ("drusen", ["normal fundus"], "drusen."),
        ("diabetes", ["normal fundus"], "Normal fundus."),
        ("diabetes, macular hole", ["normal fundus"], "diabetes. macular hole."),
        ("IOP 45", [NOTE], "IOP 45 mmHg, C/D [number]. NVD (-), RAPD -ve."),
        ("macular hole", [NOTE], "macular hole."),
        ("drusen, CNV?", ["soft drusen"], "Soft drusen. CNV?"),
        ("", ["Mrs. Wexirk, IOP 19 ( left eye"], "[name], IOP [number] ([side] eye)."),
    ],
)
def test_a_draft_agrees_with_its_keywords(typed, candidates, expected):
    assert drafted(typed, *candidates)[0] == expected


@given(
    st.characters(categories=["S", "P"], exclude_characters=".,;。、，；").filter(
        lambda mark: tidy(mark) == mark
    ),
    st.sampled_from(["drusen {}", "{} drusen", "drusen{}", "({}) drusen"]),
)
def test_no_mark_lets_a_keyword_pass_for_a_known_one(mark, form):
    text, _ = drafted(typed := form.format(mark), NOTE)
    assert typed in text and "soft drusen" not in text


def test_a_copied_keyword_keeps_its_spelling_and_is_never_denied_or_qualified():
    assert (
        drafted("Macular Hole", "the eye shows macular hole", copies=True)[0] == "The eye shows Macular Hole."
    )
    for candidate in ("no drusen and no macular hole", "soft macular hole", "a macular hole (-)"):
        assert drafted("Macular Hole", candidate, copies=True)[0] == "Macular Hole."


def test_the_search_may_write_a_new_keywords_words_only_in_the_keyword():
    rules = brief("blot scar", copies=True).rules
    blot, scar = WORDS.encode(["blot"])[0], len(WORDS) + 2
    assert rules.required == ((blot, scar),) and set(rules.reserved) == {blot, scar}
    assert WORDS.encode(["shows"])[0] in rules.openers and WORDS.encode(["no"])[0] not in rules.openers


def test_a_known_keyword_may_be_reworded_until_it_is_required():
    assert drafted("no lesions", "normal fundus") == ("Normal fundus.", ["keywords left out: no lesions"])
    assert drafted("no lesions", "normal fundus", require_all=True) == ("Normal fundus. no lesions.", [])
    assert drafted("drusen", "soft drusen", require_all=True) == ("Soft drusen.", [])
    assert drafted("diabetes", "normal fundus")[1] == [
        "keywords left out: diabetes",
        "called normal despite: diabetes",
    ]


FORMS = (
    "(-) {}|{} -|{} -ve|{} +|?{}|{} (mother)|{} (left eye)|no {}|{} cannot be excluded|↑{}|{} 45|{} 0.7 mm"
)
FINDINGS = ["haemorrhage", "IOP", "RAPD", "NVD"]
decoder_words = st.lists(st.sampled_from([*WORDS.words, ".", ".", "drusen", "IOP"]), min_size=1, max_size=14)


@given(
    st.dictionaries(st.sampled_from(FINDINGS), st.sampled_from(FORMS.split("|")), min_size=1),
    st.lists(decoder_words.map(" ".join), min_size=1, max_size=3),
    st.booleans(),
)
def test_whatever_the_decoder_writes_new_keywords_stand_as_typed_and_no_fact_is_added(
    forms, candidates, copies
):
    typed = [form.format(finding) for finding, form in forms.items()]
    text, flags = drafted("; ".join(["drusen", *typed]), *candidates, copies=copies, record={"age": None})
    for keyword in typed:
        assert keyword in text
        text = text.replace(keyword, "", 1)
    assert "drusen" in text.lower() and not re.search(r"(?i)\bno (\w+ )?drusen", text)
    assert not re.search(rf"(?i)\d|\bleft\b|Mrs\.? Wexirk|{'|'.join(forms)}", text)
    assert not any("contradicted" in flag for flag in flags)
