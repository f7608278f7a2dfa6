import datetime

import pytest

from retinacast.data.sources import kind_of, read_visits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError

HEADER = ["patient_id", "eye", "date", "image", "label"]
ROW = ["1", "OD", "2018-09-03", "a.jpg", "1"]


@pytest.mark.parametrize(
    ("encoding", "patient"),
    [
        *[(encoding, "Müller眼") for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")],
        *[("cp1252", name) for name in ("Müller", "Größe", "José", "Conceição", "Østergård")],
        *[("gb18030", name) for name in ("王小明", "A区7")],
    ],
)
def test_encodings(clinic, encoding, patient):
    table = clinic.save(clinic.header, f"{patient},OD,2018-09-03,a.jpg,1", encoding=encoding)
    reading = read_visits(table)
    assert reading.records[0].patient_id == patient
    assert any("--encoding" in note for note in reading.notes) == (not encoding.startswith("utf"))


@pytest.mark.parametrize(
    ("encoding", "delimiter"),
    [("utf-8-sig", ";"), ("utf-16", "\t"), ("cp1252", ";"), ("gb18030", ","), ("xlsx", "")],
)
def test_a_messy_copy_reads_as_the_clean_table(clinic, encoding, delimiter):
    patient = "王小明" if encoding == "gb18030" else "Müller"
    rows = [f"{patient},OD,2018-09-03,a.jpg,0,14.5", f"{patient},OD,2019-09-14,b.jpg,1,21"]
    clean = clinic.read(*rows, header=clinic.header + ",iop").records
    messy = [
        ["Glaucoma clinic, all visits"],
        [],
        ["Patient ID", "Laterality", "Exam Date", "File", "Glaucoma", "iop"],
        [patient, "right", "14/09/2019", "B.JPG", "yes", "21,0"],
        [""] * 6,
        [patient, "R", "03/09/2018", ".\\a.jpg", "FALSE", "14,5"],
    ]
    table = (
        clinic.save_rows(messy, encoding, delimiter=delimiter) if delimiter else clinic.save_workbook(a=messy)
    )
    assert read_visits(table).records == clean


def test_a_stated_encoding_is_used(clinic):
    table = clinic.save(clinic.header, "Иванов,OD,2018-09-03,a.jpg,1", encoding="cp1251")
    assert read_visits(table, TableOptions(encoding="cp1251")).records[0].patient_id == "Иванов"
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(InputError, match="--encoding"):
            read_visits(table, TableOptions(encoding=wrong))


def test_a_clinics_headers_are_understood(clinic):
    header = "MRN,ID,Laterality,Exam Date (d/m/y),File,Glaucoma?"
    reading = clinic.read("9,1,R,14/09/2018,a.jpg,yes", header=header)
    assert list(reading.columns.values()) == ["MRN", "Laterality", "Exam Date (d/m/y)", "File", "Glaucoma?"]
    assert (reading.records[0].patient_id, reading.records[0].visits[0].label) == ("9", 1)


def test_an_unguessable_header_gets_the_columns_and_the_flag(clinic):
    row, header = ",".join(ROW), "Zq7,eye,date,image,label"
    message = clinic.refusal(row, header=header)
    assert "'Zq7', 'eye', 'date', 'image', 'label'" in message
    assert "--column patient_id=" in message
    assert clinic.read(row, header=header, columns={"patient_id": "zq7"}).records[0].patient_id == "1"
    assert "not there" in clinic.refusal(row, header=header, columns={"patient_id": "Zq8"})


@pytest.mark.parametrize("header", ["MRN,Patient No,eye,date,image", "patient_id,patient_id,eye,date,image"])
def test_competing_columns_are_not_chosen_between(clinic, header):
    assert "could be the patient_id" in clinic.refusal("1,2,OD,2018-09-03,a.jpg", header=header)


def test_a_month_of_the_calendar_is_not_taken_for_time_since_the_first_visit(clinic):
    row, header = "1,OD,2018,9,a.jpg", "patient_id,eye,Year,Month,image"
    assert "'Month' looks like a month of the calendar" in clinic.refusal(row, header=header)
    assert clinic.read(row, header=header, columns={"months": "Month"}).columns["months"] == "Month"


def test_rows_are_numbered_as_in_a_spreadsheet(clinic):
    header = f"Glaucoma clinic; export\n\n{clinic.header},remark"
    message = clinic.refusal('1,OD,2018-09-03,,0,"two\nlines"', "", "1,XX,2019-09-03,,0,", header=header)
    assert "row 6: The eye 'XX'" in message


def test_an_open_quotation_mark_swallows_no_rows(clinic):
    header = clinic.header + ",remark"
    assert "row 2: a quotation" in clinic.refusal(
        '1,OD,2018-09-03,,0,"oh', "2,OD,2018-09-03,,0,", header=header
    )


def test_an_unquoted_decimal_comma_is_refused(clinic):
    assert "row 2: It has 5 cells" in clinic.refusal("1,OD,a.jpg,6,5", header="patient_id,eye,image,months")


def test_a_mark_that_could_be_thousands_is_never_guessed(clinic):
    header, row = "patient_id;eye;months;image;cells", "1;OD;0;;1,234"
    assert "--decimal" in clinic.refusal(row, header=header)
    assert clinic.visits(row, header=header, decimal="comma")[0].covariates == {"cells": 1.234}
    assert clinic.visits(row, header=header, decimal="point")[0].covariates == {"cells": 1234}
    assert clinic.visits(row, "1;OD;6,5;;", header=header)[0].covariates == {"cells": 1.234}
    assert clinic.visits(row, "1;OD;6;;2,345.5", header=header)[0].covariates == {"cells": 1234}


def test_a_workbook_reads_as_it_is_shown(clinic):
    def edit(sheet):
        sheet["A2"].number_format = "000"
        sheet.merge_cells("A2:A3")
        sheet.merge_cells("E2:E3")

    rows = [
        [*HEADER, "iop"],
        [7, "OD", datetime.datetime(2018, 9, 3, 14, 30), "a.jpg", True, 1.234],
        [None, "OS", 39448, None, None, "12,5"],
        ["=1+1", "OD", datetime.date(2018, 9, 3), None, 0.0],
    ]
    eyes = read_visits(clinic.save_workbook(edit, visits=rows, notes=[["Exported in May"]])).records
    assert [(e.patient_id, str(v.date), v.label, v.covariates) for e in eyes for v in e.visits] == [
        ("007", "2018-09-03", 1, {"iop": 1.234}),
        ("007", "2008-01-01", 1, {"iop": 12.5}),
        ("=1+1", "2018-09-03", 0, {}),
    ]


def test_two_sheets_of_visits_need_a_choice(clinic):
    table = clinic.save_workbook(north=[HEADER, ROW], south=[HEADER, ["2", *ROW[1:]]])
    with pytest.raises(InputError, match=r"'north', 'south'\. Choose with --sheet"):
        read_visits(table)
    assert read_visits(table, TableOptions(sheet="south")).records[0].patient_id == "2"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (",".join(HEADER).encode(), "no rows"),
        (b"eye,image\nOD,a\0.jpg", "zero byte in line 2"),
        (b"$FL2@(#) SPSS DATA FILE\0", "Export it as a CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "could not be read as a workbook"),
        (b"PK\x03\x04cut short", "damaged"),
    ],
)
def test_files_that_hold_no_table(clinic, data, cause):
    with pytest.raises(InputError, match=cause):
        read_visits(clinic.save_bytes(data))


def test_paths_that_hold_no_table(clinic):
    with pytest.raises(InputError, match="does not exist"):
        read_visits(clinic.folder / "absent.csv")
    with pytest.raises(InputError, match=r"Give the table itself: .*table\.csv"):
        read_visits(clinic.save("").parent)


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ("patient_id,eye,months,image", "visits"),
        ("MRN,Side,Exam Date,File,Glaucoma,Findings", "visits"),
        ("patient_id,eye,date,image,description", "captions"),
        ("File,Keywords", "captions"),
        ("image", "captions"),
    ],
)
def test_kind_follows_the_columns(clinic, header, kind):
    assert kind_of(clinic.save(header)) == kind
