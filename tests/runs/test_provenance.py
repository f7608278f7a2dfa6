"""A run's table is found again as it was read, although this release would read it otherwise."""

import json
from pathlib import Path

import pytest

from retinacast import InputError, TableOptions
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.sources import read_visits
from retinacast.runs.migrate import migrate
from retinacast.runs.provenance import Provenance, fingerprint, read_again
from retinacast.settings import combine

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "forecasters"
SETTINGS = combine("glim", "small", None, {})


def test_a_grade_of_1_stays_positive_beside_a_flag_for_2_as_the_first_release_read_it(tmp_path):
    (table := tmp_path / "visits.csv").write_text(
        "patient_id,eye,months,image,label\n7,OD,0,,0\n7,OD,6,,1\n7,OD,12,,2\n"
    )
    records = list(read_visits(table, TableOptions(positive=("1", "2"))).records)
    manifest = json.loads((SAVED / "glim" / "run.json").read_text())
    manifest["data"]["options"]["positive"] = ["2"]
    manifest["data"] |= {"paths": ["visits.csv"], "fingerprint": fingerprint(records, SETTINGS)}
    data = Provenance(**migrate(manifest, SAVED / "glim" / "model.keras")["data"])
    assert read_again(data, tmp_path, SETTINGS, {("7", ""): None}) == records

    table.write_bytes(table.read_bytes() + b"#REF!,OD,0,,0\n")
    with pytest.raises(InputError, match=r"(?s)row 5: The patient_id is missing.*name it after the run"):
        read_again(data, tmp_path, SETTINGS, {("7", ""): None})


def test_a_format_1_run_reads_its_table_again_with_all_that_is_doubted_today(tmp_path):
    rows = ["0041,OD,0,0,999", "41,OD,0,0,-5", "41,OD,2,1,-9", "41,OD,2,1,-1"]
    (tmp_path / "visits.csv").write_text("\n".join(["patient_id,eye,t (years),label,md", *rows]))
    settings = combine("glim", "small", None, {"image_encoder": "none", "covariates": ["md"]})
    then = [
        EyeHistory("0041", "OD", (Visit(0.0, label=0, covariates={"md": 999.0}),)),
        EyeHistory(
            "41",
            "OD",
            (Visit(0.0, label=0, covariates={"md": -5.0}), Visit(2.0, label=1, covariates={"md": -1.0})),
        ),
    ]
    manifest = json.loads((SAVED / "glim" / "run.json").read_text())
    manifest["data"]["options"]["columns"] = {"months": "t (years)"}
    manifest["data"] |= {"paths": ["visits.csv"], "fingerprint": fingerprint(then, settings)}
    data = Provenance(**migrate(manifest, SAVED / "glim" / "model.keras")["data"])
    assert read_again(data, tmp_path, settings, {("0041", ""): None, ("41", ""): None}) == then
