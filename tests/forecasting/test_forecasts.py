"""`forecast`, from a saved run and a table."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, logit

import retinacast
from retinacast import InputError
from retinacast.forecasting.forecaster import Forecaster
from retinacast.runs.facts import Calibration
from tests.cohorts import read_rows, rows_from, write_rows


@pytest.fixture
def one_eye(small_cohort):
    rows = rows_from(small_cohort)
    return [row for row in rows if (row["patient_id"], row["eye"]) == (rows[0]["patient_id"], rows[0]["eye"])]


def test_small_groups_and_few_passes_at_a_time_give_the_same_risks(small_run, monkeypatch):
    eyes, forecaster = small_run.training_records()[:3], Forecaster.from_run(small_run)
    plain = forecaster.forecast(eyes, [6, 12, 24])
    monkeypatch.setattr("retinacast.forecasting.forecaster._RISKS_IN_A_GROUP", 40)
    monkeypatch.setattr("retinacast.forecasting.forecaster._PAIRS_OF_VISITS_IN_A_BATCH", 150)
    risks = [row.risk for row in forecaster.forecast(eyes, [6, 12, 24])]
    assert risks == pytest.approx([row.risk for row in plain], abs=1e-5)
    assert len(set(risks)) == 9


def test_each_eye_gets_a_row_for_each_horizon_and_far_ones_are_flagged(small_run, small_cohort, tmp_path):
    retinacast.forecast(small_run, small_cohort, out := tmp_path / "risks.csv", months=[6, 900])
    rows = read_rows(out)
    assert list(rows[0])[:4] == ["patient_id", "eye", "months_ahead", "risk"]
    assert len({(row["patient_id"], row["eye"], row["months_ahead"]) for row in rows}) == len(rows) == 32
    assert all(0 < float(row["risk"]) < 1 for row in rows)
    assert all(("beyond the longest" in row["flags"]) == (row["months_ahead"] == "900") for row in rows)


def test_an_eye_alone_gets_the_risk_that_it_gets_among_others(small_run, small_cohort, one_eye, tmp_path):
    (alone,) = retinacast.forecast(small_run, write_rows(tmp_path / "one.csv", one_eye))
    assert alone.risk == pytest.approx(retinacast.forecast(small_run, small_cohort)[0].risk, abs=1e-5)


def test_a_scored_forecast_is_the_one_that_the_visits_until_then_give(small_run):
    forecaster, eye = Forecaster.from_run(small_run), small_run.training_records()[0]
    outcomes = forecaster.backtest([eye])
    assert len(outcomes) == len(eye.visits) - 1
    for outcome in outcomes:
        (then,) = forecaster.forecast(
            [replace(eye, visits=eye.visits[: outcome.target])], [outcome.months_ahead]
        )
        assert outcome.risk == pytest.approx(then.risk, abs=1e-5)


def test_the_stored_calibration_for_the_current_label_is_applied(small_run):
    eye = small_run.training_records()[0]
    eyes = [replace(eye, visits=(replace(eye.visits[0], label=label),)) for label in (0, 1, None)]

    def risks(fits):
        facts = small_run.facts.model_copy(update={"calibration": fits and Calibration(**fits)})
        forecaster = Forecaster(small_run.model, small_run.settings, facts)
        return [row.risk for row in forecaster.forecast(eyes, [12])]

    raw, fits = logit(risks(None)), {"negative": [3, 0], "graded": [2, 1], "ungraded": [0.5, -1]}
    np.testing.assert_allclose(risks(fits), expit(raw * [3, 2, 0.5] + [0, 1, -1]), rtol=1e-5)
    np.testing.assert_allclose(
        risks(fits | {"negative": None}), expit(raw * [2, 2, 0.5] + [1, 1, -1]), rtol=1e-5
    )


def test_a_table_needs_no_labels_and_a_missing_covariate_is_announced(small_run, one_eye, tmp_path, capsys):
    bare = [{name: row[name] for name in ("patient_id", "eye", "date", "image")} for row in one_eye[:1]]
    (row,) = retinacast.forecast(small_run, write_rows(tmp_path / "bare.csv", bare))
    assert (row.visits, row.last_label) == (1, None)
    assert 0 < row.risk < 1
    assert "The model uses iop" in capsys.readouterr().err


def test_an_eye_with_nothing_to_go_on_keeps_its_row(small_run, one_eye, tmp_path):
    empty = {**one_eye[0], "patient_id": "=1+1", "image": "", "label": "", "iop": ""}
    retinacast.forecast(small_run, write_rows(tmp_path / "in.csv", [*one_eye, empty]), tmp_path / "out.csv")
    (row,) = [row for row in read_rows(tmp_path / "out.csv") if row["patient_id"] == "'=1+1"]
    assert row["risk"] == ""
    assert "no forecast" in row["flags"]


def test_a_black_frame_is_flagged_beside_its_result(small_run, one_eye, tmp_path):
    Image.new("RGB", (96, 96)).save(black := tmp_path / "black.jpg")
    (row,) = retinacast.forecast(small_run, write_rows(tmp_path / "in.csv", [{**one_eye[0], "image": black}]))
    assert [flag for flag in row.flags if ".jpg" in flag] == ["black.jpg: a black frame"]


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
