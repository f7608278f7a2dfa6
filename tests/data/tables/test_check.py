import csv
import errno
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import retinacast
from retinacast.cli.main import app
from retinacast.commands.check import check
from retinacast.data.sources import read_captions, read_visits
from retinacast.data.tables.image_paths import files_under
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from tests.cohorts import rows_from, write_rows


def test_summary(clinic):
    rows = ["1,OD,0,a.jpg,0", "1,OD,6,,", "1,OD,24,b.jpg,1", "1,OS,0,c.jpg,1", "2,OD,0,,1", "2,OD,9,,1"]
    result = check(clinic.save("patient_id,eye,months,image,label", *rows))
    assert result.summary == {
        **{"patients": 2, "eyes": 3, "visits": 6, "photographs": 3},
        **{"positive_visits": 4, "negative_visits": 1, "ungraded_visits": 1},
        **{"eyes_that_convert": 1, "eyes_with_one_visit": 1, "most_visits_of_an_eye": 3},
        **{"shortest_gap_months": 6, "median_gap_months": 9, "longest_gap_months": 18},
        **{"median_follow_up_months": 9, "longest_follow_up_months": 24},
        **{"eyes_followed_for_1_year": 1, "eyes_followed_for_2_years": 1, "eyes_followed_for_5_years": 0},
    }
    assert not result.problems
    assert "one class only" in result.training_obstacle


def test_flags_reach_the_reader_and_the_clean_table_needs_none(clinic):
    table = clinic.save("Who;Side;Seen;File;label;Grade;MD", "=1+1;R;03/09/2018;A.JPG;old;POAG;-1,234")
    out = clinic.folder / "out" / "clean.csv"
    flags = "--column patient_id=Who --column date=Seen --column label=Grade --positive poag --date-order dmy"
    result = CliRunner().invoke(
        app, ["check", str(table), "--out", str(out), "--decimal=comma", *flags.split()]
    )
    assert result.exit_code == 0
    with out.open() as file:
        assert list(csv.reader(file)) == [
            ["patient_id", "eye", "date", "image", "label", "unused label", "MD"],
            ["'=1+1", "OD", "2018-09-03", "../a.jpg", "1", "old", "-1.234"],
        ]
    assert read_visits(out).records[0].patient_id == "=1+1"


def test_a_clean_caption_table_reads_back(clinic):
    table = clinic.save("File;Text;Tags;Gender", 'a.jpg;"- pale\n- cupped";+ve;F', "b.jpg;'Normal';;")
    out = clinic.folder / "out" / "clean.csv"
    assert check(table, out).kind == "captions"
    assert read_captions(out).records == read_captions(table).records


def test_problems_exit_with_status_2_and_nothing_is_written(clinic):
    table = clinic.save(clinic.header, "1,OD,2018-09-03,,0", "1,OU,2019-09-03,,0", "2,OD,2018-09-03,,suspect")
    out = clinic.folder / "clean.csv"
    command = [sys.executable, "-m", "retinacast", "check", str(table), "--out", str(out)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "row 3: The eye 'OU'" in result.stderr
    assert "row 4: The label 'suspect'" in result.stderr
    assert "Traceback" not in result.stderr
    assert not out.exists()


def test_the_table_is_never_overwritten(clinic):
    table = clinic.save(clinic.header, "1,OD,2018-09-03,,0")
    with pytest.raises(InputError, match="is read by this command"):
        check(table, table, options=TableOptions(skip_bad_rows=True))


def test_the_list_of_skipped_rows_is_that_of_the_latest_check(clinic):
    table = clinic.save(clinic.header, "1,OD,2018-09-03,,0", "2,OD,2018-09-03,,suspect")
    out, skipped = clinic.folder / "clean.csv", clinic.folder / "clean.skipped.csv"
    check(table, out, options=TableOptions(skip_bad_rows=True))
    assert "table.csv, row 3" in skipped.read_text()
    check(table, out, options=TableOptions(ungraded=("suspect",)))
    assert not skipped.exists()
    skipped.write_text("my own file")
    check(table, out, options=TableOptions(ungraded=("suspect",)))
    assert skipped.read_text() == "my own file"


def test_markup_and_formulas_stay_text_on_the_screen_and_in_the_clean_table(clinic):
    table = clinic.save(clinic.header + ",[red]x[/red],=A1", "<b>x</b>,OD,2018-09-03,,0,@cmd,3")
    out = clinic.folder / "clean.csv"
    assert "'[red]x[/red]'" in CliRunner().invoke(app, ["check", str(table), "--out", str(out)]).output
    assert out.read_text().splitlines() == [
        clinic.header + ",[red]x[/red],'=A1",
        "<b>x</b>,OD,2018-09-03,,0,'@cmd,3",
    ]


def test_a_corrected_list_of_skipped_rows_is_not_deleted_by_reading_it(clinic):
    content = f"row,reason,{clinic.header}\nrow 2,corrected,1,OD,2020-01-01,a.jpg,0".encode()
    retinacast.check(table := clinic.save_bytes(content, "x.skipped.csv"), clinic.folder / "x.csv")
    assert table.read_bytes() == content


def test_a_users_file_is_not_replaced_by_the_list_of_skipped_rows(clinic):
    table = clinic.save(clinic.header, "1,OD,2018-09-03,,0", "2,OD,2018-09-03,,suspect")
    own, out = clinic.save_bytes(b"my own", "clean.skipped.csv"), clinic.folder / "clean.csv"
    with pytest.raises(InputError, match="--overwrite"):
        check(table, out, options=TableOptions(skip_bad_rows=True))
    assert (own.read_bytes(), out.exists()) == (b"my own", False)
    check(table, out, options=TableOptions(skip_bad_rows=True), overwrite=True)
    assert "row 3" in own.read_text()


def test_visits_that_look_like_captions_get_the_flags_that_settle_it(clinic):
    table = clinic.save("MRN,Eye,Exam Date,File,Findings", "1,R,2020-01-01,a.jpg,Stable")
    assert "--column description=" in " ".join(retinacast.check(table).reading.notes)
    options = retinacast.TableOptions(columns={"description": "", "keywords": ""})
    assert retinacast.check(table, options=options).kind == "visits"


def test_a_folder_that_cannot_be_opened_is_named(clinic, monkeypatch, capsys):
    locked, scandir = clinic.photograph("locked/g.jpg").parent, os.scandir

    def guarded(path):
        if path == str(locked):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert len(files_under(clinic.folder)) == 6
    assert "locked, which could not be opened" in capsys.readouterr().err


def test_labels_typed_into_the_clean_table_are_not_lost_to_a_second_check(small_cohort, tmp_path):
    rows = rows_from(small_cohort)
    ungraded = write_rows(tmp_path / "export.csv", [{**row, "label": ""} for row in rows])
    for _ in range(2):
        retinacast.check(ungraded, clean := tmp_path / "clean.csv")
    typed = write_rows(clean, rows).read_bytes()
    with pytest.raises(retinacast.InputError, match="has changed since"):
        retinacast.check(ungraded, clean)
    assert clean.read_bytes() == typed


def test_labels_dates_and_reverting_eyes_are_shown(clinic):
    table = clinic.save(
        clinic.header, "1,OD,2018-01-01,,POAG", "1,OD,2019-01-01,,no", "1,OD,2020-02-03,,POAG"
    )
    output = " ".join(CliRunner().invoke(app, ["check", str(table), "--positive", "POAG"]).output.split())
    for shown in (
        "'poag' positive (glaucoma) 2",
        "eyes that revert 1",
        "first date 2018-01-01 last date 2020-02-03",
    ):
        assert shown in output


def test_a_missing_folder_takes_a_few_lines(clinic):
    lines = clinic.refusal(*(f"{n},OD,2018-01-01,gone/{n}.jpg,0" for n in range(300))).splitlines()
    assert len(lines) == 7
    assert "'gone/0.jpg' was not found, nor was its folder" in lines[1]
    assert "295 more" in lines[-1]


def test_a_placeholder_photograph_is_named(clinic):
    rows = [f"{n},OD,{2018 + k}-01-01,a.jpg,{n % 2}" for n in range(6) for k in range(2)]
    result = check(clinic.save(clinic.header, *rows), options=retinacast.TableOptions(trust_photographs=True))
    assert any("'a.jpg' (6 patients" in note for note in result.reading.notes)
    assert f"6 patients share the photograph {clinic.folder / 'a.jpg'}" in result.training_obstacle


def test_an_export_of_visual_fields_needs_no_flag_but_lost_photographs_are_a_problem(clinic):
    rows = ["1,OD,2018-01-01,field1.png,0,-2.5", "1,OD,2019-01-01,field2.png,1,-7"]
    result = check(clinic.save("id,eye,test_date,file_name,label,md", *rows))
    assert not result.problems and "--image-folder" in result.reading.notes[0]
    assert result.reading.records[0].visits[0].columns["unused file_name"] == "field1.png"
    assert "--image-folder" in check(clinic.save("id,eye,test_date,photo,label,md", *rows)).problems[0]
