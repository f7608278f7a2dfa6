"""Runs saved by earlier releases, on simulated data. Users hold such runs: never remake these."""

import json
import shutil
from pathlib import Path

import pytest

import retinacast
from tests.cohorts import read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "forecasters"
LATER = SAVED.parent / "57ad926"


def assert_holds(path, expected):
    for row, then in zip(read_rows(path), read_rows(expected), strict=True):
        for column, cell in then.items():
            if column.startswith(("risk", "control", "threshold")) and cell:
                assert float(row[column]) == pytest.approx(float(cell), abs=2e-3), column
            elif column != "flags":  # A later release may warn of more.
                assert row[column] == cell


@pytest.mark.parametrize(("name", "months"), [("glim", None), ("c-glim", [6, 24])])
def test_a_format_1_run_forecasts_and_evaluates_as_it_did(name, months, tmp_path):
    run = retinacast.Run.open(SAVED / name)
    assert len(run.history) == 6
    retinacast.forecast(run, SAVED / "simulated" / "visits.csv", tmp_path / "forecasts.csv", months=months)
    assert_holds(tmp_path / "forecasts.csv", SAVED / f"{name}-forecasts.csv")
    retinacast.evaluate(run, out=tmp_path)
    assert_holds(tmp_path / "predictions.csv", SAVED / f"{name}-predictions.csv")


@pytest.mark.slow
def test_format_1_runs_of_the_baselines_and_of_the_embedding_of_change_forecast_as_they_did(tmp_path):
    shutil.unpack_archive(SAVED / "other-models.zip", tmp_path)
    expected = json.loads((tmp_path / "risks.json").read_text())
    assert len(expected) == 11
    for name, then in expected.items():
        risks = [row.risk for row in retinacast.forecast(tmp_path / name, SAVED / "simulated" / "visits.csv")]
        # These tiny models tell the eyes apart only slightly, so the tolerance follows their range.
        assert risks == pytest.approx(then, abs=0.05 * (max(then) - min(then)) + 2e-6), name


@pytest.mark.parametrize(
    ("name", "table", "months"),
    [
        ("survival", "clinic.csv", [12, 24]),
        ("recalibrated", "other-clinic.csv", [12, 24]),
        ("members", "clinic.csv", None),
        ("fine-tuned", "visits.csv", None),
        ("penalty", "visits.csv", None),
    ],
)
def test_a_run_of_57ad926_forecasts_as_it_did(name, table, months, tmp_path, downloaded):
    run = retinacast.Run.open(LATER / name)
    downloaded(retinacast.forecast, run, LATER / "simulated" / table, tmp_path / "risks.csv", months=months)
    assert_holds(tmp_path / "risks.csv", LATER / f"{name}-forecasts.csv")
    assert {record.split for record in run.training_records()} >= {"validation", "test"}


@pytest.mark.slow
def test_a_run_of_57ad926_measures_its_own_table_as_it_did(tmp_path, downloaded, monkeypatch):
    run = retinacast.Run.open(LATER / "vcdr")
    assert {record.split for record in run.training_records()} >= {"validation", "test"}
    monkeypatch.setattr(type(run.manifest.data), "is_of", lambda *_: True)  # One eye stands for the table.
    rows = [row for row in rows_from(LATER / "simulated" / "visits.csv") if row["patient_id"] == "SIM0003"]
    (now,) = downloaded(retinacast.forecast, run, write_rows(tmp_path / "eye.csv", rows), months=[12])
    (then,) = (row for row in read_rows(LATER / "vcdr-forecasts.csv") if row["patient_id"] == "SIM0003")
    # That release gives 0.248 or 0.250, depending on the processor.
    assert now.risk == pytest.approx(float(then["risk"]), abs=5e-3)


@pytest.mark.slow
def test_a_run_of_57ad926_takes_no_doubtful_ratio_from_another_table(tmp_path, downloaded):
    rows = [row | {"patient_id": "new"} for row in rows_from(LATER / "simulated" / "visits.csv")[:3]]
    table = write_rows(tmp_path / "visits.csv", rows)  # These discs have too few pixels.
    (row,) = downloaded(retinacast.forecast, LATER / "vcdr", table, months=[12])
    assert row.risk is None and "vcdr" in row.flags[0]


@pytest.mark.parametrize("name", ["survival", "recalibrated", "members", "penalty"])
def test_a_run_of_57ad926_gives_its_test_split_the_risks_that_it_did(name, tmp_path, monkeypatch):
    monkeypatch.setattr("retinacast.forecasting.figures.next_visit_curves", lambda *_: {})
    retinacast.evaluate(LATER / name, out=tmp_path)
    assert_holds(tmp_path / "predictions.csv", LATER / f"{name}-predictions.csv")


def test_the_settings_of_a_format_1_run_still_find_it(tmp_path, capsys):
    folder, table = shutil.copytree(SAVED / "c-glim", tmp_path / "run"), SAVED / "simulated" / "visits.csv"
    settings = retinacast.Run.open(folder).settings.model_dump()
    assert not settings["covariate_shortcut"]  # The preset has it, and the run is older.
    with pytest.raises(retinacast.InputError, match="members was 1 and is now 2"):
        retinacast.train(table, folder, **settings | {"members": 2})
    retinacast.train(table, folder, **settings)
    assert "already holds this run" in capsys.readouterr().err
