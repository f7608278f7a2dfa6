"""`runs`, `pack`, and `summary` of a run."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import retinacast
from retinacast import InputError, Run
from retinacast.files import file_digest
from retinacast.runs import archive


def changed_copy(run, folder, **settings):
    manifest = shutil.copytree(run.folder, folder) / "run.json"
    saved = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(saved | {"settings": saved["settings"] | settings}))
    return folder


def contents(file):
    """All bytes of an archive, and of the model within it."""
    with zipfile.ZipFile(file) as files:
        parts = {name: files.read(name) for name in files.namelist()}
    return b"".join(contents(io.BytesIO(v)) if n.endswith(".keras") else v for n, v in parts.items())


def test_runs_shows_what_differs_and_lists_broken_runs_too(small_run, tmp_path, program):
    changed_copy(small_run, tmp_path / "a")
    changed_copy(small_run, tmp_path / "more" / "b", dropout=0.45)
    (tmp_path / "stopped" / "unfinished").mkdir(parents=True)
    a, b, stopped = retinacast.list_runs(tmp_path)
    assert (a["settings"], b["settings"], b["name"]) == ({}, {"dropout": 0.45}, "more/b")
    assert a["val_loss"] == min(entry["val_loss"] for entry in small_run.history)
    assert "unfinished" in stopped["problem"]
    status, printed = program("runs", tmp_path)
    assert status == 0 and "dropout=0.45" in printed and "(simulated)" in printed
    assert program("runs", tmp_path / "absent")[0] == 2


def test_runs_tells_apart_those_that_differ_only_in_their_fold_or_code(small_run, tmp_path):
    for fold in "12":
        manifest = changed_copy(small_run, tmp_path / fold) / "run.json"
        recipe = {"fold": fold, "source of variants": "alike"}
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"recipe": recipe}))
    assert [row["settings"] for row in retinacast.list_runs(tmp_path)] == [{"fold": "1"}, {"fold": "2"}]


def test_runs_and_pack_do_not_wait_for_tensorflow(small_run, tmp_path):
    script = (
        "import sys, retinacast; _, run, out = sys.argv; retinacast.pack(run, out); "
        "assert retinacast.list_runs(run)[0]['val_auc'] is not None and 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, small_run.folder, tmp_path / "run.zip"], check=True)


def test_a_packed_run_forecasts_alike_and_tells_of_no_patient_or_path(
    small_run, small_cohort, tmp_path, program
):
    folder = changed_copy(small_run, tmp_path / "run", encoder_weights="/home/secret/weights.h5")
    (folder / "model-card.md").write_text("My notes on a secret patient.")
    packed = tmp_path / "run.zip"
    assert program("pack", folder, "--out", packed)[0] == 0
    whole = contents(packed)
    for word in ("secret", small_cohort.parent.name, small_cohort.name, *small_run.patients):
        assert word.encode() not in whole
    risks = [[row.risk for row in retinacast.forecast(run, small_cohort)] for run in (small_run, packed)]
    assert risks[0] == risks[1] and any(risks[0])
    assert "covariate_shortcut" in program("summary", packed)[1]
    with pytest.raises(InputError, match="packed without its table"):
        retinacast.evaluate(packed, out=tmp_path / "report")
    with pytest.raises(InputError, match="never replaced"):
        retinacast.pack(packed, packed, overwrite=True)


def test_what_cannot_be_taken_out_is_not_packed(small_run, tmp_path):
    patient = next(iter(small_run.patients))
    for name, settings in {
        "id": {"outcome": f"as in {patient}"},
        "text": {"outcome": "see /srv/eyes/"},
    }.items():
        with pytest.raises(InputError, match="holds a path or a patient's id"):
            retinacast.pack(changed_copy(small_run, tmp_path / name, **settings), tmp_path / "run.zip")
    folder = changed_copy(small_run, tmp_path / "layer")
    with zipfile.ZipFile(folder / "model.keras", "a") as model:
        model.writestr("assets/own.json", json.dumps({"file": "C:\\Users\\me\\table.csv"}))
    saved = json.loads((folder / "run.json").read_text())
    saved["files"]["model.keras"] = file_digest(folder / "model.keras")
    (folder / "run.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="Users"):
        retinacast.pack(folder, tmp_path / "run.zip")
    assert not (tmp_path / "run.zip").exists()


def test_a_captioner_is_packed_only_without_its_training_text(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format-1" / "captioner"
    with pytest.raises(InputError, match="holds its training text"):
        retinacast.pack(fixture / "run", tmp_path / "run.zip")
    folder = changed_copy(Run.open(fixture / "run"), tmp_path / "run", min_word_patients=5, slots=True)
    packed = retinacast.pack(folder, tmp_path / "run.zip")
    drafts = [retinacast.caption(run, fixture / "simulated-1.png")[0].text for run in (folder, packed)]
    assert drafts[0] == drafts[1] != ""


def test_an_archive_is_refused_for_its_names_its_size_or_damage(small_run, tmp_path, monkeypatch):
    packed = retinacast.pack(small_run, tmp_path / "run.zip")
    with zipfile.ZipFile(shutil.copy(packed, tmp_path / "odd.zip"), "a") as odd:
        odd.writestr("../outside", "")
    (tmp_path / "cut.zip").write_bytes(packed.read_bytes()[:-100])
    for name, message in (("odd.zip", "it holds '../outside'"), ("cut.zip", "can't be opened as a run")):
        with pytest.raises(InputError, match=message):
            Run.open(tmp_path / name)
    unpacked = Run.open(packed).file("model.keras")
    assert not unpacked.parent.exists()
    monkeypatch.setattr(archive, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="past the limits"):
        Run.open(packed)


def test_the_captioners_expanded_summary_shows_figure_2(program):
    small = ("summary", "captioner", "--preset", "small", "--set", "decoder=bilstm")
    assert "reinforcement_0" not in program(*small)[1]
    printed = program(*small, "--expand-nested")[1]
    assert all(name in printed for name in ("image_embedding", "reinforcement_0", "fused", "PrefixBiLSTM"))
