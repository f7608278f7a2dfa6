import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from retinacast.captioning.controls import Checker, Controls, check_rates, with_shuffled_images
from retinacast.captioning.evaluate import finding_places
from retinacast.captioning.metrics import score_captions
from retinacast.data.records import CaptionExample, Photograph
from retinacast.reporting.bootstrap import Resampling
from retinacast.settings import resolve

DEFAULT, PAPER = resolve("captioner"), resolve("captioner", "paper")


def example(keywords="", description="", patient_id=None, image="a.png", **record):
    return CaptionExample(Photograph(Path(image)), keywords, description, patient_id, **record)


def of_five_patients_each(*examples):
    return [replace(each, patient_id=f"{row}-{n}") for n in range(5) for row, each in enumerate(examples)]


TRAINING = of_five_patients_each(
    example("diabetes, other", "mild retinopathy"),
    example("diabetes, other", "laser spots"),
    example("Other; diabetes", "Laser spots."),
    *[example("normal", "normal fundus")] * 3,
)


def test_the_commonest_description_ignores_case_and_keyword_order():
    asked = [example("other, DIABETES"), example("never seen")]
    assert Controls(TRAINING, DEFAULT).commonest(asked) == ["laser spots", "normal fundus"]


def test_the_keywords_follow_the_commonest_five_opening_words():
    training = [
        example("", "The left eye plainly shows drusen", eye="OS"),
        example("", "the right eye plainly shows a scar", eye="OD"),
        example("", "Normal fundus"),
    ]
    asked = [example("macular hole", eye="OD")]
    assert Controls(of_five_patients_each(*training), DEFAULT).opening(asked) == [
        "The right eye plainly shows macular hole"
    ]


def test_a_borrowed_description_has_no_ones_details_except_under_the_papers_rules():
    note = "Mr Wexirk, a 70-year-old man: left eye, IOP 19"
    training = [example("rare", f"{note}, zebra", "1", eye="OS"), *of_five_patients_each(example("", note))]
    asked = [example("rare", age=45, sex="female", eye="OD")]
    expected = "[name], a 45-year-old woman: right eye, IOP [number], [word]"
    assert Controls(training, DEFAULT).commonest(asked) == [expected]
    assert Controls(training, PAPER).commonest(asked) == [f"{note}, zebra"]


def test_the_commonest_description_gets_its_known_share_of_odir(shared):
    with (shared / "odir/captions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    training, test = (
        [
            example(row["keywords"], row["description"], row["patient_id"])
            for row in rows
            if row["split"] == split
        ]
        for split in ("train", "test")
    )
    scores = score_captions(
        Controls(training, DEFAULT).commonest(test), [e.description for e in test], meteor=False
    )
    assert scores.estimates["exact_match"].value == pytest.approx(0.598, abs=0.001)


def test_the_nearest_photograph_is_sought_among_the_closest_keywords():
    known, asked, features = np.eye(6), [example("diabetes")], np.array([[0.5, 0, 0, 0, 0, 1]])
    assert Controls(TRAINING, DEFAULT).nearest(asked, features, np.tile(known, (5, 1))) == [
        "mild retinopathy"
    ]


@pytest.mark.parametrize("count", [2, 3, 10])
def test_shuffling_gives_every_row_another_rows_photograph(count):
    examples = [example(str(number), image=f"{number}.png") for number in range(count)]
    shuffled = with_shuffled_images(examples)
    assert {e.photograph for e in shuffled} == {e.photograph for e in examples}
    for before, after in zip(examples, shuffled, strict=True):
        assert before.keywords == after.keywords and before.photograph != after.photograph


def test_findings_are_keywords_and_recurring_short_phrases():
    prose = [example("", "In addition, the disc is pale and its margin is sharp")] * 2
    expected = {"diabetes", "other", "normal", "laser spots", "normal fundus", "mild retinopathy"}
    assert Checker(TRAINING, prose, DEFAULT).findings == expected


SOUND = "The left eye of a 60-year-old woman has laser spots on T2. IOP 45 mmHg, C/D [number]. (-) drusen."


@pytest.mark.parametrize(
    ("old", "new", "risen"),
    [
        ("[number]", "0.4", {"invented_number"}),
        ("60-year", "61-year", {"invented_number"}),
        ("has laser", "has two laser", {"invented_number"}),
        ("has laser", "has no laser", {"keyword_contradicted"}),
        ("spots on", "spots and soft drusen on", {"keyword_contradicted"}),
        ("(-) drusen", "Drusen", {"keyword_contradicted"}),
        ("left", "right", {"wrong_side"}),
        ("on T2", "like a zebra", {"private_word"}),
        ("The left", "Mrs Wexirk. The left", {"private_word"}),
        ("on T2", "and mild retinopathy", {"unsupported_finding"}),
    ],
)
def test_each_count_rises_on_its_own_planted_fault(old, new, risen):
    truth = example(
        "laser spots; IOP 45; (-) drusen", "Laser spots, (-) drusen", age=60, sex="female", eye="OS"
    )
    checker = Checker([*TRAINING, *[example("", "zebra", "one")] * 9], [truth], DEFAULT)

    def faults(caption):
        rates = check_rates([checker.check(caption, truth)], Resampling(["a"]))
        return {name for name, rate in rates.items() if rate.value and name != "keywords_reached"}

    assert faults(SOUND) == set()
    assert faults(SOUND.replace(old, new)) == risen


def test_rates_count_only_what_can_be_checked():
    rows = {
        "Drusen, right eye": example("drusen, scar, tear", eye="OS"),
        "Scar OS": example("scar", eye="OS"),
        "The [side] eye": example(),
    }
    checker = Checker([], list(rows.values()), DEFAULT)
    rates = check_rates([checker.check(*row) for row in rows.items()], Resampling(["a", "b", "c"]))
    assert (rates["keywords_reached"].value, rates["wrong_side"].value) == (2 / 4, 1 / 2)
    assert rates["private_word"].value is None and "table trained on" in rates["private_word"].note


def test_the_gallery_maps_the_longest_finding_and_the_words_that_lead_to_it():
    words = ["The", "eye", "shows", "a", "few", "hard", "exudates", "and", "a", "cup"]
    assert finding_places(words, {"exudates", "hard exudates"}) == ([2, 3, 4, 5, 6], ["hard exudates"])
    assert finding_places(words[:2], {"drusen"}) == ([0, 1], [])
