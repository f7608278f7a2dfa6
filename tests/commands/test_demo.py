"""The demo's steps, on a smaller cohort and model than `make demo` uses."""

from xml.etree import ElementTree

import pytest

import retinacast
from retinacast.errors import DownloadError
from tests.cohorts import read_rows
from tests.foreign_files import assert_spares_foreign_files


@pytest.mark.slow
def test_with_no_network_it_finishes_the_forecasts_and_says_what_it_lacked(
    tmp_path_factory, monkeypatch, capsys
):
    tmp_path = tmp_path_factory.mktemp("demo")

    def train(table, out, *, model, **settings):
        if model == "captioner":
            raise DownloadError("openai-community/gpt2 could not be fetched.")
        return retinacast.train(table, out, model=model, **settings | {"epochs": 1, "d_model": 16})

    monkeypatch.setattr("retinacast.commands.demo.EYES", 30)
    monkeypatch.setattr("retinacast.commands.demo._DRAWN_SIZE", 96)
    monkeypatch.setattr("retinacast.commands.demo._SHOWN", 1)
    monkeypatch.setattr("retinacast.commands.demo.train", train)
    report = retinacast.demo(tmp_path)

    printed, remarks = capsys.readouterr()
    assert "The captioner is left out. openai-community/gpt2" in remarks
    assert "from all visits without their dates" in printed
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
