"""Opening run folders."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import pytest

import retinacast
from retinacast import InputError, Run
from retinacast.data.sources import read_visits
from retinacast.files import file_digest
from retinacast.runs.provenance import describe


@pytest.fixture
def copy(small_run, tmp_path):
    return shutil.copytree(small_run.folder, tmp_path / "moved")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "run.json").read_text())
    change(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


def test_a_moved_run_gives_identical_forecasts(small_run, copy, small_cohort):
    assert retinacast.forecast(copy, small_cohort) == retinacast.forecast(small_run, small_cohort)


def test_a_run_holds_no_photograph_and_only_its_split_names_patients(small_run):
    files = {path.name: path.read_bytes() for path in small_run.folder.iterdir()}
    assert set(files) - {".lock"} == {
        "run.json",
        "model.keras",
        "history.json",
        "split.csv",
        "model-card.md",
        "photograph-digests.txt",
        "visit-digests.txt",
    }
    with zipfile.ZipFile(small_run.folder / "model.keras") as archive:
        assert sorted(archive.namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
    assert [name for name, content in files.items() if b"SIM0" in content] == ["split.csv"]


def test_the_model_card_gives_data_scores_limits_settings_and_versions(small_run):
    card = (small_run.folder / "model-card.md").read_text()
    for fact in (
        "The data is simulated",
        "| test | all |",
        "not a medical device",
        "epochs = 2",
        keras.__version__,
    ):
        assert fact in card


@pytest.mark.parametrize("name", ["run.json", "model.keras", "history.json", "split.csv"])
@pytest.mark.parametrize("damage", ["cut short", "deleted"])
def test_damage_is_named(copy, name, damage):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if damage == "cut short":
        (copy / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=name):
        run = Run.open(copy)
        _ = run.history, run.patients, run.model


def test_a_newer_format_asks_for_an_upgrade(copy):
    edit_manifest(copy, lambda manifest: manifest.update(format_version=3, settings="new"))
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        Run.open(copy)


def test_a_model_that_carries_code_is_refused_without_running_it(copy, tmp_path):
    x, witness = keras.Input((1,)), str(tmp_path / "ran")
    layer = keras.layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], arguments={"path": witness})  # noqa: PTH123
    keras.Model(x, layer(x)).save(copy / "model.keras")
    (tmp_path / "ran").unlink()
    edit_manifest(copy, lambda m: m["files"].update({"model.keras": file_digest(copy / "model.keras")}))
    with pytest.raises(InputError, match="load safely"):
        _ = Run.open(copy).model
    assert not (tmp_path / "ran").exists()


def test_a_table_that_has_changed_or_gone_is_noticed(copy, small_cohort, tmp_path):
    cohort = shutil.copytree(small_cohort.parent, tmp_path / "cohort")
    edit_manifest(copy, lambda manifest: manifest["data"].update(paths=["../cohort/visits.csv"]))
    assert len(Run.open(copy).training_records()) == 16
    first = sorted((cohort / "images").iterdir())[0]
    first.write_bytes(first.read_bytes() + b"\0")
    with pytest.raises(InputError, match="have changed since"):
        Run.open(copy).training_records()
    shutil.rmtree(cohort)
    with pytest.raises(InputError, match="no longer there"):
        Run.open(copy).training_records()


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["files"].update({"../thesis.txt": ""}),
        lambda manifest: manifest["files"].update({"unfinished/staged/model.keras": ""}),
        lambda manifest: manifest["facts"].pop("horizon_months"),
        lambda manifest: manifest["data"].update(paths=[]),
        lambda manifest: manifest["data"]["options"].update(columns=3),
    ],
)
def test_a_manifest_that_points_elsewhere_or_lacks_a_part_is_refused(copy, change):
    edit_manifest(copy, change)
    with pytest.raises(InputError, match=r"damaged: run\.json"):
        Run.open(copy)


def test_an_image_folder_is_found_from_any_directory_and_after_a_move(
    small_run, small_cohort, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    shutil.copytree(small_cohort.parent, project / "camera")
    shutil.copytree(small_run.folder, project / "run")
    (project / "camera" / "visits.csv").rename(project / "visits.csv")
    monkeypatch.chdir(project)
    options = retinacast.TableOptions(image_folder=Path("camera"))
    reading = read_visits("visits.csv", options)
    data = describe(Path("visits.csv"), options, reading, Path("run"), small_run.settings)
    edit_manifest(project / "run", lambda manifest: manifest.update(data=data.model_dump(mode="json")))
    monkeypatch.chdir(tmp_path)
    assert len(Run.open(project / "run").training_records()) == 16
    assert len(Run.open(project.rename(tmp_path / "elsewhere") / "run").training_records()) == 16


@pytest.mark.parametrize(
    "part",
    [
        {"module": "keras.layers", "class_name": "Lambda", "config": {"function": "relu"}},
        {"module": "keras.utils", "class_name": "function", "config": "set_random_seed"},
        {"module": "keras", "class_name": "utils.set_random_seed", "config": {}},
    ],
)
def test_a_model_that_calls_on_the_rest_of_keras_is_refused(copy, part):
    with zipfile.ZipFile(copy / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"layers": [part]}))
    edit_manifest(copy, lambda m: m["files"].update({"model.keras": file_digest(copy / "model.keras")}))
    with pytest.raises(InputError, match="load safely: it uses 'keras"):
        _ = Run.open(copy).model
