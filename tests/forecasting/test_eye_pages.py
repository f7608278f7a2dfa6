"""The pages of `forecast --report`, in Chromium."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retinacast
from retinacast.data.clips import Clip, cut
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.forecasting.eye_pages.course import Course, courses
from retinacast.forecasting.eye_pages.pictures import Picture, pictures_of
from retinacast.forecasting.eye_pages.timeline import spread, timeline
from retinacast.forecasting.eye_pages.writing import percent
from retinacast.forecasting.forecaster import Forecaster
from tests.cohorts import read_rows, rows_from, write_rows

MARKUP = "<b>x</b>/../<script>"


@pytest.fixture(scope="module")
def report(small_run, small_cohort, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pages"), rows_from(small_cohort)
    long = [
        {**row, "patient_id": MARKUP, "eye": "OD", "date": f"{1990 + n}-01-01"}
        for n, row in enumerate(rows[:14])
    ]
    others = [{**row, "patient_id": f"P{n}", "label": n // 4} for n, row in enumerate(rows[20:120:20])]
    others[0]["image"] = ""
    others[1] |= {"image": "", "label": "", "iop": ""}
    others[4]["patient_id"] = next(name for name, split in small_run.patients.items() if split == "train")
    table = write_rows(folder / "visits.csv", [*long, *others])
    return folder / "eyes", retinacast.forecast(
        small_run, table, months=[12, 500], report=folder / "eyes", measure=False
    )


def test_of_a_long_history_only_the_photographs_shown_are_read(small_run, monkeypatch):
    photographs = [photograph for eye in small_run.training_records() for photograph in eye.photographs][:30]
    eye = EyeHistory("1", "OD", tuple(Visit(6.0 * n, each, 0) for n, each in enumerate(photographs)))
    forecaster, read = Forecaster.from_run(small_run), []
    (course,) = courses(forecaster, [cut(eye, forecaster.settings)], [])
    monkeypatch.setattr(Picture, "of", lambda view, plain=Picture.of: read.append(view) or plain(view))
    timeline(course, pictures := pictures_of(forecaster.prepared([eye])), None)
    assert (len(pictures), len(read)) == (30, 10)


def test_the_index_lists_every_eye_by_risk_and_links_to_its_page(report, browser):
    folder, forecasts = report
    index = browser.open(folder / "index.html")
    ranked = sorted(forecasts[::2], key=lambda row: (row.risk is None, -(row.risk or 0)))
    places = [index.text.index(f"{row.patient_id} {row.eye}") for row in ranked]
    assert places == sorted(places)
    assert sorted(index.links) == sorted(path.name for path in folder.glob("eye-*.html"))
    assert len(index.links) == 5
    assert "no forecast" in index.text
    assert "script" not in index.tags
    assert not index.overflows


def test_a_page_is_self_contained_escaped_and_printable(report, browser):
    folder, forecasts = report
    page = browser.open(folder / "eye-0001.html")
    assert f"Patient {MARKUP}, right eye" in page.text
    assert "script" not in page.tags
    assert (page.outside, page.broken_images, page.images_without_alt, page.overflows) == ([], 0, 0, False)
    assert f"Risk in 12 months\n{percent(forecasts[0].risk)}" in page.text
    for fact in ("beyond the longest horizon", "also read 4 more", "2003-01-01", "Simulated data"):
        assert fact in page.text
    assert browser.printed_pages(folder / "eye-0001.html") <= 2


def test_a_page_says_if_its_patient_was_trained_on_or_its_eye_is_already_positive(report, small_run):
    pages = [path.read_text(encoding="utf-8") for path in report[0].glob("eye-*.html")]
    seen = [page for page in pages if "no test of the model" in page]
    (positive,) = [row for row in report[1][::2] if row.patient_id in small_run.patients]
    assert any(f"Patient {positive.patient_id}," in page and "already positive" in page for page in seen)
    assert len(seen) == sum("seen in training" in "".join(row.flags) for row in report[1][::2])
    assert sum("already positive" in page for page in pages) == sum(r.last_label == 1 for r in report[1][::2])


def test_someone_elses_index_is_not_replaced(small_run, small_cohort, tmp_path):
    (tmp_path / "index.html").write_text("My site")
    with pytest.raises(retinacast.InputError, match="--overwrite"):
        retinacast.forecast(small_run, small_cohort, report=tmp_path, measure=False)
    assert (tmp_path / "index.html").read_text() == "My site"


def test_the_inner_columns_of_a_polar_map_colour_the_true_disc(small_cohort):
    truth = read_rows(small_cohort.with_name("truth.csv"))[0]
    (view,) = prepare_photographs([Photograph(small_cohort.parent / truth["image"])], "polar", 32)
    heat = np.zeros((8, 8))
    heat[:, :3] = 1
    rows, columns = np.nonzero(np.ptp(Picture.of(view).under(heat).pixels, axis=-1) > 40)
    distances = np.hypot(columns - float(truth["disc_x"]), rows - float(truth["disc_y"]))
    assert len(distances) > 20
    assert distances.max() < 1.3 * float(truth["disc_radius"])


def test_two_visits_a_day_apart_are_not_drawn_among_negative_years():
    clip = Clip(EyeHistory("1", "OD", (Visit(0), Visit(1 / 30))), (0, 1), 2)
    halves, nothing = np.full(2, 0.5), np.zeros(0)
    axes = timeline(
        Course(clip, None, halves, nothing, nothing, 12, False, nothing, nothing), {}, halves
    ).axes[-1]
    assert min(tick for tick in axes.get_xticks() if tick >= axes.get_xlim()[0]) == 0


@given(st.lists(st.floats(0, 10), max_size=10).map(sorted))
def test_thumbnails_keep_their_order_and_stay_apart(wanted):
    centres = np.array(spread(wanted, 1, 0, 10))
    assert (np.diff(centres) >= 1 - 1e-9).all()
    assert ((centres >= 0.5 - 1e-9) & (centres <= 9.5 + 1e-9)).all()
