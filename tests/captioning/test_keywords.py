"""The attention decoder on simulated eyes, with one diagnosis kept out of training altogether."""

import re
from dataclasses import replace

import numpy as np
import pytest

import retinacast
from retinacast.captioning import Captioner
from tests.caption_tables import TINY_ATTENTION
from tests.cohorts import read_rows, write_rows

pytestmark = pytest.mark.slow

HELD_OUT = "hard exudates"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    table = retinacast.simulate(tmp_path_factory.mktemp("cohort"), eyes=100, image_size=48).captions
    return [row | {"image": table.parent / row["image"]} for row in read_rows(table)]


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    table = write_rows(folder / "captions.csv", [row for row in rows if row["keywords"] != HELD_OUT])
    longer = {"epochs": 4, "min_epoch_examples": 512, "learning_rate": 0.02}
    return retinacast.train(
        table, folder / "run", model="captioner", preset="small", **TINY_ATTENTION | longer
    )


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.from_run(run)


@pytest.fixture(scope="module")
def drafts(run, captioner):
    """`drafts(keywords)` for some photographs of every finding."""
    examples = run.training_records()[::12]
    return lambda keywords, **how: captioner.describe(
        [replace(e, keywords=keywords) for e in examples], **how
    )


def test_a_diagnosis_that_training_never_showed_is_named_in_a_sentence(run, captioner, rows, tmp_path):
    assert "exudates" not in captioner.lexicon.words and "exudates" not in captioner.lexicon.keywords
    table = write_rows(tmp_path / "new.csv", [row for row in rows if row["keywords"] == HELD_OUT])
    found = retinacast.caption(run, table)
    assert len(found) >= 20
    assert np.mean([HELD_OUT in draft.text and " eye of " in draft.text for draft in found]) >= 0.9
    assert np.mean(["drusen" in draft.text or "haemorrhages" in draft.text for draft in found]) <= 0.1


def test_a_new_keyword_brings_in_no_finding_and_breaks_no_sentence(drafts):
    for draft in drafts("retinal detachment"):
        assert re.search(
            r"(shows|cup and|cup with) retinal detachment(\.| and a \w+ optic cup\.)$", draft.text
        )
    for alone, draft in zip(drafts("no lesions"), drafts("no lesions, retinal detachment"), strict=True):
        assert draft.text == f"{alone.text} Retinal detachment."
    assert {draft.text for draft in drafts("retinal haemorrhages, deep cup")} == {
        "Retinal haemorrhages and deep cup."
    }


def test_without_frames_the_decoder_copies_a_new_keyword_itself(captioner, drafts, monkeypatch):
    monkeypatch.setattr(captioner.lexicon.usage, "frames", [])
    assert np.mean([HELD_OUT in draft.text and " eye of " in draft.text for draft in drafts(HELD_OUT)]) >= 0.9
    for draft in drafts("drusen, no haemorrhage"):
        assert draft.text.lower().count("haemorrhage") == draft.text.lower().count("no haemorrhage") >= 1


def test_a_known_keyword_may_be_reworded_until_it_is_required(drafts):
    for draft in drafts("no lesions"):
        assert "a clear macula" in draft.text and "keywords left out: no lesions" in draft.flags
    for draft in drafts("no lesions", require_keywords=True):
        assert "no lesions" in draft.text.lower() and not any("left out" in flag for flag in draft.flags)


@pytest.mark.parametrize("keywords", ["drusen, no haemorrhage", "Haemorrhage: absent"])
def test_a_negation_stays_a_negation(drafts, keywords):
    for draft in drafts(keywords):
        text = draft.text.lower()
        assert text.count("haemorrhage") == text.count("no haemorrhage") >= 1, text


def test_several_new_keywords_keep_their_spelling_and_their_side(drafts):
    for draft in drafts("CNV; left homonymous hemianopia"):
        assert "CNV" in draft.text and "left homonymous hemianopia" in draft.text.lower()


def test_confidence_falls_for_strange_keywords(drafts):
    strange, usual = ([draft.confidence for draft in drafts(text)] for text in ("banana bicycle", "drusen"))
    assert max(strange) < 0.34 and min(usual) > 0.6


def test_a_draft_is_the_same_alone_or_in_a_table(run, captioner):
    keywords = ["macular hole", "", "drusen, no haemorrhage, vitreous opacities", "drusen " * 60]
    examples = [replace(e, keywords=text) for e, text in zip(run.training_records(), keywords, strict=False)]
    assert [captioner.describe([e])[0].text for e in examples] == [
        d.text for d in captioner.describe(examples)
    ]


def test_the_command_requires_keywords(run, rows, program):
    status, printed = program(
        "caption", run.folder, rows[0]["image"], "--keywords", "no lesions", "--require-keywords"
    )
    assert status == 0 and "no lesions" in printed.lower() and "left out" not in printed


def test_each_word_has_a_map_that_adds_up_to_one(run, captioner):
    for words, maps in captioner.attention(run.training_records()[:2]):
        assert maps.shape == (len(words), 2, 2)
        np.testing.assert_allclose(maps.sum(axis=(1, 2)), 1, atol=1e-5)


def test_the_report_shows_where_it_looked(run, tmp_path, browser, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Java's METEOR would double the time.
    retinacast.evaluate(run, out=tmp_path)
    monkeypatch.undo()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('alt="Where the decoder looked') == page.count('alt="The photograph') > 0
    assert "Where it looked" in browser.open_sound(tmp_path / "report.html").text
