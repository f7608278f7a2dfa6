"""The flags of a doubtful forecast."""

import datetime
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import retinacast
from retinacast.data.records import Visit
from retinacast.data.training_ranges import TrainingRanges, training_ranges
from retinacast.forecasting import flags
from retinacast.settings import combine
from tests.cohorts import eye_of, read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "forecasters"
SETTINGS = combine("c-glim", "small", None, {"covariates": ["iop"], "clip_visits": 3, "horizon_visits": 2})


def visits_with(*pressures):
    return tuple(Visit(12.0 * n, label=0, covariates={"iop": iop}) for n, iop in enumerate(pressures))


def ranges_of(*pressures):
    return training_ranges([replace(eye_of([]), visits=visits_with(*pressures))], SETTINGS)


def test_training_ranges_leave_out_codes_and_count_each_pair_once():
    ranges = ranges_of(10, 999, 20, 10, 20, -99)
    assert ranges.covariates["iop"].model_dump() == {"low": 10, "high": 20, "standard_deviation": 5}
    assert ranges.longest_horizons_months == [24] * 4 + [12] * 5


@pytest.mark.parametrize(
    ("iop", "words"),
    [(5, ""), (25, ""), (26, "far"), (2.1, "far"), (99, "far"), (999, "code"), (-99, "code")],
)
def test_a_covariate_is_flagged_only_far_outside_its_training_range(iop, words):
    seen = ranges_of(10, 999, 20, 10, 20).covariates["iop"]
    found = flags.covariate_flags("iop", visits_with(15, iop), seen, kept=True)
    assert [words in flag and f"iop of {iop}" in flag for flag in found] == [True] * bool(words)


@given(st.lists(st.floats(-90, 90).map(lambda value: round(value) + 0.5), min_size=2, max_size=20))
def test_no_measurement_that_training_saw_is_flagged(values):
    seen = ranges_of(*values).covariates["iop"]
    assert flags.covariate_flags("iop", visits_with(*values), seen, kept=True) == []


def test_a_horizon_is_flagged_where_few_pairs_reach_it():
    ranges = TrainingRanges(covariates={}, longest_horizons_months=[60, 50, 48] + [11.5] * 17)
    assert [flags.horizon_flags(months, ranges) for months in (None, 6, 12, 61)] == [[]] * 4
    assert "only 3 pairs" in flags.horizon_flags(36, ranges)[0]


def test_an_old_photograph_is_counted_from_the_latest_visit():
    first = eye_of([0]).visits[0]
    assert flags.old_photograph_flags([first, Visit(24, label=0)]) == []
    assert flags.old_photograph_flags([first, replace(first, months=90)]) == []
    assert "90 months older" in flags.old_photograph_flags([first, Visit(90, label=0)])[0]


@pytest.mark.parametrize(
    ("first", "words"), [("2011-03-04", ""), ("1970-01-01", "missing date"), ("1981-03-04", "years apart")]
)
def test_implausible_dates(first, words):
    first, last = datetime.date.fromisoformat(first), datetime.date(2018, 5, 6)
    found = flags.date_flags([Visit(0, date=first), Visit((last - first).days / 30.44, date=last)])
    assert [words in flag for flag in found] == [True] * bool(words)


@pytest.fixture(scope="module")
def old_run():
    return retinacast.Run.open(SAVED / "c-glim")


def test_a_run_of_the_first_format_flags_what_it_can(old_run, tmp_path):
    row = rows_from(SAVED / "simulated" / "visits.csv")[0]
    trained = next(patient for patient, split in old_run.patients.items() if split == "train")
    changes = {
        "plain": {},
        "code": {"iop": 999},
        "far": {"iop": 60},
        "absent": {"iop": ""},
        "future": {"date": "2150-01-01"},
        "skipped": {},
        trained: {},
    }
    rows = [row | {"patient_id": name} | change for name, change in changes.items()]
    rows.append(row | {"patient_id": "skipped", "date": "2006-01-05", "iop": "<5"})
    table, options = write_rows(tmp_path / "visits.csv", rows), retinacast.TableOptions(skip_bad_rows=True)
    retinacast.forecast(old_run, table, tmp_path / "risks.csv", options=options)
    found = {row["patient_id"]: row["flags"].split("; ") for row in read_rows(tmp_path / "risks.csv")}
    assert {own.pop() for own in found.values()} == {"the model was trained on simulated data"}
    assert found.pop("far")[0].startswith("iop of 60 is far outside the training values")
    assert found == {
        "plain": [],
        "code": ["iop of 999 looks like a code for a missing value"],
        "absent": ["no visit has a value for iop"],
        "future": ["the date 2150-01-01 is in the future"],
        "skipped": ["1 row of this eye skipped (visits.csv, row 9)"],
        trained: ["a patient with this id was seen in training"],
    }
