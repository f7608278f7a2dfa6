"""Patients who were trained on are known by their photographs or visits, and are left out of scores."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from retinacast import InputError, Run
from retinacast.data.records import EyeHistory, Visit
from retinacast.files import file_digest
from retinacast.reporting.held_out import held_out_of
from retinacast.runs.seen import digest_files, seen_in_training
from tests.cohorts import read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "57ad926"


def copy_of(name, folder, records=None):
    """A saved run that is far from its table, with the digests that training on `records` would leave."""
    shutil.copytree(SAVED / name, folder)
    manifest = json.loads((folder / "run.json").read_text())
    manifest["data"]["paths"] = ["gone.csv"]
    for file, content in digest_files(records, Run.open(folder).settings, {}).items() if records else ():
        (folder / file).write_bytes(content)
        manifest["files"][file] = file_digest(folder / file)
    (folder / "run.json").write_text(json.dumps(manifest))
    return Run.open(folder)


def trained_on(run):
    return {patient for patient, split in run.patients.items() if split != "test"}


def clinic(run, seed, draw):
    """Eyes with the run's ids, five visits each, and covariates from `draw(rng)`."""
    rng, (name, *_) = np.random.default_rng(seed), run.settings.covariates
    return [
        EyeHistory(
            patient, "OD", tuple(Visit(6.0 * n, covariates={name: draw(rng)}) for n in range(5)), split
        )
        for patient, split in run.patients.items()
    ]


@pytest.fixture(params=["with digests", "beside its table"])
def run(request, tmp_path):
    saved = Run.open(SAVED / "survival")
    if request.param == "with digests":
        return copy_of("survival", tmp_path / "run", saved.training_records())
    return saved


@pytest.mark.parametrize("prefix", ["", "renamed "])
def test_the_training_table_with_a_row_added_is_scored_on_its_test_patients_alone(run, prefix, tmp_path):
    rows = [
        row | {"patient_id": prefix + row["patient_id"]} for row in read_rows(SAVED / "simulated/clinic.csv")
    ]
    table = write_rows(tmp_path / "more.csv", [*rows, rows[0] | {"patient_id": "new"}])
    held_out = held_out_of(run, table, None)
    assert held_out.seen == {prefix + patient for patient in trained_on(run)}
    tested = {prefix + patient for patient in run.patients.keys() - trained_on(run)}
    assert {eye.patient_id for eye in held_out.records} == {*tested, "new"}
    assert f"without the {len(held_out.seen)} patients seen" in held_out.description


def test_another_clinic_with_the_same_ids_loses_nobody(run):
    assert not seen_in_training(run, clinic(run, 0, lambda rng: round(rng.uniform(0.2, 0.9), 3)))


def test_where_the_ids_are_shown_to_be_the_same_a_patient_with_only_new_visits_is_known(run):
    first, *others = [eye for eye in Run.open(SAVED / "survival").training_records() if eye.split == "train"]
    later = replace(first, visits=first.visits[-1:])
    others = [eye for eye in others if eye.patient_id != first.patient_id]
    assert first.patient_id in seen_in_training(run, [later, *others])
    assert first.patient_id not in seen_in_training(run, [later, *others], by_id=False)


def test_visits_that_are_much_alike_identify_no_stranger(tmp_path):
    saved = Run.open(SAVED / "survival")
    ours, theirs = (clinic(saved, seed, lambda rng: float(rng.integers(2))) for seed in (0, 1))
    strangers = [replace(eye, patient_id=f"B{eye.patient_id}") for eye in theirs]
    assert not seen_in_training(copy_of("survival", tmp_path / "run", ours), strangers)


def test_photographs_are_known_under_new_ids_and_names_and_without_the_list_of_ids(tmp_path):
    run, rows = copy_of("penalty", tmp_path / "run"), rows_from(SAVED / "simulated" / "visits.csv")
    for number, row in enumerate(rows):
        row["image"] = shutil.copy(row["image"], tmp_path / f"{number}.jpg")
        row["patient_id"] = f"new {row['patient_id']}"
    expected = {f"new {patient}" for patient in trained_on(run)}
    (run.folder / "split.csv").unlink()
    assert held_out_of(run, write_rows(tmp_path / "renamed.csv", rows), None).seen == expected


def test_with_only_ids_to_go_by_they_count_until_a_flag_says_otherwise(tmp_path):
    run, rows = copy_of("survival", tmp_path / "run"), read_rows(SAVED / "simulated" / "clinic.csv")
    table = write_rows(tmp_path / "fewer.csv", rows[:-1])
    held_out = held_out_of(run, table, None)
    assert held_out.seen == trained_on(run) and "--new-patients" in held_out.description
    (run.folder / "split.csv").unlink()
    with pytest.raises(InputError, match=r"can't tell which patients.*--new-patients"):
        held_out_of(run, table, None)
    assert not held_out_of(run, table, None, new_patients=True).seen
