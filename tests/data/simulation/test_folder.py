import csv
import re

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from retinacast import files
from retinacast.data.simulation import simulate, simulate_truth
from retinacast.errors import InputError

TINY = {"eyes": 2, "image_size": 32}


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulated"), eyes=30, conversion_rate=0.6, image_size=192)


@pytest.fixture(scope="module")
def photographs(cohort):
    """Each row of truth.csv, its green channel, and each pixel's distance from the disc in disc radii."""
    down, across = np.mgrid[:192, :192]
    return [
        (
            row,
            cv2.imread(str(cohort.visits.parent / row["image"]))[..., 1].astype(float),
            np.hypot(across - float(row["disc_x"]), down - float(row["disc_y"])) / float(row["disc_radius"]),
        )
        for row in read(cohort.visits.with_name("truth.csv"))
    ]


def test_the_table_tells_the_truth_and_keeps_the_cup_to_itself(cohort):
    truth = simulate_truth(eyes=30, conversion_rate=0.6)
    rows = read(cohort.visits)
    assert [(row["patient_id"], row["eye"], row["date"], int(row["label"])) for row in rows] == [
        (eye.patient_id, eye.eye, str(visit.date), visit.label) for eye in truth.eyes for visit in eye.visits
    ]
    assert list(rows[0]) == ["patient_id", "eye", "date", "image", "label", "camera", "sex", "age", "iop"]
    assert 0 < sum(row["iop"] == "" for row in rows) < len(rows) / 10
    assert cohort.best_auc() == truth.best_auc()


def test_the_disc_is_where_the_truth_says_on_the_nasal_side(photographs):
    for row, green, radii in photographs:
        assert radii.flat[cv2.GaussianBlur(green, (0, 0), 6).argmax()] < 0.7
        assert (float(row["disc_x"]) > 96) == (row["eye"] == "OD")
        assert 0.05 < float(row["disc_radius"]) / 192 < 0.08
        assert green[0, 0] < 3


def test_the_cup_can_be_measured_from_the_pixels(photographs):
    measured = [
        np.sqrt(np.mean(green[radii < 1] > 0.8 * green[radii < 0.3].max())) for _, green, radii in photographs
    ]
    assert np.corrcoef(measured, [float(row["cup_to_disc"]) for row, *_ in photographs])[0, 1] > 0.95


def test_exposure_and_framing_vary_and_say_nothing_about_the_label(photographs):
    labels = [int(row["label"]) for row, *_ in photographs]
    brightness = [green[radii > 2].mean() for _, green, radii in photographs]
    height = [float(row["disc_y"]) for row, *_ in photographs]
    for nuisance in (brightness, height):
        assert np.std(nuisance) > 2
        assert abs(roc_auc_score(labels, nuisance) - 0.5) < 0.12


def test_descriptions_agree_with_the_record_and_say_more_than_the_keywords(cohort):
    cups = {row["image"]: float(row["cup_to_disc"]) for row in read(cohort.visits.with_name("truth.csv"))}
    rows = read(cohort.captions)
    assert len(rows) == 60
    for row in rows:
        side, person = (
            {"OD": "right", "OS": "left"}[row["eye"]],
            {"female": "woman", "male": "man"}[row["sex"]],
        )
        assert re.search(f"{side} eye of an? {row['age']}-year-old {person} ", row["description"])
        assert ("large optic cup" in row["description"]) == (cups[row["image"]] >= 0.6)
    assert {row["keywords"] for row in rows} == {
        "no lesions",
        "drusen",
        "hard exudates",
        "retinal haemorrhages",
    }


def test_a_second_run_replaces_the_first_and_gives_the_same_bytes_as_a_fresh_one(tmp_path):
    simulate(tmp_path / "again", eyes=3, image_size=32, seed=5)
    simulate(tmp_path / "again", **TINY)
    simulate(str(tmp_path / "fresh"), **TINY)
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("simulated_before", "name"),
    [(False, "visits.csv"), (False, "simulation.json"), (True, "notes.txt"), (True, "images/mine.jpg")],
)
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, simulated_before, name):
    if simulated_before:
        simulate(tmp_path, **TINY)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        simulate(tmp_path, **TINY)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("stop_at", ["SIM0001_OS_03.jpg", "visits.csv"])
def test_an_interrupted_run_leaves_the_earlier_cohort_and_can_be_repeated(tmp_path, monkeypatch, stop_at):
    simulate(tmp_path, **TINY)
    replacing, before = files.replacing, contents(tmp_path)

    def interrupted(path, **options):
        if path.name == stop_at:
            raise KeyboardInterrupt
        return replacing(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "replacing", interrupted)
        simulate(tmp_path, **TINY, seed=1)
    assert contents(tmp_path) == before
    assert len(read(simulate(tmp_path, **TINY).visits)) == 18


def test_a_bad_size_or_a_file_for_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="image_size"):
        simulate(tmp_path, image_size=8)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        simulate(tmp_path / "file", **TINY)
