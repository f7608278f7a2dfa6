"""From a table to a risk, through a run."""

import random
from pathlib import Path

import pytest

import retinacast
from tests.cohorts import QUICK, eagerly, read_rows, write_rows

SAVED = Path(__file__).parents[2] / "fixtures" / "format-1" / "57ad926"


def risks(run, table):
    return {(row.patient_id, row.eye): row.risk for row in retinacast.forecast(run, table, months=[12])}


def test_the_order_of_rows_changes_no_risk(tmp_path):
    run, chance = retinacast.Run.open(SAVED / "survival"), random.Random(0)
    name = run.settings.covariates[0]
    rows = [row for row in read_rows(SAVED / "simulated" / "clinic.csv")[:120] if row[name]]
    # Second and third values on one day, codes for a missing value, and exact duplicates.
    rows += [{**row, name: float(row[name]) * chance.uniform(0.9, 1.1)} for row in chance.choices(rows, k=80)]
    rows += [{**row, name: 999} for row in chance.sample(rows, 10)] + chance.sample(rows, 10)
    expected = risks(run, write_rows(tmp_path / "table.csv", rows))
    assert len(set(expected.values())) > 5
    for _ in range(3):
        chance.shuffle(rows)
        assert risks(run, write_rows(tmp_path / "table.csv", rows)) == expected


@pytest.mark.slow
@eagerly
def test_a_visual_field_export_trains_and_forecasts_with_no_flag(tmp_path):
    chance = random.Random(0)
    rows = [
        {
            **{"file_name": f"field{patient}{year}.png", "id": patient, "test_date": f"01-15-{2012 + year}"},
            **{"laterality": "Right", "vfi": f"{(vfi := 97 - year * (patient % 5) - chance.randrange(3))}%"},
            **{"Gender": "MF"[patient % 2], "device": ["HFA2", "HFA3"][patient % 3 == 0], "label": vfi < 88},
        }
        for patient in range(1, 31)
        for year in range(5)
    ]
    settings = QUICK | {"image_encoder": "none", "covariates": ["vfi", "sex", "device"], "epochs": 1}
    del settings["image_size"]
    table = write_rows(tmp_path / "fields.csv", rows)
    run = retinacast.train(table, tmp_path / "run", model="glim-survival", **settings)
    one_eye = [{**row, "Gender": "male", "device": "hfa3"} for row in rows if row["id"] == 30]
    (risk,) = risks(run.folder, write_rows(tmp_path / "later.csv", one_eye)).values()
    assert risk == pytest.approx(risks(run, table)["30", "OD"], abs=1e-5)
    assert risk is not None and len(run.training_records()) == 30
