import csv
import json
import shutil

import pytest

from retinacast.data.clips import clips_with_targets
from retinacast.data.photographs.inspection import Inspection
from retinacast.data.sources import kind_of, read_captions, read_visits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.forecasting.predictions import scored_visits
from retinacast.settings import resolve

NAMES = [f"SD0001_{year}_04_11_OS" for year in range(1990, 1997)]
LABELS = [0, 0, 0, 0, 0, 1, 1]


def save_labels(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{label}\r\n" for label in labels))


def summary(source):
    eyes = read_visits(source).records
    return [(e.patient_id, e.eye, e.split, [(v.date.year, v.label) for v in e.visits]) for e in eyes]


def sigf_eye(split):
    return ("SD0001", "OS", split, list(zip(range(1990, 1997), LABELS, strict=True)))


@pytest.mark.parametrize(("images", "labels"), [("image", "label"), ("image/all/image", "label/label")])
def test_sigf_by_eye(clinic, images, labels):
    for name in [*NAMES[:-1], NAMES[-1] + "_01"]:
        clinic.photograph(f"validation/{images}/SD0001_OS/{name}.JPG")
    label_file = clinic.folder / "validation" / labels / "SD0001_OS.txt"
    save_labels(label_file, LABELS)
    assert summary(clinic.folder) == summary(clinic.folder / "validation") == [sigf_eye("validation")]
    save_labels(label_file, LABELS[1:])
    with pytest.raises(InputError, match=r"SD0001_OS\.txt has 6 labels for 7 photographs"):
        read_visits(clinic.folder)


def test_sigf_clips_merge_back_into_eyes(clinic):
    originals = [clinic.photograph(f"{name}.jpg") for name in NAMES]
    for start in (0, 1):
        clip = clinic.folder / "train/image/all" / f"clip{start}"
        clip.mkdir(parents=True)
        for path in originals[start : start + 6]:
            shutil.copy(path, clip)
        clinic.photograph(f"train/image/all_polar/clip{start}/{NAMES[start]}.jpg")
        save_labels(clinic.folder / f"train/label/all/clip{start}.txt", LABELS[start : start + 6])
    assert summary(clinic.folder) == [sigf_eye("train")]
    save_labels(clinic.folder / "train/label/all/clip1.txt", [1] * 6)
    with pytest.raises(InputError, match="both labels on one day"):
        read_visits(clinic.folder)


def test_sigfs_own_clips_are_the_ones_trained_on_and_scored(clinic):
    originals = [clinic.photograph(f"SD0001_{year}_04_11_OS.jpg") for year in range(1990, 1999)]
    for start in (0, 3):  # Nine visits have four runs of six.
        (clip := clinic.folder / "test/image/all" / f"clip{start}").mkdir(parents=True)
        for path in originals[start : start + 6]:
            shutil.copy(path, clip)
        save_labels(clinic.folder / f"test/label/all/clip{start}.txt", [0] * 6)
    eyes, paper = read_visits(clinic.folder).records, resolve("glim", "paper")
    trained_on = clips_with_targets(eyes, paper, paper.clip_visits)
    assert [clip.shown for clip in trained_on] == [(0, 1, 2, 3, 4), (3, 4, 5, 6, 7)]
    assert scored_visits(eyes, paper, clip_visits=6).visit.tolist() == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]
    assert len(clips_with_targets(eyes, paper, 0)) == 1

    (clip / originals[4].name).unlink()
    save_labels(clinic.folder / "test/label/all/clip3.txt", [0] * 5)
    with pytest.raises(InputError, match="The clip clip3 skips its eye's visit of 1994-04-11"):
        read_visits(clinic.folder)
    (eye,) = read_visits(clinic.folder, TableOptions(skip_bad_rows=True)).records
    assert eye.clips == (tuple(range(6)),)


def test_deepeyenet(clinic):
    for split, names in (("train", "xy"), ("valid", "x"), ("test", "x")):
        texts = {"keywords": "a, b", "clinical-description": split}
        item = {f"eyenet0420/{split}_set/{name}.jpg": texts for name in names}
        for path in item:
            clinic.photograph(path)
        clinic.save_bytes(json.dumps([item]).encode(), f"DeepEyeNet_{split}.json")
    examples = read_captions(clinic.folder).records
    assert kind_of(clinic.folder) == "captions"
    assert [(e.split, e.description, e.keywords, e.photograph.path.parent.name) for e in examples] == [
        ("test", "test", "a, b", "test_set"),
        *[("train", "train", "a, b", "train_set")] * 2,
        ("validation", "valid", "a, b", "valid_set"),
    ]
    assert read_captions(clinic.folder / "DeepEyeNet_test.json").records == examples[:1]
    with pytest.raises(InputError, match="should be a list of objects"):
        read_captions(clinic.save_bytes(b"[1]", "DeepEyeNet_test.json"))


@pytest.fixture
def unopened_photographs(monkeypatch):
    """These tests concern the tables, and decoding eight thousand photographs would take a minute."""
    monkeypatch.setattr(
        "retinacast.data.tables.rows.inspect_photographs",
        lambda paths: [Inspection(str(path), 256, 256) for path in paths],
    )


@pytest.mark.usefixtures("unopened_photographs")
class TestAgainstDerivedTables:
    @pytest.mark.slow
    def test_grape(self, shared):
        folder = shared / "grape"
        eyes = read_visits(folder).records
        assert eyes == read_visits(folder / "visits.csv").records
        assert (len(eyes), sum(len(eye.visits) for eye in eyes)) == (263, 1115)
        whole = read_visits(next(folder.glob("*.xlsx")), TableOptions(image_folder=folder / "cfp"))
        assert whole.records == read_visits(folder / "visits_whole_photographs.csv").records
        assert any("lacks 180 photographs" in note for note in whole.notes)

    @pytest.mark.slow
    def test_odir(self, shared):
        def fields(examples):
            return {
                (e.photograph, e.patient_id, e.eye, e.age, e.sex, e.keywords, e.description) for e in examples
            }

        published = read_captions(next((shared / "odir").glob("*.xlsx")))
        assert fields(published.records) == fields(read_captions(shared / "odir/captions.csv").records)
        assert (len(published.records), len(published.skipped)) == (5099, 7000 - 5099)

    def test_medpix(self, shared):
        published = read_captions(shared / "medpix/Descriptions.json").records
        assert published == read_captions(shared / "medpix/captions.csv").records
        assert len(published) == 2050

    def test_csdi_has_no_keywords(self, shared):
        with (shared / "csdi/captions.csv").open(encoding="utf-8") as file:
            expected = [("", row["description"].strip()) for row in csv.DictReader(file)]
        assert [
            (e.keywords, e.description) for e in read_captions(shared / "csdi/captions.csv").records
        ] == expected
