import csv
import sys

import numpy as np
import pytest
from PIL import Image

import retinacast
from retinacast.commands import prepare
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph
from retinacast.errors import InputError


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small(eye):
    return eye[::4, ::4]


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_what_a_model_sees_with_discs_flags_and_a_sheet(
    eye, true_disc, save, out, program
):
    path = save("clinic/2020/a.png", eye)
    save("clinic/z.jpg", np.zeros_like(eye))
    notes = save("clinic/notes.doc", b"text")
    status, printed = program("prepare", notes.parent, path, "--out", out)
    assert status == 0
    assert "notes.doc" in printed
    assert "2 polar images (1 flagged)" in printed
    assert {file.name for file in out.glob("[!.]*")} == {
        "a.polar.png",
        "z.polar.png",
        "discs.csv",
        "contact-sheet.html",
    }
    (view,) = prepare_photographs([Photograph(path)], "polar", 224)
    assert np.array_equal(Image.open(out / "a.polar.png"), view.pixels())
    good, black = rows(out / "discs.csv")
    assert (out / good["image"]).samefile(path)
    assert (float(good["disc_x"]), float(good["disc_y"])) == pytest.approx(true_disc, abs=2)
    assert (good["flags"], black["flags"]) == ("", "a black frame")
    assert [black[name] for name in ("disc_x", "disc_y", "disc_source", "image_kind")] == [""] * 4
    sheet = (out / "contact-sheet.html").read_text(encoding="utf-8")
    assert sheet.index("z.jpg") < sheet.index("a black frame") < sheet.index("a.png")
    assert f'<circle cx="{view.window[0]:.1f}" cy="{view.window[1]:.1f}"' in sheet


def test_a_table_s_discs_override_ours_and_our_own_table_reads_back(small, save, out, tmp_path):
    save("a.png", small), save("b.png", np.fliplr(small))
    table = save(
        "visits.csv",
        b"patient_id,eye,date,image,disc_x,disc_y\n1,OD,2020-01-01,a.png,30,40.5\n1,OS,2020-01-01,b.png,,\n",
    )
    given, found = retinacast.prepare(table, out)
    assert (given.disc_x, given.disc_y, given.disc_source, found.disc_source) == (30, 40.5, "table", "found")
    assert (out / "contact-sheet.html").read_text(encoding="utf-8").count("from the table") == 1
    again = retinacast.prepare(out / "discs.csv", tmp_path / "again")
    assert [(each.disc_x, each.disc_y) for each in again] == [(30, 40.5), (found.disc_x, found.disc_y)]


def test_photographs_with_like_names_are_kept_apart(small, save, out):
    names = ["a.1.jpg", "a.2.jpg", "a.jpg", "a.png", "x/A.jpg", "a-2.jpg"]
    results = retinacast.prepare([save(name, small // number) for number, name in enumerate(names, 1)], out)
    stems = [row["polar"].removesuffix(".polar.png") for row in rows(out / "discs.csv")]
    assert stems == ["a.1", "a.2", "a", "a-3", "A-4", "a-2"]
    brightness = [np.mean(Image.open(result.polar)) for result in results]
    assert brightness == sorted(set(brightness), reverse=True)


def test_bad_files_stop_all_work_unless_they_are_to_be_skipped(small, save, out, program):
    folder = save("in/a.jpg", small).parent
    save("in/b.jpg", b""), save("in/c.jpg", b"%PDF-1.4")
    status, printed = program("prepare", folder, "--out", out)
    assert status == 2
    assert all(words in printed for words in ("b.jpg is empty", "c.jpg is a PDF", "--skip-bad-rows"))
    assert not out.exists()
    assert program("prepare", folder, "--out", out, "--skip-bad-rows")[0] == 0
    assert [len(rows(out / name)) for name in ("discs.csv", "skipped.csv")] == [1, 2]


def test_nothing_to_read_and_nowhere_to_write_are_refused(small, save, out, tmp_path):
    path, theirs = save("a.jpg", small), save("theirs/discs.csv", b"image,disc_x,disc_y\n../a.jpg,1,2\n")
    for sources, folder, message in [
        ([], out, "at least one"),
        (theirs.parent, out, "no photographs in"),
        (tmp_path / "b.jpg", out, "b.jpg is missing"),
        (path, path, "is a file"),
        (path, theirs.parent, "--overwrite"),
        (theirs, theirs.parent, "is read by this command"),
    ]:
        with pytest.raises(InputError, match=message):
            retinacast.prepare(sources, folder)


def test_a_long_sheet_has_pages_and_a_second_run_leaves_none_stale(small, save, monkeypatch, tmp_path):
    monkeypatch.setattr(prepare, "PHOTOGRAPHS_ON_A_PAGE", 2)
    paths = [save(f"{number}.jpg", small) for number in range(5)]
    retinacast.prepare(tmp_path, tmp_path)
    pages = [page.read_text(encoding="utf-8") for page in tmp_path.glob("*.html")]
    assert sorted(page.count("<figure") for page in pages) == [1, 2, 2]
    paths[0].unlink()
    assert len(retinacast.prepare(tmp_path, tmp_path)) == 4
    assert len(list(tmp_path.glob("*.html"))) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="no file can have such a name")
def test_a_file_s_name_stays_text(small, save, out):
    retinacast.prepare(save("=1+1<img src=x>.jpg", small), out)
    assert rows(out / "discs.csv")[0]["polar"].startswith("'=1+1")
    assert "=1+1&lt;img src=x&gt;.jpg" in (out / "contact-sheet.html").read_text(encoding="utf-8")


def test_no_name_or_birth_date_from_dicom_tags_reaches_any_output(
    small, dicom, save, out, program, monkeypatch, tmp_path
):
    monkeypatch.setenv("RETINACAST_CACHE", str(out / "cache"))
    tags = {"PatientName": "Zzyzx^Quorra", "PatientBirthDate": "19470311", "PatientID": "7"}
    content = dicom(small.shape, small.tobytes(), **tags)
    save("export/IM0001", content), save("export/IM0002", content[:2000])
    refused, refusal = program("prepare", tmp_path / "export", "--out", out)
    status, printed = program("prepare", tmp_path / "export", "--out", out, "--skip-bad-rows")
    assert (refused, status) == (2, 0)
    assert (out / "IM0001.polar.png").exists()
    everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for secret in (b"Zzyzx", b"Quorra", b"19470311", b"1947-03-11"):
        assert secret not in everything + (refusal + printed).encode()


def test_photographs_are_known_by_their_bytes_whatever_their_names(small, encoded, save, out):
    for name, kind in {
        "IM0001": "JPEG",
        "b.jfif": "JPEG",
        "1.2.3": "TIFF",
        "c": "WEBP",
        "d.nef": "TIFF",
    }.items():
        save(f"in/{name}", encoded(small, kind))
    folder = save("in/README", b"BMI and age are in the table").parent
    assert [each.image.name for each in retinacast.prepare(folder, out)] == ["1.2.3", "b.jfif", "c", "IM0001"]


def test_a_stated_kind_and_diameter_are_used_and_read_back(eye, save, out, tmp_path):
    pandas = pytest.importorskip("pandas")
    paths = [str(save(f"{name}.png", eye[155:275, 282:402])) for name in "abc"]
    table = {"image": paths, "image_kind": [None, "whole", None], "disc_diameter_px": [None, None, 40]}
    first = retinacast.prepare(pandas.DataFrame(table), out)
    again = retinacast.prepare(out / "discs.csv", tmp_path / "again")
    for results in (first, again):
        stated = [(each.image_kind, each.disc_diameter_px) for each in results]
        assert stated == [("crop", None), ("whole", None), ("crop", 40)]
    before, after = (
        np.array([Image.open(each.polar) for each in results], int) for results in (first, again)
    )
    assert np.abs(before - after).mean() < 0.1 < np.abs(before[0] - before[2]).mean()


@pytest.mark.parametrize("name", ["discs.csv", "contact-sheet.html", "a.polar.png"])
def test_a_user_s_file_is_replaced_only_when_asked(small, save, out, program, name):
    path, theirs = save("a.jpg", small), save(f"out/{name}", b"mine")
    status, printed = program("prepare", path, "--out", out)
    assert (status, "--overwrite" in printed) == (2, True)
    assert [file.read_bytes() for file in out.iterdir()] == [b"mine"]
    assert program("prepare", path, "--out", out, "--overwrite")[0] == 0
    assert theirs.read_bytes() != b"mine"


def test_a_second_run_replaces_its_own_files_and_keeps_a_renamed_sheet(small, save, out):
    first, second = save("a.jpg", small), save("b.jpg", small)
    retinacast.prepare(first, out)
    kept = (out / "contact-sheet.html").rename(out / "contact-sheet-2019.html")
    retinacast.prepare(second, out)
    assert len(retinacast.prepare([first, second], out)) == 2
    assert kept.exists()
