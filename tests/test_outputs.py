"""The rule itself. tests/commands/test_foreign_files.py tries it on each command."""

import os

import pytest

from retinacast.errors import InputError
from retinacast.outputs import Outputs, containing, csv_starting, csv_with, is_ours, json_with

OURS = containing("ours")


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*") if p.is_file()}


def write(outputs, *names):
    with outputs.writing(last=names[-1]) as staging:
        for name in names:
            (staging / name).write_text("ours, new")


def test_our_files_are_replaced_or_removed_and_no_others(tmp_path):
    for name, text in {"a": "ours", "b": "ours", "c": "theirs", "d": "ours", "e": "ours"}.items():
        (tmp_path / name).write_text(text)
    outputs = Outputs(tmp_path, [tmp_path / "d"], overwrite=True)
    outputs.add("a", OURS)
    outputs.remove_earlier("abcd", OURS)
    write(outputs, "a")
    assert contents(tmp_path) == {"a": "ours, new", "c": "theirs", "d": "ours", "e": "ours"}


def test_a_foreign_file_needs_overwrite_unless_the_user_named_it(tmp_path):
    (out := tmp_path / "a.csv").write_text("theirs")
    with pytest.raises(InputError, match=r"a\.csv is there already.*--overwrite"):
        Outputs(tmp_path).add("a.csv", OURS)
    Outputs(tmp_path, overwrite=True).add("a.csv", OURS)
    write(Outputs.for_table(out, OURS), "a.csv")
    assert contents(tmp_path) == {"a.csv": "ours, new"}


@pytest.mark.parametrize(
    "way", ["itself", "link to it", "link from it", "hard link", "linked folder", "absent"]
)
def test_an_input_is_never_replaced(tmp_path, way):
    table = out = tmp_path / "table.csv"
    if way != "absent":
        table.write_text("ours")
    if way == "linked folder":
        (tmp_path / "link").symlink_to(tmp_path)
        out = tmp_path / "link" / "table.csv"
    elif "link" in way:
        (os.link if way == "hard link" else os.symlink)(table, out := tmp_path / "link.csv")
    if way == "link from it":
        table, out = out, table
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(out, OURS, [table], overwrite=True)
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(out, OURS, overwrite=True).protect([table])


def test_in_a_folder_that_is_read_only_our_files_are_replaced(tmp_path):
    (tmp_path / "labels.csv").write_text("theirs")
    (tmp_path / "risks.csv").write_text("ours")
    with pytest.raises(InputError, match="never replaced"):
        Outputs.for_table(tmp_path / "labels.csv", OURS, [tmp_path], overwrite=True)
    write(Outputs.for_table(tmp_path / "risks.csv", OURS, [tmp_path]), "risks.csv")
    assert contents(tmp_path) == {"labels.csv": "theirs", "risks.csv": "ours, new"}


def test_a_failure_leaves_the_earlier_output_whole(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("ours")
    for folder in (tmp_path, tmp_path / "new"):
        outputs = Outputs(folder)
        outputs.add("a", OURS)
        outputs.remove_earlier("b", OURS)
        with pytest.raises(KeyboardInterrupt), outputs.writing(last="a") as staging:
            (staging / "a").write_text("half")
            raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "ours", "b": "ours"}
    assert len(list(tmp_path.iterdir())) == 2


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs = Outputs(tmp_path)
    outputs.add("a", OURS)
    (tmp_path / "a").write_text("theirs")
    with pytest.raises(InputError, match="--overwrite"):
        write(outputs, "b", "a")
    assert contents(tmp_path) == {"a": "theirs"}


def test_folders_and_links_are_not_ours(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "kept").write_text("ours")
    (tmp_path / "link").symlink_to("kept")
    with pytest.raises(InputError, match="is a folder"):
        Outputs(tmp_path, overwrite=True).add("folder", OURS)
    with pytest.raises(InputError, match="--overwrite"):
        Outputs(tmp_path).add("link", OURS)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b'["a"]', b"a", b"a,bc\n", b"[" * 10**5], ids=len)
def test_odd_content_is_not_ours(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    assert not any(
        is_ours(path, ours) for ours in (csv_starting("a", "b"), csv_with("a", "b"), json_with("a"))
    )
