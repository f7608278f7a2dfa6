"""`forecast`, from a saved run and a table."""

import datetime
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, logit

import retinacast
from retinacast import InputError
from retinacast.forecasting.flags import SEEN
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import forecast_eyes
from retinacast.runs.facts import Calibration
from tests.cohorts import read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "57ad926"
THIS_YEAR = datetime.date.today().year


@pytest.fixture(scope="module")
def small_run():
    """C-GLIM-Net on simulated photographs and pressures."""
    return retinacast.Run.open(SAVED.parent / "forecasters" / "c-glim")


@pytest.fixture(scope="module")
def small_cohort():
    return SAVED.parent / "forecasters" / "simulated" / "visits.csv"


@pytest.fixture
def one_eye(small_cohort):
    rows = rows_from(small_cohort)
    return [row for row in rows if (row["patient_id"], row["eye"]) == (rows[0]["patient_id"], rows[0]["eye"])]


@pytest.fixture(scope="module")
def survival():
    """glim-survival on simulated pressures of 8.7 to 25.6, and horizons of up to 180 months."""
    return retinacast.Run.open(SAVED / "survival")


def visits_of(patient, *visits, last_year=THIS_YEAR):
    """Rows of (label, iop), a year apart."""
    return [
        {"patient_id": patient, "eye": "OD", "date": f"{year}-01-01", "label": label, "iop": iop}
        for year, (label, iop) in enumerate(visits, start=last_year - len(visits) + 1)
    ]


def test_an_eye_whose_input_supports_no_risk_keeps_its_row_with_the_reason(survival, tmp_path):
    reasons = {
        "plain": ([(0, 17), (0, 18)], None),
        "one blank": ([(0, 17), (0, "")], None),
        "=unmeasured": ([(0, ""), (0, "")], "no value for iop"),
        "nothing read": ([("", "")], "no value for iop"),
        "old": ([(0, 17), *[(0, "")] * 4], "no value for iop in the 36 months up to the latest visit"),
        "typo": ([(0, 171), (0, 18)], "iop of 171 is far outside the training values (8.7 to 25.6)"),
        "was positive": ([(1, 17), (0, 18), (0, 18)], "this eye has been positive"),
    }
    rows = [row for name, (visits, _) in reasons.items() for row in visits_of(name, *visits)]
    retinacast.forecast(survival, write_rows(tmp_path / "in.csv", rows), tmp_path / "out.csv", months=24)
    found = {row["patient_id"].lstrip("'"): row for row in read_rows(tmp_path / "out.csv")}
    assert found["=unmeasured"]["patient_id"] == "'=unmeasured"
    for name, (_, reason) in reasons.items():
        assert bool(found[name]["risk"]) == (reason is None)
        assert found[name]["flags"] == (f"no forecast: {reason}" if reason else "")


def test_a_table_without_a_covariates_column_is_refused(survival, tmp_path):
    (row,) = visits_of("1", (0, 17))
    row["Tension"] = row.pop("iop")
    table = write_rows(tmp_path / "in.csv", [row])
    with pytest.raises(InputError, match="iop"):
        retinacast.forecast(survival, table)


@pytest.mark.parametrize("factor", [-1, 0.1333, 10])
def test_a_column_in_another_unit_stops_the_command_until_it_is_accepted(survival, factor, program, tmp_path):
    rows = [row for n in range(6) for row in visits_of(str(n), (0, factor * (14 + n)), (0, factor * 17))]
    command = (
        "forecast",
        survival.folder,
        write_rows(tmp_path / "in.csv", rows),
        "--out",
        tmp_path / "o.csv",
    )
    status, printed = program(*command)
    assert (status, "--accept-column 'iop'" in printed, (tmp_path / "o.csv").exists()) == (2, True, False)
    assert program(*command, "--accept-column", "iop")[0] == 0
    assert all(row["risk"] for row in read_rows(tmp_path / "o.csv"))


def test_a_horizon_beyond_training_has_no_risk_and_an_untested_one_is_flagged(survival, tmp_path):
    run = retinacast.Run.open(survival)
    run.facts.tested_months = [(6, 60)]
    table = write_rows(tmp_path / "in.csv", visits_of("1", (0, 17), (0, 18)))
    tested, untested, beyond = retinacast.forecast(run, table, months=[24, 120, 600])
    assert 0 < tested.risk < untested.risk < 1
    assert (tested.flags, untested.flags) == ((), ("the run is untested at 120 months",))
    assert (beyond.risk, "beyond the longest horizon" in beyond.flags[0]) == (None, True)


def test_each_risk_has_its_date_and_those_that_have_passed_stand_apart(survival, program, tmp_path):
    rows = visits_of("fresh", (0, 12), (0, 12)) + visits_of("stale", (0, 24), (0, 24), last_year=2013)
    table, out = write_rows(tmp_path / "in.csv", rows), tmp_path / "out.csv"
    _, printed = program("forecast", survival.folder, table, "--months", "24,18.5", "--out", out)
    assert [(row["risk_date"], row["date_passed"]) for row in read_rows(out)] == [
        (f"{THIS_YEAR + 2}-01-01", "0"),
        (f"{THIS_YEAR + 1}-07-16", "0"),
        ("2015-01-01", "1"),
        ("2014-07-16", "1"),
    ]
    assert printed.rindex("fresh") < printed.index("date has passed") < printed.index("stale")


def test_flags_tell_of_rows_left_out_and_of_an_ungraded_visit(survival, tmp_path):
    rows = visits_of("skipped", (0, 17), (0, "high"), (0, 18)) + visits_of("ungraded", (0, 17), ("", 18))
    options = retinacast.TableOptions(skip_bad_rows=True)
    skipped, ungraded = retinacast.forecast(
        survival, write_rows(tmp_path / "in.csv", rows), months=24, options=options
    )
    assert skipped.flags == ("1 row of this eye left out (in.csv, row 3)",)
    assert ungraded.flags == (
        "the risk is for an eye that is negative at its latest visit, which is ungraded",
    )


@pytest.mark.parametrize("visit", [(1, "high"), ("POAG", 17)])
def test_skipping_a_row_that_may_be_positive_gives_no_risk_of_converting(survival, tmp_path, visit):
    table = write_rows(tmp_path / "in.csv", visits_of("a", (0, 17), visit, (0, 18)))
    options = retinacast.TableOptions(skip_bad_rows=True)
    (row,) = retinacast.forecast(survival, table, months=24, options=options)
    assert row.risk is None and "may have been positive" in row.flags[0]


def test_the_patients_of_training_are_flagged(survival):
    rows = [row for row in retinacast.forecast(survival, SAVED / "simulated" / "clinic.csv") if row.risk]
    assert [SEEN in row.flags for row in rows] == [
        survival.patients[row.patient_id] != "test" for row in rows
    ]


def test_an_eye_alone_gets_the_risk_that_it_gets_among_others(small_run, small_cohort, one_eye, tmp_path):
    (alone,) = retinacast.forecast(small_run, write_rows(tmp_path / "one.csv", one_eye))
    assert alone.risk == pytest.approx(retinacast.forecast(small_run, small_cohort)[0].risk, abs=1e-5)


def test_the_stored_calibration_for_the_current_label_is_applied(small_run):
    eye = small_run.training_records()[0]
    eyes = [
        replace(eye, visits=(replace(eye.visits[0], label=label, covariates={"iop": 17}),))
        for label in (0, 1, None)
    ]

    def risks(fits):
        facts = small_run.facts.model_copy(update={"calibration": fits and Calibration(**fits)})
        forecaster = Forecaster(small_run.model, small_run.settings, facts)
        return [row.risk for row in forecast_eyes(small_run, forecaster, eyes, [12])]

    raw, fits = logit(risks(None)), {"negative": [3, 0], "graded": [2, 1], "ungraded": [0.5, -1]}
    np.testing.assert_allclose(risks(fits), expit(raw * [3, 2, 0.5] + [0, 1, -1]), rtol=1e-5)
    np.testing.assert_allclose(
        risks(fits | {"negative": None}), expit(raw * [2, 2, 0.5] + [1, 1, -1]), rtol=1e-5
    )


def test_a_table_needs_no_labels(small_run, one_eye, tmp_path):
    bare = [{name: row[name] for name in ("patient_id", "eye", "date", "image")} for row in one_eye[:1]]
    (row,) = retinacast.forecast(small_run, write_rows(tmp_path / "bare.csv", [bare[0] | {"iop": 17}]))
    assert (row.visits, row.last_label) == (1, None)
    assert 0 < row.risk < 1


@pytest.mark.parametrize("kind", ["black frame", "angiogram", "no disc"])
def test_a_picture_that_is_no_use_counts_as_no_photograph(small_run, one_eye, kind, tmp_path):
    with Image.open(one_eye[-1]["image"]) as photograph:
        lit = np.hypot(*np.mgrid[-47.5:48, -47.5:48]) < 46
        shaded = np.linspace(0.8, 1.1, 96)[:, None, None] * (190, 100, 40) * lit[..., None]
        pictures = {
            "black frame": Image.new("RGB", photograph.size),
            "angiogram": photograph.getchannel("G"),
            "no disc": Image.fromarray(shaded.astype("uint8")),
        }
        pictures[kind].save(picture := tmp_path / "bad.png")
    rows = [
        row | {"patient_id": f"{name} {len(earlier)}"}
        for name, image in (("bad", picture), ("blank", ""))
        for earlier in ([], one_eye[-2:-1])
        for row in [*earlier, one_eye[-1] | {"image": image}]
    ]
    alone, later, _, blank = retinacast.forecast(small_run, write_rows(tmp_path / "in.csv", rows))
    assert (alone.risk, alone.flags[0]) == (None, "no forecast: no usable photograph")
    assert later.risk == pytest.approx(blank.risk, abs=1e-6) and 0 < later.risk < 1
    assert any(flag.startswith("bad.png left out: ") for flag in later.flags)


def test_a_padded_and_enlarged_photograph_gives_nearly_the_same_forecast(small_run, one_eye, tmp_path):
    changed = []
    for number, row in enumerate(one_eye):
        canvas = Image.new("RGB", (300, 220))
        with Image.open(row["image"]) as photograph:
            canvas.paste(photograph.resize((192, 192), Image.Resampling.LANCZOS), (70, 10))
        canvas.save(path := tmp_path / f"{number}.png")
        changed.append({**row, "image": path})
    risks = [
        retinacast.forecast(small_run, write_rows(tmp_path / "in.csv", rows))[0].risk
        for rows in (one_eye, changed)
    ]
    assert risks[1] == pytest.approx(risks[0], abs=0.03)


@pytest.mark.parametrize("months", [[], [0], [-3], [float("nan")], [1e9], "12"])
def test_an_impossible_horizon_is_refused(small_run, small_cohort, months):
    with pytest.raises(InputError, match="--months"):
        retinacast.forecast(small_run, small_cohort, months=months)


def test_neither_the_table_nor_the_run_is_ever_overwritten(small_run, small_cohort, one_eye, tmp_path):
    table = write_rows(tmp_path / "risks.skipped.csv", [*one_eye, {**one_eye[0], "eye": "both"}])
    options = retinacast.TableOptions(skip_bad_rows=True)
    for out in (table, tmp_path / "risks.csv", small_cohort, small_run.folder / "split.csv"):
        with pytest.raises(InputError, match="never replaced"):
            retinacast.forecast(small_run, table, out, options=options, overwrite=True)
