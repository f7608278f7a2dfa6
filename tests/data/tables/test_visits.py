import csv
import shutil
import unicodedata

import pytest
from PIL import Image

from retinacast import TableOptions, check
from retinacast.data.sources import read_visits
from retinacast.data.tables.reading import announce
from retinacast.errors import InputError
from retinacast.outputs import Outputs

SPLIT_HEADER = "patient_id,eye,date,image,label,split"


def test_rows_are_sorted_and_duplicates_merged(clinic):
    reading = clinic.read("1,OD,2020-01-01,b.jpg,1", "1,OD,2016-01-01,a.jpg,0", "1,R,2020-01-01,b.jpg,yes")
    visits = reading.records[0].visits
    assert [(v.months, v.photograph.path.name, v.label) for v in visits] == [
        (0, "a.jpg", 0),
        (48, "b.jpg", 1),
    ]
    assert visits[0].origin == "table.csv, row 3"
    assert "Merged 1 duplicate row: row 4." in reading.notes


def test_months_count_from_the_first_visit(clinic):
    visits = clinic.visits("1,OD,16.3,", "1,OD,6.1,", header="patient_id,eye,months,image")
    assert [(visit.months, visit.label) for visit in visits] == [(0, None), (10.2, None)]


@pytest.mark.parametrize("step", [1, -1])
def test_one_day_is_one_visit_with_the_first_usable_photograph(clinic, step):
    Image.new("RGB", (48, 40)).save(clinic.folder / "a.jpg")
    rows = ["1,OD,2018-09-03 09:00,c.jpg,1,17", "1,OD,2018-09-03 09:05,b.jpg,,", "1,OD,2018-09-03,a.jpg,,"]
    reading = clinic.read(*rows[::step], header=clinic.header + ",iop")
    (visit,) = reading.records[0].visits
    assert (visit.photograph.path.name, visit.label, visit.covariates) == ("b.jpg", 1, {"iop": 17})
    assert reading.flagged[clinic.folder / "a.jpg"]
    assert any(note.startswith("Found 1 photograph that may be unusable: row") for note in reading.notes)


def test_two_labels_on_one_day_are_refused_with_both_rows(clinic):
    message = clinic.refusal("1,OD,2018-09-03,,0", "1,OS,2018-09-03,,1", "1,OD,2018-09-03,,1")
    assert "row 2, row 4: Patient '1', OD, has both labels on one day" in message


def test_further_columns_are_text_and_numbers(clinic):
    (visit,) = clinic.visits(
        "1,OD,2018-09-03,,0,-3.5,Canon,NA,inf", header=clinic.header + ",md,camera,iop,x"
    )
    assert visit.columns == {"md": "-3.5", "camera": "Canon", "x": "inf"}
    assert visit.covariates == {"md": -3.5}


def test_a_patient_or_a_photograph_in_two_splits_is_refused(clinic):
    shutil.copy(clinic.folder / "a.jpg", clinic.folder / "copy.jpg")
    rows = ["1,OD,2018-09-03,,0,train", "1,OS,2018-09-03,,0,test"]
    rows += ["2,OD,2018-09-03,a.jpg,0,train", "3,OD,2018-09-03,copy.jpg,0,val"]
    message = clinic.refusal(*rows, header=SPLIT_HEADER)
    assert "row 2, row 3: Patient '1' is in more than one split" in message
    assert "row 4, row 5: The same photograph is in more than one split" in message
    reading = clinic.read(*rows, header=SPLIT_HEADER, columns={"split": ""})
    assert "Patients who have the same photograph stay in one split: (row 4, row 5)." in reading.notes


def test_a_split_given_once_holds_for_the_patient(clinic):
    eyes = clinic.read("1,OD,2018-09-03,,0,", "1,OS,2018-09-03,,0,Test", header=SPLIT_HEADER).records
    assert [eye.split for eye in eyes] == ["test", "test"]


@pytest.mark.parametrize(
    ("written", "on_disk"),
    [
        ("img\\a.jpg", "img/a.jpg"),
        ("Müller/眼.jpg", "Müller/眼.jpg"),
        ("Müller.jpg", unicodedata.normalize("NFD", "Müller.jpg")),
        ("IMG/A.JPG", "img/a.jpg"),
        ("img/a", "img/a.jpg"),
        ("C:\\export\\img\\a.jpg", "img/a.jpg"),
    ],
)
def test_photographs_are_found(clinic, written, on_disk):
    path = clinic.photograph(on_disk)
    assert clinic.visits(f"1,OD,2018-09-03,{written},0")[0].photograph.path.samefile(path)


def test_similar_names_are_kept_apart(clinic):
    paths = [clinic.photograph(f"img/a.{n}.jpg") for n in (1, 2)]
    rows = ("1,OD,2018-09-03,a.1.jpg,", "1,OD,2019-09-03,a.2.jpg,")
    assert [v.photograph.path for v in clinic.visits(*rows, image_folder=clinic.folder / "img")] == paths
    clinic.photograph("a.png")
    assert "could be any of 'a.jpg', 'a.png'" in clinic.refusal("1,OD,2018-09-03,a,")


def test_a_disc_must_be_whole_and_inside_the_picture(clinic):
    header = "patient_id,eye,months,image,disc_x,disc_y"
    assert clinic.visits("1,OD,0,a.jpg,45,20.5", header=header)[0].photograph.disc == (45, 20.5)
    message = clinic.refusal("1,OD,0,a.jpg,20,45", "1,OD,1,b.jpg,20,", header=header)
    assert "row 2: The disc at (20, 45) is outside" in message
    assert "row 3: The disc_y value is missing" in message


def test_every_problem_is_listed_at_once_or_skipped_with_its_reason(clinic):
    clinic.save_bytes((clinic.folder / "b.jpg").read_bytes()[:-200], "cut.jpg")
    rows = ["1,OD,2018-09-03,a.jpg,0", "=2,OU,never,gone.jpg,0", "3,OD,2018-09-03,cut.jpg,0"]
    message = clinic.refusal(*rows)
    assert [line.split(":")[0] for line in message.splitlines()[1:-1]] == ["  row 3"] * 3 + ["  row 4"]
    assert "--skip-bad-rows" in message

    reading = clinic.read(*rows, skip_bad_rows=True)
    announce(reading, outputs := Outputs(clinic.folder, "check"))
    with outputs.writing():
        pass
    with (clinic.folder / "skipped.csv").open() as file:
        second, third = csv.DictReader(file)
    assert [eye.patient_id for eye in reading.records] == ["1"]
    assert (second["row"], second["patient_id"]) == ("table.csv, row 3", "'=2")
    assert all(cause in second["reason"] for cause in ("'OU'", "'never'", "'gone.jpg'"))
    assert "cut.jpg" in third["reason"]


def test_skipping_every_row_is_still_an_error(clinic):
    assert "row 2: The eye" in clinic.refusal("1,OU,2018-09-03,,0", skip_bad_rows=True)


def test_rows_with_the_same_fault_share_a_line(clinic):
    message = clinic.refusal(*(f"{n},OD,2018-09-03,,{label}" for n, label in enumerate(["POAG", "OHT"] * 2)))
    assert [line.split(" is not")[0] for line in message.splitlines()[1:]] == [
        "  row 2, row 4: The label 'POAG'",
        "  row 3, row 5: The label 'OHT'",
    ]


def test_an_unusable_picture_is_no_photograph(clinic):
    Image.new("RGB", (48, 40)).save(black := clinic.folder / "a.jpg")
    (visit,) = clinic.visits("1,OD,2018-09-03,a.jpg,0")
    assert (visit.photograph, visit.unusable_photograph.flags) == (None, ("a black frame",))
    assert clinic.visits("1,OD,2018-09-03,a.jpg,0", trust_photographs=True)[0].photograph.path == black


def test_a_model_that_reads_no_photographs_needs_none(clinic):
    clinic.save_bytes(b"not a picture", "b.jpg")
    table = clinic.save(f"{clinic.header},md", "1,OD,2018-09-03,gone.png,0,-1", "1,OD,2019-09-03,b.jpg,0,-2")
    (eye,) = read_visits(table, covariates=["md"], need_images=False).records
    assert (len(eye.visits), eye.photographs) == (2, [])
    with pytest.raises(InputError, match=r"'gone\.png' was not found"):
        read_visits(table, covariates=["vcdr"], need_images=False)


def test_an_export_whose_files_are_all_absent_gets_one_problem_with_the_way_out(clinic):
    rows, header = [f"{n},OD,2018-09-03,field{n}.png,0,-1" for n in (1, 2)], f"{clinic.header},md"
    (problem,) = check(table := clinic.save(header, *rows)).problems
    assert "--column image=" in problem
    assert not check(table, options=TableOptions(columns={"image": ""})).problems


def test_two_absolute_paths_are_not_taken_for_one_file(clinic):
    rows = (f"{n},OD,2018-09-03,C:\\export\\{n}\\a.jpg,0" for n in (1, 2))
    assert "is also the end of another path" in clinic.refusal(*rows)


def test_a_table_can_state_the_kind_of_photograph_and_the_size_of_the_disc(clinic):
    header = "patient_id,eye,months,image,Image kind,Disc diameter (px)"
    rows = ["1,OD,0,a.jpg,Full,", "1,OD,1,b.jpg,disc-crop,20.5", "1,OD,2,c.jpg,,"]
    photographs = clinic.read(*rows, header=header).records[0].photographs
    assert [(p.kind, p.disc_diameter_px) for p in photographs] == [
        ("whole", None),
        ("crop", 20.5),
        (None, None),
    ]
    message = clinic.refusal("1,OD,0,a.jpg,wide,", "1,OD,1,b.jpg,,1.8", header=header)
    assert "row 2: The image_kind 'wide' is not whole or crop" in message
    assert "row 3: A disc_diameter_px of 1.8 can't be right" in message


def test_a_row_of_totals_is_called_so(clinic):
    assert "row 3: It may be a row of totals" in clinic.refusal("1,OD,2018-09-03,,1", "Total,,,,1")
