"""The attention decoder, on a fixed list of keywords and on keywords that are mostly new."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import retinacast
from retinacast.captioning.captioner import Captioner
from retinacast.data.sources import read_captions
from tests.caption_tables import TINY_ATTENTION
from tests.cohorts import read_rows, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "57ad926"


@pytest.fixture(scope="module")
def run():
    return retinacast.Run.open(SAVED / "attention")


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.from_run(run)


@pytest.fixture(scope="module")
def examples():
    return read_captions(SAVED / "simulated" / "captions.csv").records[:8]


@pytest.fixture(scope="module")
def drafts(examples, captioner):
    return lambda keywords, **how: captioner.describe(
        [replace(e, keywords=keywords) for e in examples], **how
    )


def test_a_new_keyword_brings_in_no_finding_and_breaks_no_sentence(drafts):
    for alone, draft in zip(drafts("drusen"), drafts("drusen, retinal detachment"), strict=True):
        assert draft.text == f"{alone.text} retinal detachment."
    assert {draft.text for draft in drafts("retinal detachment")} == {"retinal detachment."}
    assert {draft.text for draft in drafts("drusen, deep cup")} == {"drusen. deep cup."}


def test_beside_a_reading_the_decoder_describes_the_photograph_but_adds_no_listed_finding(drafts):
    texts = [draft.text for draft in drafts("RAPD +")]
    assert all(text.endswith("RAPD +.") for text in texts) and any("optic cup" in text for text in texts)
    assert not any(finding in text for text in texts for finding in ("drusen", "exudates", "haemorrhages"))


def test_confidence_is_the_models_own_times_the_share_of_words_that_it_has(drafts):
    for alone, draft in zip(drafts("drusen"), drafts("drusen, banana bicycle"), strict=True):
        assert alone.confidence > 0.6 and draft.confidence == pytest.approx(alone.confidence * 2 / 4)
    assert {draft.confidence for draft in drafts("banana bicycle")} == {0}


def test_a_draft_is_the_same_alone_or_in_a_table(examples, captioner):
    keywords = [
        "macular hole",
        "",
        "drusen, no haemorrhage, vitreous opacities",
        "drusen " * 60,
        "no lesions",
    ]
    examples = [replace(e, keywords=text) for e, text in zip(examples, keywords, strict=False)]
    assert [captioner.describe([e])[0].text for e in examples] == [
        d.text for d in captioner.describe(examples)
    ]


def test_the_command_requires_keywords(run, examples, program):
    photograph = examples[0].photograph.path
    status, printed = program(
        "caption", run.folder, photograph, "--keywords", "no lesions", "--require-keywords"
    )
    assert status == 0 and "optic cup" in printed and ". no lesions." in printed and "left out" not in printed


def test_an_unusable_photograph_gets_a_draft_only_if_trusted_or_of_a_kind_that_training_had(
    run, examples, tmp_path
):
    Image.open(examples[0].photograph.path).convert("L").save(grey := tmp_path / "grey.png")
    Image.new("RGB", (64, 64)).save(black := tmp_path / "black.png")
    table = write_rows(
        tmp_path / "table.csv", [{"image": path, "keywords": "drusen"} for path in (grey, black)]
    )
    assert [bool(draft.text) for draft in retinacast.caption(run, table)] == [True, False]
    trusting = retinacast.TableOptions(trust_photographs=True)
    (draft,) = retinacast.caption(run, black, keywords="drusen", options=trusting)
    assert "drusen" in draft.text and "a black frame" in draft.flags


def test_each_word_has_a_map_that_adds_up_to_one(examples, captioner):
    for words, maps in captioner.attention(examples[:2]):
        assert maps.shape == (len(words), 2, 2) and len(words) > 10
        np.testing.assert_allclose(maps.sum(axis=(1, 2)), 1, atol=1e-5)


@pytest.mark.slow
def test_the_report_shows_where_it_looked(run, tmp_path, browser, monkeypatch):
    rows = read_rows(SAVED / "simulated" / "captions.csv")[:6]
    rows = [row | {"image": SAVED / "simulated" / row["image"]} for row in rows]
    monkeypatch.setenv("PATH", "")  # Java's METEOR would double the time.
    monkeypatch.setattr("retinacast.reporting.held_out.seen_in_training", lambda *_, **__: frozenset())
    metrics = retinacast.evaluate(run, write_rows(tmp_path / "table.csv", rows), out=tmp_path / "report")
    monkeypatch.undo()
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert page.count('alt="Where the decoder looked') == page.count('alt="The photograph') > 0
    assert "Where it looked" in browser.open_sound(tmp_path / "report" / "report.html").text
    assert any("holds training text" in warning for warning in metrics["warnings"])


@pytest.mark.slow
def test_a_model_that_met_many_rare_keywords_copies_a_new_one_into_its_sentence(examples, tmp_path):
    names = ["".join(letters) + "ine" for letters in itertools.product("bdgk", "aeiou", "lmr")]
    rows = [
        {
            "image": examples[number % 8].photograph.path,
            "split": "validation" if number % 8 == 7 else "train",
            "keywords": f"{name} {name[::-1]}",
            "description": f"The photograph shows {name} {name[::-1]} near the disc.",
        }
        for number, name in enumerate(names)
    ]
    settings = TINY_ATTENTION | {"epochs": 4, "min_epoch_examples": 256, "learning_rate": 0.02}
    settings |= {"image_encoder": "none", "keyword_encoder": "bag-of-words"}
    table = write_rows(tmp_path / "captions.csv", rows)
    run = retinacast.train(table, tmp_path / "run", model="captioner", preset="small", **settings)
    (draft,) = retinacast.caption(run, rows[0]["image"], keywords="Macular Hole; (-) drusen")
    assert draft.text == "The photograph shows Macular Hole near the disc. (-) drusen."
