import json

import pytest

from retinacast.errors import InputError
from retinacast.experiments.sweeps.datasets import data_for
from retinacast.experiments.sweeps.experiment import load
from tests.cohorts import read_rows


def test_each_simulated_cohort_that_a_file_names_is_made_in_a_folder_of_its_own(tmp_path):
    tables = []
    for eyes in (8, 9):
        file = tmp_path / "mine.toml"
        file.write_text(f'simulated = {{ scenario = "history", eyes = {eyes}, image_size = 32 }}')
        tables.append(data_for(load(file), None, False, tmp_path, False, False).table)
    assert [len(read_rows(table)) for table in tables] == [48, 54]
    assert {row["split"] for row in read_rows(tables[0])} == {"train", "validation", "test"}
    assert json.loads((tables[0].parent / "simulated/simulation.json").read_text())["scenario"] == "history"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('simulated = { scenario = "other" }', "simulated.scenario"),
        ("simulated = { test_share = 0.8 }", "patients to train on"),
        ('simulated = { eyes = 9 }\ndata = "visits.csv"', "can't be given with data"),
    ],
)
def test_a_cohort_that_cannot_be_simulated_is_refused(text, cause, tmp_path):
    (file := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load(file)
