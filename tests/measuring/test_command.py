"""`retinacast measure`, and the ratio's uses in forecasting."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import retinacast
from retinacast.data.photographs.views import Window
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.data.simulation.drawing import Retina, photograph
from retinacast.errors import DownloadError
from retinacast.measuring import covariate, photographs
from retinacast.measuring.pages import Section, Shown
from retinacast.measuring.photographs import Measured
from retinacast.measuring.results import FEW_PIXELS, NO_DISC, OTHER_VESSELS, Ellipse, Measurement
from retinacast.runs.facts import ForecasterFacts
from tests.cohorts import QUICK, eagerly

RATIOS = (0.3, 0.35, 0.7)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def with_ratio(ratio, flags=()):
    return Measurement(Path("a.png"), Ellipse(0, 0, 100, 100), Ellipse(0, 0, 50, 100 * ratio), flags)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, outliner):
    """One simulated eye whose cup grows, and then a black frame."""
    folder, rng = tmp_path_factory.mktemp("clinic"), np.random.default_rng(5)
    retina = Retina(None, False, 448, rng)
    for number, ratio in enumerate(RATIOS):
        shot = photograph(retina.with_cup(ratio), "OD", "camera-A", 448, rng)
        Image.fromarray(shot.pixels).save(folder / f"{number}.png")
    Image.new("RGB", (448, 448)).save(folder / "3.png")
    lines = [f"<b>7,OD,202{number}-03-14,{number}.png,15" for number in range(4)]
    (folder / "visits.csv").write_text("\n".join(["patient_id,eye,date,image,iop", *lines]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(photographs, "_outliner", lambda *_: outliner)  # It is loaded already.
        retinacast.measure(folder)
    return folder


@pytest.mark.slow
def test_a_visit_table_gives_ratios_and_a_page_for_the_eye(clinic, tmp_path, program, browser):
    assert program("measure", clinic / "visits.csv", "--out", tmp_path)[0] == 0
    rows = rows_of(tmp_path / "measurements.csv")
    assert [float(row["vcdr"]) for row in rows[:3]] == pytest.approx(RATIOS, abs=0.08)
    assert (rows[3]["vcdr"], rows[3]["disc_x"], rows[3]["date"]) == ("", "", "2023-03-14")
    assert rows[3]["flags"] == "a black frame"
    assert all(
        float(row["vcdr_low"]) < true < float(row["vcdr_high"])
        for row, true in zip(rows, RATIOS, strict=False)
    )
    assert (tmp_path / rows[0]["image"]).samefile(clinic / "0.png")
    page = browser.open_sound(tmp_path / "discs-0001.html", width=420)
    assert "patient <b>7" in page.text
    assert "Beyond the noise" in page.text
    assert "do not match" not in page.text


@pytest.mark.slow
def test_plain_photographs_are_compared_only_when_asked(clinic, tmp_path):
    pair = [clinic / "0.png", clinic / "1.png"]
    retinacast.measure(pair, tmp_path, one_eye=True)
    assert "Within the noise" in (tmp_path / "discs-0001.html").read_text(encoding="utf-8")
    retinacast.measure(pair, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["index.html", "measurements.csv"]


@pytest.mark.slow
def test_numbered_photographs_are_compared_in_natural_order(clinic, tmp_path):
    for name, number in (("1", 0), ("2", 1), ("10", 2)):
        shutil.copy(clinic / f"{number}.png", tmp_path / f"{name}.png")
    found = retinacast.measure(tmp_path, tmp_path / "out", one_eye=True)
    assert [each.image.stem for each in found] == ["1", "2", "10"]
    assert "Beyond the noise" in (tmp_path / "out" / "discs-0001.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_each_photograph_of_a_day_gets_a_row(clinic, tmp_path):
    lines = [f"7,OD,2020-03-14,{clinic / name}" for name in ("1.png", "3.png", "0.png", "1.png")]
    (tmp_path / "visits.csv").write_text("\n".join(["patient_id,eye,date,image", *lines]))
    retinacast.measure(tmp_path / "visits.csv", tmp_path / "out")
    rows = rows_of(tmp_path / "out" / "measurements.csv")
    assert [(Path(row["image"]).name, row["date"], bool(row["vcdr"])) for row in rows] == [
        (name, "2020-03-14", name != "3.png") for name in ("0.png", "1.png", "3.png")
    ]


@pytest.mark.slow
def test_another_eye_gets_a_flag_and_no_verdict(clinic, eyes, tmp_path):
    Image.fromarray(eyes[1].pixels[:, ::-1]).save(tmp_path / "other.png")
    retinacast.measure([clinic / "0.png", tmp_path / "other.png"], tmp_path / "out", one_eye=True)
    assert [row["flags"] for row in rows_of(tmp_path / "out" / "measurements.csv")] == ["", OTHER_VESSELS]
    assert "No comparison" in (tmp_path / "out" / "discs-0001.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_doubtful_ratio_is_blank_and_missing_as_a_covariate_unless_it_is_trusted(clinic, tmp_path):
    Image.open(clinic / "0.png").resize((128, 128), Image.LANCZOS).save(small := tmp_path / "small.png")
    [blank] = retinacast.measure(small)
    [given] = retinacast.measure(small, options=retinacast.TableOptions(trust_photographs=True))
    assert (blank.vcdr, blank.flags, given.flags[0]) == (None, (FEW_PIXELS,), FEW_PIXELS)
    assert given.vcdr == pytest.approx(RATIOS[0], abs=0.15)
    assert list(covariate.measured_ratios([Photograph(small), Photograph(clinic / "0.png")])) == [
        Photograph(clinic / "0.png")
    ]


@pytest.mark.slow
def test_a_name_that_is_not_utf8_is_shown(clinic, tmp_path, program):
    try:
        odd = shutil.copy(clinic / "0.png", tmp_path / os.fsdecode(b"caf\xe9.png"))
    except (OSError, UnicodeError):
        pytest.skip("This file system has no such names.")
    status, said = program("measure", odd, "--out", tmp_path / "out")
    page = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert status == 0
    assert all(f"{tmp_path.name}/caf\ufffd.png" in text for text in (said, page))


@pytest.mark.parametrize("name", ["measurements.csv", "index.html"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, program, draw, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    draw(tmp_path / "a.png", 40, np.random.default_rng(0))
    status, said = program("measure", tmp_path / "a.png", "--out", tmp_path / "out")
    assert (status, (tmp_path / "out" / name).read_text()) == (2, "mine")
    assert "--overwrite" in said


@pytest.mark.parametrize(
    ("latest", "verdict"),
    [
        (with_ratio(0.5), "Within the noise"),
        (with_ratio(0.33), "Within the noise"),
        (with_ratio(0.51), "Beyond the noise"),
        (with_ratio(0.7, (FEW_PIXELS,)), "No comparison"),
        (with_ratio(0.4, (OTHER_VESSELS,)), "No comparison"),
        (Measurement(Path("b.png"), None, None, (NO_DISC,)), "Too few"),
    ],
)
def test_no_change_is_claimed_within_the_noise(latest, verdict):
    assert Section([Shown(with_ratio(0.4), "", {}), Shown(latest, "", {})], None).verdict.startswith(verdict)


def test_the_verdict_agrees_with_the_ratios_as_they_are_shown():
    shown_as_40_and_50 = [Shown(with_ratio(ratio), "", {}) for ratio in (0.396, 0.504)]
    assert Section(shown_as_40_and_50, None).verdict == "Within the noise"


@pytest.fixture
def named_ratios(monkeypatch):
    """In place of the model: a photograph's ratio is a tenth of the last digit of its name, and 0 is none."""

    def measure(listed, *_):
        ratios = (int(each.path.stem[-1]) / 10 for each in listed)
        found = (with_ratio(ratio) if ratio else Measurement(Path(), None, None, ()) for ratio in ratios)
        return [Measured(each, Window(0, 0, 1), b"") for each in found]

    monkeypatch.setattr(covariate, "measure_photographs", measure)


def eye_of(digit, label, split=None, **cells):
    first = Visit(0, Photograph(Path(f"{digit}.png")), 0, covariates=cells, columns=dict.fromkeys(cells, "x"))
    return EyeHistory(str(digit), "OD", (first, Visit(6, None, label)), split)


def test_the_ratio_is_measured_only_where_the_table_has_none(named_ratios):
    [eye] = covariate.with_measured_ratio([eye_of(4, 0, iop=15)], ["iop", "VCDR"])
    assert [dict(visit.covariates) for visit in eye.visits] == [{"iop": 15, "vcdr": 0.4}, {}]
    assert eye.visits[0].covariates["VCDR"] == 0.4
    own = [eye_of(4, 0, vcdr=0.9), eye_of(5, 0)]
    assert covariate.with_measured_ratio(own, ["vcdr"]) is own


def test_a_readers_ratios_and_measured_ones_never_mix(named_ratios):
    plain, facts = [eye_of(4, 0)], ForecasterFacts(horizon_months=(1, 2), calibration=None)
    assert covariate.as_in_training(plain, facts) is plain
    facts.measuring = covariate.LATEST
    assert covariate.as_in_training(plain, facts)[0].visits[0].covariates["vcdr"] == 0.4
    with pytest.raises(retinacast.InputError, match="its own vcdr"):
        covariate.as_in_training([eye_of(4, 0, vcdr=0.9)], facts)


@pytest.mark.slow
@eagerly
def test_a_run_trains_on_the_measured_ratio_and_measures_again(small_cohort, tmp_path, named_ratios):
    run = retinacast.train(small_cohort, tmp_path / "run", **QUICK, epochs=1, covariates=["vcdr"])
    assert run.facts.measuring == covariate.LATEST
    metrics = retinacast.evaluate(run, out=tmp_path / "scores")
    assert "measured_ratio" in metrics["all"]["controls"]
    assert not any("vcdr" in warning for warning in metrics["warnings"])
    _, _, inputs = next(retinacast.model_inputs(run, small_cohort))
    assert inputs["covariates"][0, :2, 0] == pytest.approx([0.1, 0.2])


@pytest.mark.slow
def test_a_forecasts_page_has_the_discs_and_survives_without_them(clinic, small_run, tmp_path, monkeypatch):
    retinacast.forecast(small_run, clinic / "visits.csv", report=tmp_path / "eyes")
    assert "Beyond the noise" in (tmp_path / "eyes" / "eye-0001.html").read_text(encoding="utf-8")

    def offline(*_):
        raise DownloadError("offline")

    monkeypatch.setattr(photographs, "_outliner", offline)
    copy = shutil.copytree(clinic, tmp_path / "copy")
    Image.open(copy / "0.png").rotate(1).save(copy / "0.png")
    retinacast.forecast(small_run, copy / "visits.csv", report=tmp_path / "eyes")
    assert "could not be downloaded" in (tmp_path / "eyes" / "eye-0001.html").read_text(encoding="utf-8")
