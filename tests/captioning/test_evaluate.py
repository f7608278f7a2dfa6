import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocoevalcap.rouge.rouge import Rouge

import retinacast
from retinacast.captioning import metrics as caption_metrics
from retinacast.captioning.metrics import normalise
from tests.cohorts import read_rows, write_rows

pytestmark = pytest.mark.slow

DESCRIPTIONS = {"<b>x</b>": "<script>alert(x)</script> pale disc", "=1+1": "=A+B drusen at the macula"}
TINY = {"keyword_encoder": "bag-of-words", "view": "whole", "image_size": 16, "cnn_width": 2, "epochs": 1}


@pytest.fixture(scope="module", autouse=True)
def _without_meteor():
    def absent(*_):
        raise caption_metrics.MeteorUnavailableError("METEOR needs something")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(caption_metrics, "meteor_15", absent)
        patch.setattr(caption_metrics, "meteor_2005", absent)
        yield


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("captions"), np.random.default_rng(0)
    rows = [
        {
            "image": f"{number}.png",
            "patient_id": f"p{number // 2}",
            "keywords": keywords,
            "description": description,
        }
        for number, (keywords, description) in enumerate(list(DESCRIPTIONS.items()) * 30)
    ]
    for row in rows:
        Image.fromarray(rng.integers(0, 255, (16, 16, 3), "uint8")).save(folder / row["image"])
    return write_rows(folder / "captions.csv", rows)


@pytest.fixture(scope="module")
def run(table):
    return retinacast.train(table, table.parent / "run", model="captioner", preset="small", **TINY)


@pytest.fixture(scope="module")
def scored(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("scored")
    metrics = retinacast.evaluate(run, out=out, by=["keywords"], beams=1)
    return SimpleNamespace(out=out, metrics=metrics, rows=read_rows(out / "predictions.csv"))


def test_the_test_split_is_scored_as_written(scored, run):
    metrics, rows = scored.metrics, scored.rows
    assert json.loads((scored.out / "metrics.json").read_text(encoding="utf-8")) == metrics
    assert [run.patients[row["patient_id"]] for row in rows] == ["test"] * 12
    rouge = [Rouge().calc_score([normalise(row["caption"])], [normalise(row["reference"])]) for row in rows]
    assert metrics["rouge_l"]["value"] == pytest.approx(np.mean(rouge))
    assert metrics["meteor"]["value"] is None and "METEOR needs something." in metrics["warnings"]


def test_a_model_can_not_beat_a_control_that_is_always_right(scored):
    assert scored.metrics["controls"]["commonest"]["scores"]["exact_match"]["value"] == 1
    assert "no better than its controls" in scored.metrics["verdict"]["sentence"]


def test_the_page_is_sound_and_users_text_stays_text(scored, browser):
    page = browser.open_sound(scored.out / "report.html")
    assert all(text in page.text for text in (*DESCRIPTIONS, *DESCRIPTIONS.values(), "Best", "Worst"))
    assert {row["keywords"] for row in scored.rows} == {"<b>x</b>", "'=1+1"}
    assert 2 <= browser.printed_pages(scored.out / "report.html") <= 4


def test_one_caption_is_scored_without_the_training_table(run, table, tmp_path):
    other = write_rows(
        table.with_name("other.csv"),
        [{k: v for k, v in read_rows(table)[0].items() if k != "patient_id"} | {"age": 0}],
    )
    hidden = table.rename(table.with_name("hidden.csv"))
    try:
        metrics = retinacast.evaluate(run, other, out=tmp_path, by=["age"], beams=1)
    finally:
        hidden.rename(table)
    assert metrics["cider"]["value"] is None and metrics["rouge_l"]["value"] is not None
    assert set(metrics["unavailable_controls"]) == {"opening", "commonest", "nearest", "shuffled_images"}
    assert metrics["verdict"]["outcome"] == "undefined"
    assert "no patient_id for 1 photograph" in metrics["warnings"][0]
    assert list(metrics["by_column"]["age"]) == ["0"]


def test_folds_are_for_forecasters(run, tmp_path):
    with pytest.raises(retinacast.InputError, match="for forecasters"):
        retinacast.evaluate(run, out=tmp_path, folds=2)
