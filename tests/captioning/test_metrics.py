import os
import shutil
from pathlib import Path

import nltk
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu

from retinacast.captioning import metrics
from retinacast.captioning.metrics import normalise, score_captions
from retinacast.reporting.bootstrap import Resampling

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
sentences = st.lists(st.sampled_from(["disc", "cup", "pale", "0.7"]), min_size=1, max_size=9).map(" ".join)


@pytest.fixture(scope="module")
def published(shared):
    captions, *references = (
        (shared / "reference/nlg-eval" / name).read_text().splitlines()
        for name in ("hyp.txt", "ref1.txt", "ref2.txt")
    )
    return score_captions(captions, list(zip(*references, strict=True)))


def test_scores_match_the_published_ones(published):
    names = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider")
    expected = [0.55, 0.428174, 0.284043, 0.201143, 0.522104, 1.242192]
    assert [published.estimates[name].value for name in names] == pytest.approx(expected, abs=1e-6)
    assert published.estimates["bleu_avg"].value == pytest.approx(np.mean(expected[:4]), abs=1e-6)


@needs_java
def test_meteor_matches_the_published_one(published):
    assert published.estimates["meteor"].value == pytest.approx(0.295797, abs=1e-6)


@needs_java
def test_awkward_captions_are_scored_by_the_same_java():
    assert (
        score_captions(["Pale\ndisc ||| OD"] * 2, ["pale ||| disc\r\nod"] * 2).estimates["meteor"].value == 1
    )
    started = metrics._start_java.cache_info().misses
    assert score_captions(["", "|||", "视盘"], ["pale disc"] * 3).estimates["meteor"].value == 0
    assert metrics._start_java.cache_info().misses == started


def test_the_2005_meteor_is_equation_15_with_synonyms():
    score = score_captions(["pale macular blot"], ["pale macular spot seen"]).estimates["meteor_2005"]
    if score.value is None:
        pytest.skip(score.note)
    precision, recall = 1, 3 / 4
    assert score.value == pytest.approx(10 * precision * recall / (recall + 9 * precision) * (1 - 0.5 / 3**3))


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script")
@pytest.mark.parametrize("java", ["absent", "broken"])
def test_without_java_or_wordnet_the_others_come_out(java, tmp_path, monkeypatch):
    if java == "broken":
        Path(tmp_path, "java").write_text("#!/bin/sh\nexit 1\n")
        Path(tmp_path, "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(nltk.data, "path", [])
    unloaded = nltk.corpus.LazyCorpusLoader("wordnet", nltk.corpus.WordNetCorpusReader)
    monkeypatch.setitem(vars(nltk.corpus), "wordnet", unloaded)
    scores = score_captions(["pale disc", "drusen"], ["pale disc", "exudates"])
    assert (
        scores.estimates["exact_match"].value,
        scores.estimates["meteor"].value,
        scores.estimates["meteor_2005"].value,
    ) == (0.5, None, None)
    assert "default-jre" in scores.notes[0] and "nltk.downloader" in scores.notes[1]


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3)), min_size=1, max_size=6))
def test_bleu_from_summed_counts_is_pycocoevalcaps(rows):
    captions, references = zip(*rows, strict=True)
    expected, _ = Bleu().compute_score(
        dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)}, 0
    )
    scores = score_captions(captions, references, meteor=False, resampling=Resampling(captions, 2))
    for order in (1, 2, 3, 4):
        # pycocoevalcap adds a little to each count, which shows where an order has no match.
        value = scores.estimates[f"bleu_{order}"].value
        assert value == pytest.approx(expected[order - 1], abs=1e-6 if value else 0.04)


def test_sentence_bleu_takes_one_order_at_a_time():
    scores = score_captions(["a b c d", "x"], ["a b c e", "y"], meteor=False)
    values = [scores.estimates[f"sentence_bleu_{order}"].value for order in (1, 2, 3, 4)]
    assert values == pytest.approx([3 / 4 / 2, 2 / 3 / 2, 1 / 2 / 2, 0])


def test_scores_see_numbers_and_signs():
    assert normalise("NVD (-), RAPD +ve, ↑IOP") == "nvd - rapd + ve ↑ iop"
    assert score_captions(["NVD (+)"], ["NVD (-)"], meteor=False).estimates["exact_match"].value == 0
    assert normalise("C/D 0.7，VA 20/200.  Non-proliferative.") == "c d 0.7 va 20/200 non proliferative"
    assert (
        score_captions(["C/D 0.7.", "C/D 0.3"], ["c/d 0.7"] * 2, meteor=False).estimates["exact_match"].value
        == 0.5
    )


def test_cider_of_one_caption_is_undefined():
    scores = score_captions(["pale disc"], ["pale disc"], meteor=False)
    assert (
        scores.estimates["cider"].value is None
        and "two different references" in scores.estimates["cider"].note
    )
    assert scores.estimates["rouge_l"].value == 1


def test_intervals_resample_patients_and_differences_are_paired():
    captions, references = ["a"] * 100 + ["b"] * 100, ["a"] * 200
    by_row = score_captions(captions, references, meteor=False)
    by_patient = score_captions(
        captions, references, Resampling([str(row // 10) for row in range(200)]), meteor=False
    )
    assert by_row.estimates["exact_match"].high - 0.5 == pytest.approx(1.96 * 0.5 / 200**0.5, abs=0.01)
    assert by_patient.estimates["exact_match"].high - 0.5 == pytest.approx(1.96 * 0.5 / 20**0.5, abs=0.04)
    same = by_row.minus(score_captions(captions, references, meteor=False), "exact_match")
    assert (same.low, same.high) == (0, 0)


def test_chinese_is_scored_by_character():
    scores = score_captions(["未见出血"], ["可见出血"], meteor=False)
    assert scores.estimates["bleu_1"].value == pytest.approx(3 / 4)
