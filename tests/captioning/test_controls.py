import csv
from pathlib import Path

import numpy as np
import pytest

from retinacast.captioning.evaluation.checks import Check, check_caption, check_rates, known_findings
from retinacast.captioning.evaluation.controls import (
    commonest_descriptions,
    keywords_after_opening,
    nearest_descriptions,
    with_shuffled_images,
)
from retinacast.captioning.evaluation.metrics import score_captions
from retinacast.data.records import CaptionExample, Photograph
from retinacast.reporting.bootstrap import Resampling


def example(keywords="", description="", image="a.png", **record):
    return CaptionExample(Photograph(Path(image)), keywords, description, **record)


TRAINING = [
    example("diabetes, other", "mild retinopathy"),
    example("diabetes, other", "laser spots"),
    example("Other; diabetes", "Laser spots."),
    *[example("normal", "normal fundus")] * 3,
]


def test_the_commonest_description_ignores_case_and_keyword_order():
    asked = [example("other, DIABETES"), example("never seen")]
    assert commonest_descriptions(TRAINING, asked) == ["laser spots", "normal fundus"]


def test_the_keywords_follow_the_commonest_five_opening_words():
    training = [
        example("", "The left eye plainly shows drusen", eye="OS"),
        example("", "the right eye plainly shows a scar", eye="OD"),
        example("", "Normal fundus"),
    ]
    asked = [example("macular hole", eye="OD")]
    assert keywords_after_opening(training, asked) == ["The right eye plainly shows macular hole"]


def test_a_borrowed_description_takes_age_sex_and_side_from_the_record():
    training = [example("", "The left eye of a 70-year-old man {sic}", eye="OS")]
    asked = [example(age=45, sex="female", eye="OD")]
    assert commonest_descriptions(training, asked) == ["The right eye of a 45-year-old woman (sic)"]


def test_the_commonest_description_gets_its_known_share_of_odir(shared):
    with (shared / "odir/captions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    training, test = (
        [example(row["keywords"], row["description"]) for row in rows if row["split"] == split]
        for split in ("train", "test")
    )
    scores = score_captions(
        commonest_descriptions(training, test), [e.description for e in test], meteor=False
    )
    assert scores.exact_match.value == pytest.approx(0.598, abs=0.001)


def test_the_nearest_photograph_is_sought_among_the_closest_keywords():
    known, asked, features = np.eye(6), [example("diabetes")], np.array([[0.5, 0, 0, 0, 0, 1]])
    assert nearest_descriptions(TRAINING, known, asked, features) == ["mild retinopathy"]


@pytest.mark.parametrize("count", [2, 3, 10])
def test_shuffling_gives_every_row_another_rows_photograph(count):
    examples = [example(str(number), image=f"{number}.png") for number in range(count)]
    shuffled = with_shuffled_images(examples)
    assert {e.photograph for e in shuffled} == {e.photograph for e in examples}
    for before, after in zip(examples, shuffled, strict=True):
        assert before.keywords == after.keywords and before.photograph != after.photograph


def test_findings_are_keywords_and_recurring_short_phrases():
    prose = [example("", "In addition, the disc is pale and its margin is sharp")] * 2
    assert known_findings(TRAINING + prose) == {"diabetes", "other", "normal", "laser spots", "normal fundus"}


def test_a_caption_is_checked_for_keywords_side_and_findings():
    truth = example("diabetes, myopia", "Diabetic retinopathy in the left eye")
    findings = frozenset({"diabetes", "laser", "laser spots", "drusen"})
    assert check_caption("Diabetic laser spot, right eye", truth, findings) == (2, 1, True, ("laser spots",))
    assert check_caption("Retinopathy OS", truth, findings) == (2, 0, False, ())
    assert check_caption("The [side] eye", truth, findings).wrong_side is None
    assert check_caption("The left eye", example(eye="OD"), findings).wrong_side


def test_rates_count_only_what_can_be_checked():
    checks = [Check(3, 1, True, ("drusen",)), Check(1, 1, False, ()), Check(0, 0, None, ())]
    rates = check_rates(checks, Resampling(["a", "b", "c"]), any_findings=True)
    assert [rate.value for rate in rates.values()] == pytest.approx([2 / 4, 1 / 2, 1 / 3])
    nothing = check_rates(checks[2:], Resampling(["c"]), any_findings=False)
    assert all(rate.value is None and rate.note for rate in nothing.values())
