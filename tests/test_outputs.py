"""The rule itself. tests/commands/test_foreign_files.py tries it on each command."""

import json
import os
from pathlib import Path

import pytest

from retinacast.errors import InputError
from retinacast.files import file_digest
from retinacast.outputs import Outputs
from tests.foreign_files import contents


def write(outputs, *names, text="new"):
    outputs.add(*names)
    with outputs.writing(last=names[-1]) as staging:
        for name in names:
            (staging / name).write_text(text)


def test_unchanged_files_are_replaced_or_removed_and_no_others(tmp_path):
    write(Outputs(tmp_path, "score"), *"abcd", text="old")
    (tmp_path / "c").write_text("edited")
    (tmp_path / "e").write_text("old")
    write(Outputs(tmp_path, "score", [tmp_path / "d"], overwrite=True), "a")
    assert contents(tmp_path) == {"a": b"new", "c": b"edited", "d": b"old", "e": b"old"}


def test_a_file_that_was_edited_or_is_another_commands_needs_overwrite(tmp_path):
    write(Outputs.for_table(out := tmp_path / "a.csv", "check"), "a.csv", text="old")
    write(Outputs.for_table(tmp_path / "b.csv", "check"), "b.csv")
    with pytest.raises(InputError, match=r"a\.csv is there already.*--overwrite"):
        Outputs.for_table(out, "forecast")
    write(Outputs.for_table(out, "check"), "a.csv", text="again")
    out.write_text("agaim")
    with pytest.raises(InputError, match=r"a\.csv has changed since.*--overwrite"):
        Outputs.for_table(out, "check")
    write(Outputs.for_table(out, "check", overwrite=True), "a.csv")
    assert contents(tmp_path) == {"a.csv": b"new", "b.csv": b"new"}


@pytest.mark.parametrize(
    "way", ["itself", "link to it", "link from it", "hard link", "linked folder", "absent"]
)
def test_an_input_is_never_replaced(tmp_path, way):
    table = out = tmp_path / "table.csv"
    if way != "absent":
        write(Outputs.for_table(table, "check"), table.name)
    if way == "linked folder":
        (tmp_path / "link").symlink_to(tmp_path)
        out = tmp_path / "link" / "table.csv"
    elif "link" in way:
        (os.link if way == "hard link" else os.symlink)(table, out := tmp_path / "link.csv")
    if way == "link from it":
        table, out = out, table
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(out, "check", [table], overwrite=True)
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(out, "check", overwrite=True).protect([table])


def test_in_a_folder_that_is_read_only_our_files_are_replaced(tmp_path):
    (tmp_path / "labels.csv").write_text("theirs")
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(tmp_path / "labels.csv", "forecast", [tmp_path], overwrite=True)
    for text in ("old", "new"):
        write(Outputs.for_table(tmp_path / "risks.csv", "forecast", [tmp_path]), "risks.csv", text=text)
    assert contents(tmp_path) == {"labels.csv": b"theirs", "risks.csv": b"new"}


def test_a_failure_leaves_the_earlier_output_whole(tmp_path):
    write(Outputs(tmp_path, "score"), *"ab", text="old")
    before = set(tmp_path.iterdir())
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt), Outputs(folder, "score").writing(last="a") as staging:
            (staging / "a").write_text("half")
            raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("stopped_at", "abc")
def test_after_a_kill_among_the_moves_the_same_command_goes_through(tmp_path, monkeypatch, stopped_at):
    write(Outputs(tmp_path, "score"), *"abc", text="old")
    replace = Path.replace

    def interrupt(source, target):
        if target == tmp_path / stopped_at:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        write(Outputs(tmp_path, "score"), *"abc", text="cut short")
    assert "c" not in contents(tmp_path)
    write(Outputs(tmp_path, "score"), *"abc")
    assert contents(tmp_path) == dict.fromkeys("abc", b"new")


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="--overwrite"), Outputs(tmp_path, "score").writing() as staging:
        (staging / "a").write_text("new")
        (tmp_path / "a").write_text("theirs")
    assert contents(tmp_path) == {"a": b"theirs"}


def test_folders_and_links_are_not_ours(tmp_path):
    write(Outputs(tmp_path, "score"), "link")
    (tmp_path / "link").rename(tmp_path / "kept")
    (tmp_path / "link").symlink_to("kept")
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        Outputs(tmp_path, "score", overwrite=True).add("folder")
    with pytest.raises(InputError, match="--overwrite"):
        Outputs(tmp_path, "score").add("link")


def test_a_record_that_is_damaged_or_points_outside_its_folder_claims_nothing(tmp_path):
    (theirs := tmp_path / "thesis.txt").write_text("Chapter 1")
    write(Outputs(out := tmp_path / "out", "score"), "a")
    digests = [file_digest(theirs)]
    (record := out / ".retinacast" / "score.json").write_text(
        json.dumps({"../thesis.txt": digests, str(theirs): digests})
    )
    write(Outputs(out, "score"), "b")
    assert theirs.exists()
    record.write_text('["b"')
    with pytest.raises(InputError, match="--overwrite"):
        Outputs(out, "score").add("b")


def test_files_that_may_tell_of_patients_are_their_owners(tmp_path):
    write(Outputs(tmp_path, "score"), "a")
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0
