"""Training into a folder that already holds something."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

import retinacast
from retinacast import InputError, Run
from retinacast.runs import Trained
from retinacast.runs.workspace import Workspace
from tests.cohorts import QUICK, eagerly, flags, rows_from, run_program, write_rows

SETTINGS = {"model": "c-glim", **QUICK, "epochs": 2, "covariates": "iop"}


@pytest.fixture
def copy(small_run, tmp_path):
    return shutil.copytree(small_run.folder, tmp_path / "run")


def contents(folder):
    return {
        path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".lock"
    }


def test_the_same_command_leaves_a_finished_run_alone(copy, small_cohort, capsys):
    before = contents(copy)
    retinacast.train(small_cohort, copy, **SETTINGS)
    assert "already holds this run" in capsys.readouterr().err
    assert contents(copy) == before


def test_a_changed_setting_or_table_is_refused_by_name(copy, small_cohort, tmp_path):
    before, rows = contents(copy), rows_from(small_cohort)
    with pytest.raises(InputError, match=r"epochs was 2 and is now 3.*--overwrite"):
        retinacast.train(small_cohort, copy, **{**SETTINGS, "epochs": 3})
    rows[0]["iop"] = "33"
    with pytest.raises(InputError, match="the table or its photographs are not the same"):
        retinacast.train(write_rows(tmp_path / "visits.csv", rows), copy, **SETTINGS)
    assert contents(copy) == before


@pytest.mark.parametrize("name", ["thesis.txt", "unfinished/thesis.txt", "run.json"])
def test_a_folder_of_other_files_is_refused_even_with_overwrite(small_cohort, tmp_path, name):
    (theirs := tmp_path / name).parent.mkdir(exist_ok=True)
    theirs.write_text("Chapter 1")
    with pytest.raises(InputError, match="holds other files"):
        retinacast.train(small_cohort, tmp_path, **SETTINGS, overwrite=True)
    assert contents(theirs.parent) == {theirs.name: b"Chapter 1"}


def test_nothing_is_written_or_deleted_through_a_link(copy, small_cohort, tmp_path):
    (tmp_path / "outside" / "staged").mkdir(parents=True)
    (copy / "unfinished").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="is a link"):
        retinacast.train(small_cohort, copy, **SETTINGS, overwrite=True)
    assert [path.name for path in (tmp_path / "outside").iterdir()] == ["staged"]


@pytest.mark.parametrize("name", ["history.json", "model.keras", "model-card.md", "run.json"])
def test_more_epochs_stopped_in_its_last_moves_is_completed_by_the_same_command(
    copy, small_run, small_cohort, monkeypatch, name
):
    history = [*small_run.history, small_run.history[-1] | {"epoch": 3, "best": False}]
    replace = Path.replace

    def interrupt(source, target):
        if target == copy / name:
            raise KeyboardInterrupt
        return replace(source, target)

    with (
        monkeypatch.context() as patch,
        Workspace(copy, small_run.settings, small_run.manifest.data, {}).claim() as workspace,
    ):
        patch.setattr(Path, "replace", interrupt)
        workspace.begin(overwrite=False, more_epochs=1)
        with pytest.raises(KeyboardInterrupt):
            workspace.finish(Trained(small_run.model, history, small_run.facts), small_run.training_records())
    with pytest.raises(InputError, match="is unfinished"):
        Run.open(copy)
    assert retinacast.train(small_cohort, copy, more_epochs=1).history == history
    assert contents(copy).keys() == contents(small_run.folder).keys()
    assert not (copy / "unfinished").exists()


def test_an_edited_model_card_stops_more_epochs_before_any_work(copy, small_cohort):
    with (copy / "model-card.md").open("a") as card:
        card.write("Approved by the ethics board.")
    before = contents(copy)
    with pytest.raises(InputError, match=r"model-card\.md has changed since.*--overwrite"):
        retinacast.train(small_cohort, copy, more_epochs=1)
    assert retinacast.train(small_cohort, copy, **SETTINGS).history == Run.open(copy).history
    assert contents(copy) == before


def test_only_its_owner_can_read_a_runs_patient_ids(small_run):
    assert (small_run.folder / "split.csv").stat().st_mode & 0o077 == 0


def test_a_second_process_is_turned_away(copy, small_cohort):
    with FileLock(copy / ".lock"):
        second = run_program("train", small_cohort, "--out", copy, "--overwrite", *flags(SETTINGS))
    assert second.returncode == 2
    assert "Another process is training" in second.stderr


@pytest.mark.slow
@eagerly
def test_a_full_disk_leaves_the_last_good_state(copy, small_cohort, tmp_path, monkeypatch):
    (copy / "unfinished").mkdir()
    (copy / "unfinished" / ".0123.partial.npz").write_text("Left by a kill")
    before, longer, syncs = contents(copy), {**SETTINGS, "epochs": 3}, []

    def fill_up(descriptor):
        if len(syncs) == 3:  # The plan and two checkpoints fitted.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        syncs.append(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(InputError, match=r"checkpoint\.npz could not be written: No space left"):
            retinacast.train(small_cohort, copy, **longer, overwrite=True)
    assert contents(copy) == before
    assert set(contents(copy / "unfinished")) == {"plan.json", "checkpoint.npz"}

    unfinished = shutil.copytree(copy / "unfinished", tmp_path / "other" / "unfinished").parent
    with pytest.raises(InputError, match="is unfinished"):
        Run.open(unfinished)
    with pytest.raises(InputError, match="an unfinished run that differs from this one: seed"):
        retinacast.train(small_cohort, unfinished, **longer, seed=1)
    assert len(retinacast.train(small_cohort, copy, **longer, overwrite=True).history) == 3
