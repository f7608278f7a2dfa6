"""Runs saved in format 1, on simulated data. Users hold such runs, so they are never to be made again."""

from pathlib import Path

import pytest

from retinacast import Run, caption
from tests.cohorts import read_rows, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1"
FIRST, LATER = SAVED / "captioner", SAVED / "57ad926"


@pytest.fixture(scope="module")
def first():
    return Run.open(FIRST / "run")


def assert_as_saved(captions, expected):
    assert [draft.text for draft in captions] == [row["caption"] for row in expected]
    assert [draft.confidence for draft in captions] == pytest.approx(
        [float(row["confidence"]) for row in expected], abs=1e-3
    )
    for draft, row in zip(captions, expected, strict=True):  # Today's checks may add to them.
        assert row["flags"] in "; ".join(draft.flags)


def test_a_run_of_the_first_release_gives_the_captions_that_it_gave(first):
    assert_as_saved(caption(first, FIRST / "table.csv"), read_rows(FIRST / "expected.csv"))


def test_a_run_with_the_attention_decoder_gives_the_captions_that_it_gave():
    captions = caption(LATER / "attention", LATER / "simulated" / "keywords.csv")
    assert_as_saved(captions, read_rows(LATER / "attention-drafts.csv"))


def test_a_saved_run_gets_todays_rules_and_checks(first, tmp_path):
    typed = ["drusen", "drusen; RAPD -", "no drusen", "(-) drusen", "drusen (mother)"]
    rows = [{"image": FIRST / f"simulated-{n}.png", "keywords": text} for n in (1, 2) for text in typed]
    for draft in caption(first, write_rows(tmp_path / "table.csv", rows)):
        if draft.keywords.startswith("drusen") and "(" not in draft.keywords:
            assert ("soft drusen" in draft.text) != ("keywords left out: drusen" in draft.flags)
            assert draft.text.endswith(" RAPD -.") == ("RAPD" in draft.keywords)
        else:
            assert draft.text.endswith(f"{draft.keywords}.") and draft.text.count("drusen") == 1
