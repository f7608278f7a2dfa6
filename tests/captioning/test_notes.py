"""A captioner trained on notes as clinics write them. Every name and number here is made up."""

import re

import numpy as np
import pytest

import retinacast
from tests.caption_tables import TINY_ATTENTION
from tests.cohorts import read_rows, write_rows

pytestmark = pytest.mark.slow

FINDINGS = {"drusen": "soft drusen", "haemorrhage": "a blot haemorrhage", "scar": "a white scar"}
DOCTOR = "Okaforu"
PEOPLE = [
    f"{first}{last}"
    for first in ("Wex", "Yorn", "Xan", "Quil", "Zab", "Rask")
    for last in ("irk", "ald", "ova", "ebb", "uth")
]


@pytest.fixture(scope="module")
def rows(tmp_path_factory, draw):
    folder, rng = tmp_path_factory.mktemp("notes"), np.random.default_rng(0)
    rows = []
    for number, name in enumerate(PEOPLE):
        record, date = rng.integers(10**6, 10**7), f"{number % 28 + 1}/09/20{10 + number % 9}"
        person = f"{['Mrs. ', 'Mr ', ''][number % 3]}{name}"
        for eye in ("right", "left"):
            keyword = list(FINDINGS)[len(rows) % 3]
            rows.append(
                {
                    "image": draw(folder / f"{len(rows)}.png", rng.uniform(30, 150), rng),
                    "patient_id": record,
                    "eye": eye,
                    "split": "train" if number < 20 else "validation" if number < 24 else "test",
                    "keywords": f"{keyword}; {name} {record}" if number < 3 else keyword,
                    "description": f"{person}, MRN {record}, seen {date}. "
                    f"The {eye} eye shows {FINDINGS[keyword]}. IOP {rng.integers(10, 14)} mmHg. "
                    f"NVD (-), RAPD -ve. Discussed with {DOCTOR}.",
                }
            )
    return folder, rows


@pytest.fixture(scope="module")
def run(rows):
    folder, rows = rows
    settings = TINY_ATTENTION | {"epochs": 6, "min_epoch_examples": 320, "learning_rate": 0.02}
    settings |= {"image_encoder": "none", "keyword_encoder": "bag-of-words"}
    table = write_rows(folder / "notes.csv", rows)
    return retinacast.train(table, folder / "run", model="captioner", preset="small", **settings)


def test_a_draft_has_blanks_for_facts_and_keeps_signs(run, rows):
    (draft,) = retinacast.caption(run, rows[0] / "59.png", keywords="scar, IOP 45", eye="OS")
    assert draft.text == (
        "[name], MRN [id], seen [date]. The left eye shows a white scar. IOP 45 mmHg. NVD (-), RAPD -ve. "
        "Discussed with [name]."
    )
    assert "left blank: name, id, date" in draft.flags


def test_no_file_of_the_run_or_its_report_has_a_training_patients_details(run, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Java's METEOR would double the time.
    metrics = retinacast.evaluate(run, out=tmp_path)
    training = [row for row in rows[1] if row["split"] == "train"]
    details = re.compile(
        "|".join([DOCTOR, *PEOPLE[:20], *(str(row["patient_id"]) for row in training)]), re.I
    )
    files = [path for folder in (run.folder, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert {path.name for path in files if details.search(path.read_bytes().decode("latin-1"))} == {
        "split.csv"
    }

    controls = [metrics["controls"][name]["scores"] for name in ("opening", "commonest")]
    for scores in (metrics, *controls):
        faults = ("invented_number", "keyword_contradicted", "wrong_side", "private_word")
        assert [scores[name]["value"] or 0 for name in faults] == [0, 0, 0, 0]
    for row in read_rows(tmp_path / "predictions.csv"):
        assert not re.search(r"\d", row["caption"] + row["control_commonest"] + row["control_opening"])
