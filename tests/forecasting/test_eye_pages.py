"""The pages of `forecast --report`, from saved runs on simulated data."""

import datetime
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import linregress, t

import retinacast
from retinacast.commands.train import TrainingTable
from retinacast.data.clips import Clip, cut
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.forecasting.explanation import Course, courses
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import forecast_eyes
from retinacast.forecasting.pages import outcome_of, percent, trust_in
from retinacast.forecasting.timeline import slope_of, spread, timeline
from retinacast.reporting.pages import under_heat
from retinacast.runs.facts import Verdict
from tests.cohorts import read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1"
MARKUP = "<b>x</b>/../<script>"
THIS_YEAR = datetime.date.today().year


@pytest.fixture(scope="module")
def run():
    """C-GLIM-Net on photographs and pressures."""
    run = retinacast.Run.open(SAVED / "forecasters" / "c-glim")
    run.settings = run.settings.model_copy(update={"outcome": "field loss <beyond> -6 dB"})
    return run


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pages"), rows_from(SAVED / "forecasters/simulated/visits.csv")
    now = {"eye": "OD", "date": f"{THIS_YEAR}-01-01", "label": 0, "iop": 17}
    long = [
        row | now | {"patient_id": MARKUP, "date": f"{THIS_YEAR - 13 + n}-01-01", "iop": 14 + n / 2}
        for n, row in enumerate(rows[:14])
    ]
    changes = [
        {"patient_id": MARKUP, "eye": "OS"},
        {"patient_id": "high", "iop": 22},
        {"patient_id": "positive", "label": 1},
        {"patient_id": "stale", "date": f"{THIS_YEAR - 3}-01-01"},
        {"patient_id": "unphotographed", "image": ""},
        {"patient_id": "void", "image": "", "label": "", "iop": ""},
    ]
    others = [row | now | change for row, change in zip(rows[14:], changes, strict=False)]
    table, pages = write_rows(folder / "visits.csv", [*long, *others]), folder / "eyes"
    return pages, retinacast.forecast(run, table, months=[24, 500], report=pages, measure=False)[::2]


def test_the_index_ranks_current_eyes_and_sets_the_others_apart(report, browser):
    folder, forecasts = report
    index = browser.open_sound(folder / "index.html")
    current = [f"{row.patient_id} {row.eye}" for row in sorted(forecasts[:3], key=lambda row: -row.risk)]
    order = [
        *("Never positive so far (3)", *current, "Has been positive (1)", "positive OD"),
        *("Dates that have passed (1)", "stale OD", "No forecast (2)", "no usable photograph", "void OD"),
    ]
    places = [index.text.index(text) for text in order]
    assert places == sorted(places)
    assert sorted(index.links) == [f"eye-000{number}.html" for number in range(1, 7)]


def test_a_page_leads_with_the_outcome_and_its_date_and_folds_the_model_away(report, browser):
    folder, (own, fellow, *_) = report
    page = browser.open_sound(folder / "eye-0001.html")
    order = [
        f"Patient {MARKUP}, right eye",
        f"The left eye (OS): {percent(fellow.risk)}",
        "Simulated data",
        "Risk of field loss <beyond> -6 dB",
        f"On 1 January {THIS_YEAR + 2}\n{percent(own.risk)}",
        "how far it can be trusted",
        "beyond the longest horizon",
        "slope +0.5 a year",
        "also read 4 more",
        *("Without the photographs", "Without iop", "Without the earlier visits"),
    ]
    places = [page.text.index(text) for text in order]
    assert places == sorted(places)
    assert "Preset" not in page.text and "Preset" in (folder / "eye-0001.html").read_text(encoding="utf-8")
    assert page.links == ["index.html", "eye-0002.html"]
    assert browser.printed_pages(folder / "eye-0001.html") <= 2


def test_a_page_says_what_sets_its_eye_apart(report):
    pages = [path.read_text(encoding="utf-8") for path in sorted(report[0].glob("eye-*.html"))]
    for number, words in ((3, "already positive"), (4, "This date has passed"), (5, "no usable photograph")):
        assert [words in page for page in pages] == [n == number for n in range(6)]


def test_each_risk_of_a_course_is_the_forecast_from_those_inputs(run):
    forecaster = Forecaster.from_run(run)
    eye = next(eye for eye in run.training_records() if all("iop" in v.covariates for v in eye.visits))
    (course,) = courses(forecaster, [cut(eye, run.settings)], [12, 24])

    def risk(visits, months=12):
        return forecast_eyes(run, forecaster, [replace(eye, visits=tuple(visits))], [months])[0].risk

    average = {"iop": run.facts.training_ranges.covariates["iop"].mean}
    assert course.risks[:, 0] == pytest.approx([risk(eye.visits[:n]) for n in (1, 2, 3)], abs=1e-5)
    assert course.future_risks[-1, 0] == pytest.approx(risk(eye.visits, 24), abs=1e-5)
    assert course.without["the earlier visits"] == pytest.approx(risk(eye.visits[-1:]), abs=1e-5)
    assert course.without[f"iop (set to {average['iop']:.3g})"] == pytest.approx(
        risk(replace(visit, covariates=average) for visit in eye.visits), abs=1e-5
    )
    other = next(other for other in run.training_records() if other.patient_id != eye.patient_id)
    swapped = tuple(replace(v, photograph=other.photographs[0]) for v in eye.visits)
    (again,) = courses(forecaster, [cut(replace(eye, visits=swapped), run.settings)], [12])
    assert again.without["the photographs"] == pytest.approx(course.without["the photographs"], abs=1e-6)
    assert again.risks[-1, 0] != pytest.approx(course.risks[-1, 0], abs=1e-4)


def test_a_course_has_no_risk_after_a_positive_visit_or_beyond_training():
    forecaster = Forecaster.from_run(retinacast.Run.open(SAVED / "57ad926" / "survival"))
    visits = (Visit(12.0 * n, label=label, covariates={"iop": 17}) for n, label in enumerate((0, 1, 0)))
    clip = cut(EyeHistory("1", "OD", tuple(visits)), forecaster.settings)
    (course,), (beyond,) = (courses(forecaster, [clip], [months]) for months in (12, 600))
    assert np.isnan(course.risks[:, 0]).tolist() == [False, True, True]
    assert (len(course.future_months), course.without, np.isnan(beyond.risks).all()) == (0, {}, True)


def test_the_sentence_on_trust_is_that_of_the_nearest_tested_horizon():
    run = retinacast.Run.open(SAVED / "57ad926" / "survival")
    run.facts.verdicts = [
        Verdict(forecasts="", sentence="", months=months, outcome=outcome, auc=auc, miscalibration=level)
        for months, outcome, auc, level in (
            (12, "better", 0.9, ""),
            (24, "no_better", 0.81, "too low"),
            (60, "undefined", None, ""),
        )
    ]
    assert "in 90 of 100 pairs (guessing gets 50), which is better than" in trust_in(run, 12)
    assert all(words in trust_in(run, 60) for words in ("over 24 months", "81 of", "not clearly", "too low"))
    run.facts.verdicts, run.facts.calibration = run.facts.verdicts[2:], None
    assert all(words in trust_in(run, 60) for words in ("not been tested", "not calibrated"))


def test_without_the_setting_the_labels_column_names_the_outcome(run, tmp_path):
    rows = rows_from(SAVED / "forecasters/simulated/visits.csv")
    for row in rows:
        row["Glaucoma"] = row.pop("label")
    table = TrainingTable.read(write_rows(tmp_path / "visits.csv", rows), run.settings, None, None)
    run = retinacast.Run.open(SAVED / "57ad926" / "survival")
    assert outcome_of(run) == "a positive label"
    run.manifest.data = table.provenance(tmp_path, run.settings)
    assert outcome_of(run) == "a positive “Glaucoma”"


def test_a_finished_run_takes_new_words_for_its_outcome(tmp_path):
    run = retinacast.Run.open(shutil.copytree(SAVED / "forecasters" / "c-glim", tmp_path / "run"))
    table, settings = SAVED / "forecasters/simulated/visits.csv", run.settings.model_dump()
    renamed = retinacast.train(table, run.folder, **settings | {"outcome": "glaucoma"})
    assert (outcome_of(renamed), renamed.manifest.files) == ("glaucoma", run.manifest.files)


def test_someone_elses_index_is_not_replaced(run, tmp_path):
    (tmp_path / "index.html").write_text("My site")
    with pytest.raises(retinacast.InputError, match="--overwrite"):
        retinacast.forecast(run, SAVED / "forecasters/simulated/visits.csv", report=tmp_path, measure=False)
    assert (tmp_path / "index.html").read_text() == "My site"


def test_a_slope_and_its_interval_are_those_of_least_squares():
    years, values = np.array([0, 0.7, 2.0, 3.1, 5.0]), np.array([-2.0, -2.9, -2.6, -4.4, -4.9])
    expected, slope = linregress(years, values), slope_of(years, values)
    assert slope == pytest.approx((expected.slope, expected.intercept, t.ppf(0.975, 3) * expected.stderr))
    assert slope_of(years[:2], values[:2]) is None


def test_a_covariate_is_drawn_on_the_risks_own_true_time_axis():
    visits = tuple(Visit(months, covariates={"md": -months}) for months in (0, 6, 48))
    clip, risks = Clip(EyeHistory("1", "OD", visits), (0, 1, 2), 3), np.full((3, 3), 0.5)
    picture = timeline(Course(clip, None, risks, np.zeros(0), risks[:0], {}), {}, ["md"], "Risk")
    xs = [float(dot.get("cx")) for dot in ElementTree.fromstring(picture).findall("{*}circle")]
    assert xs[:3] == xs[3:6]
    assert (xs[1] - xs[0]) / (xs[2] - xs[0]) == pytest.approx(6 / 48, abs=1e-3)
    assert "slope -12 a year" in picture


def test_the_inner_columns_of_a_polar_map_colour_the_true_disc(small_cohort):
    truth = read_rows(small_cohort.with_name("truth.csv"))[0]
    (view,) = prepare_photographs([Photograph(small_cohort.parent / truth["image"])], "polar", 32)
    heat = np.zeros((8, 8))
    heat[:, :3] = 1
    rows, columns = np.nonzero(
        np.ptp(under_heat(read_photograph(view.photograph.path), heat, view), axis=-1) > 40
    )
    distances = np.hypot(columns - float(truth["disc_x"]), rows - float(truth["disc_y"]))
    assert len(distances) > 20
    assert distances.max() < 1.3 * float(truth["disc_radius"])


@given(st.lists(st.floats(0, 10), max_size=10).map(sorted))
def test_thumbnails_keep_their_order_and_stay_apart(wanted):
    centres = np.array(spread(wanted, 1, 0, 10))
    assert (np.diff(centres) >= 1 - 1e-9).all()
    assert ((centres >= 0.5 - 1e-9) & (centres <= 9.5 + 1e-9)).all()
