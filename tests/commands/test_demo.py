"""The demo's steps, on a smaller cohort and model than `make demo` uses."""

from importlib import import_module
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import retinacast
from retinacast.errors import DownloadError
from tests.caption_tables import TINY_ATTENTION
from tests.cohorts import eagerly, read_rows
from tests.foreign_files import assert_spares_foreign_files


@pytest.mark.slow
@eagerly
def test_with_no_network_it_finishes_the_forecasts_and_says_what_it_lacked(
    tmp_path_factory, monkeypatch, capsys
):
    tmp_path = tmp_path_factory.mktemp("demo")

    def train(table, out, *, model, **settings):
        if model == "captioner":
            raise DownloadError("openai-community/gpt2 could not be fetched.")
        return retinacast.train(table, out, model=model, **settings | {"epochs": 1, "d_model": 16})

    monkeypatch.setattr("retinacast.commands.demo.EYES", 30)
    monkeypatch.setitem(import_module("retinacast.commands.demo")._COHORT, "image_size", 96)
    monkeypatch.setattr("retinacast.commands.demo._SHOWN", 1)
    monkeypatch.setattr("retinacast.commands.demo.train", train)
    report = retinacast.demo(tmp_path)

    printed, remarks = capsys.readouterr()
    assert "The captioner is left out. openai-community/gpt2" in remarks
    assert "true risk" in printed and len(printed.splitlines()) < 30 and len(remarks.splitlines()) == 1
    assert printed.splitlines()[-1].endswith(str(report))
    assert "Simulated data" in report.read_text(encoding="utf-8")
    held_out = retinacast.Run.open(tmp_path / "forecaster").patients
    rows = read_rows(tmp_path / "forecasts.csv")
    assert {(held_out[row["patient_id"]], row["last_label"]) for row in rows} == {("test", "0")}
    picture = ElementTree.parse(tmp_path / "risk.svg")
    assert len(picture.findall("{*}image")) == int(rows[0]["visits"])

    for photograph in sorted(tmp_path.glob("simulated/images/*"))[1:]:  # One stands for them all.
        photograph.unlink()
    assert_spares_foreign_files(
        retinacast.demo, tmp_path, tmp_path_factory.mktemp("again"), ["forecaster/run.json"]
    )


@pytest.mark.slow
def test_its_last_step_drafts_for_held_out_photographs_and_a_new_keyword(
    small_cohort, tmp_path, monkeypatch, capsys
):
    demo = import_module("retinacast.commands.demo")
    tiny = {"preset": "small", "image_encoder": "multiscale", "min_word_patients": 1, **TINY_ATTENTION}
    shares = {"validation_share": 0.2, "test_share": 0.3}
    monkeypatch.setattr(demo, "_CAPTIONER", demo._CAPTIONER | tiny | shares)
    demo._describe(SimpleNamespace(captions=small_cohort.with_name("captions.csv")), tmp_path, False)

    printed = capsys.readouterr().out
    records = retinacast.Run.open(tmp_path).training_records()
    assert {record.split for record in records if str(record.photograph.path) in printed} == {"test"}
    assert "retinal detachment" in printed.rpartition("Draft:")[2].splitlines()[0].lower()
