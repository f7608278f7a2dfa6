"""Exports against `forecast`."""

import re
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pytest

import retinacast
from retinacast.forecasting import export
from retinacast.runs.facts import Calibration
from tests.cohorts import rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "forecasters"
CAPTIONER = Path(__file__).parents[1] / "fixtures" / "format-1" / "captioner"


@pytest.fixture(scope="module")
def run():
    """With a calibration that is far from none, and differs with the current label."""
    run = retinacast.Run.open(SAVED / "c-glim")
    run.facts.calibration = Calibration(negative=(0.5, -1.0), graded=(2.0, 0.3), ungraded=(1.3, 0.8))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["saved", "model.onnx"])
def test_the_notes_own_example_gives_forecasts_risks_for_any_number_of_visits(
    name, run, tmp_path, monkeypatch
):
    if name.endswith(".onnx"):
        pytest.importorskip("tf2onnx")
    rows = []
    for patient, (count, label) in enumerate(((1, "0"), (2, "1"), (9, ""), (40, "0"))):
        some = islice(cycle(rows_from(SAVED / "simulated" / "visits.csv")), count)
        visits = [{**row, "patient_id": patient, "eye": "OD"} for row in some]
        for row in visits[:-20]:  # No photograph may stand for two visits.
            row["image"] = ""
        rows += [{**row, "date": f"{1980 + year}-03-01", "label": label} for year, row in enumerate(visits)]
    rows[4] |= {"image": "", "iop": ""}
    monkeypatch.chdir(tmp_path)
    expected = [row.risk for row in retinacast.forecast(run, write_rows(Path("visits.csv"), rows), months=12)]

    note = retinacast.export(run, name).read_text()
    assert "(batch, visits, 16, 16, 3)" in note
    assert "iop" in note
    example, risks = re.search("```python\n(.*?)```", note, re.DOTALL)[1], []
    exec(
        example.replace('"RUN"', "run"),
        {"run": run, "print": lambda patient, eye, risk: risks.append(risk[0])},
    )
    np.testing.assert_allclose(risks, expected, atol=1e-4)
    assert len(set(np.round(risks, 3))) == 4


def test_an_export_that_disagrees_with_the_run_is_not_written(run, tmp_path, monkeypatch):
    def wrong(run, graph, folder):
        (folder / "saved_model.pb").touch()
        return lambda inputs: run.model(inputs).numpy()  # It lacks the calibration.

    monkeypatch.setattr(export, "_write_saved", wrong)
    with pytest.raises(retinacast.InputError, match="differ from the run's"):
        retinacast.export(run, tmp_path / "saved")
    assert list(tmp_path.iterdir()) == []


def test_an_export_is_checked_on_the_cpu(run, monkeypatch):
    devices, asked_on = [], []

    @contextmanager
    def device(name):
        devices.append(name)
        yield
        devices.pop()

    def exported(inputs):
        asked_on.append(list(devices))
        return np.full((1, 1, 2), 2.0)

    run.model  # noqa: B018 (It is loaded on any device.)
    monkeypatch.setattr("tensorflow.device", device)
    with pytest.raises(retinacast.InputError):
        export._compare(run, run.settings, exported)
    assert asked_on == [["CPU:0"]]


def test_only_forecasters_are_exported_and_nothing_of_the_users_is_replaced(run, tmp_path, program):
    (tmp_path / "mine.onnx").write_text("mine")
    for folder, out, message in (
        (next(CAPTIONER.rglob("run.json")).parent, tmp_path / "saved", "only forecasters"),
        (run.folder, tmp_path, "--overwrite"),
        (run.folder, run.folder, "--overwrite"),
        (run.folder, tmp_path / "mine.onnx", "ONNX needs|--overwrite"),
    ):
        status, printed = program("export", folder, "--out", out)
        assert (status, bool(re.search(message, printed))) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
