"""Tables that don't have a row for one eye on one day."""

import pytest

from retinacast.data.sources import read_captions

LONG = ["1,OD,2018-01-01,a.jpg,0,20,60", "1,OS,2018-01-01,b.jpg,1,14,60", "1,OS,2019-01-01,c.jpg,1,,61"]
WIDE = ["1,2018-01-01,a.jpg,b.jpg,0,1,20,14,60", "1,2019-01-01,,c.jpg,,1,NA,,61"]
REDCAP = "record_id,redcap_event_name,redcap_repeat_instrument,age,visit_date,eye,photo,glaucoma,iop"


@pytest.mark.parametrize(
    ("right", "left"),
    [
        ("{} OD", "{} OS"),
        ("r_{}", "l_{}"),
        ("{} (right eye)", "{} (left eye)"),
        ("{}RE", "{}LE"),
        ("右眼{}", "左眼{}"),
    ],
)
def test_columns_for_each_eye_read_as_a_row_for_each(clinic, right, left):
    sided = [form.format(name) for name in ("Photo", "Glaucoma", "iop") for form in (right, left)]
    wide = clinic.read(*WIDE, header=",".join(["MRN", "Exam Date", *sided, "age"]))
    assert wide.records == clinic.read(*LONG, header=f"{clinic.header},iop,age").records


def test_the_advice_for_a_wide_table_can_be_followed(clinic):
    header, row = "MRN,date,Bild R,Bild L,label,label R,label L", "1,2018-01-01,a.jpg,b.jpg,1,0,maybe"
    assert "'Bild', 'label'.\n  No image column" in clinic.refusal(row, header=header)
    assert "row 2 (OS): The label 'maybe'" in clinic.refusal(row, header=header, columns={"image": "Bild"})


def test_columns_for_each_eye_in_a_caption_table(clinic):
    table = clinic.save(
        "ID,Left-Fundus,Right-Fundus,Left-Findings,Right-Findings", "1,a.jpg,b.jpg,Pale,Cupped"
    )
    assert [(e.eye, e.name, e.description) for e in read_captions(table).records] == [
        ("OD", "b.jpg", "Cupped"),
        ("OS", "a.jpg", "Pale"),
    ]


def test_a_table_with_an_eye_column_keeps_its_columns_for_each_eye(clinic):
    (visit,) = clinic.visits("1,OD,2018-01-01,,0,20,14", header=f"{clinic.header},IOP OD,IOP OS")
    assert visit.covariates == {"IOP OD": 20, "IOP OS": 14}


def test_columns_for_each_visit_are_named(clinic):
    message = clinic.refusal("1,OD,,,,", header="MRN,eye,date_1,photo_1,date_2,photo_2")
    assert "give each visit a row" in message


def test_a_patients_row_goes_to_their_visits(clinic):
    rows = ["1,enrol,,60,,,,,", "2,enrol,,71,,,,,", "3,enrol,,55,,,,,"]
    rows += [f"{n},follow,exam,,{year}-01-01,OD,,0,14" for n, year in ((1, 2018), (1, 2019), (2, 2018))]
    reading = clinic.read(*rows, header=REDCAP)
    assert [[v.covariates["age"] for v in eye.visits] for eye in reading.records] == [[60, 60], [71]]
    assert "Passed over rows about a patient that belong to no visit: row 4." in reading.notes


def test_an_events_row_goes_to_that_event_alone(clinic):
    rows = [
        "1,y0,,60,2018-01-01,,,,",
        "1,y0,exam,,,OD,,0,14",
        "1,y1,,61,2019-01-01,,,,",
        "1,y1,exam,,,OD,,1,",
    ]
    visits = clinic.visits(*rows, header=REDCAP)
    assert [(visit.date.year, visit.covariates["age"]) for visit in visits] == [(2018, 60), (2019, 61)]


def test_a_visit_without_eye_and_date_is_not_taken_for_a_patients_row(clinic):
    assert "row 3: The eye is missing" in clinic.refusal(
        "1,y0,,,2018-01-01,OD,,0,14", "1,y1,,,,,,,15", header=REDCAP
    )


def test_patient_rows_that_disagree_give_no_value(clinic):
    reading = clinic.read("1,a,,60,,,,,", "1,b,,65,,,,,", "1,c,,,2018-01-01,OD,,0,14", header=REDCAP)
    assert reading.records[0].visits[0].covariates == {"iop": 14}
    assert "'age' of patient '1'" in reading.notes[-1]


def test_a_forms_status_does_not_make_a_patients_row_a_visit(clinic):
    rows = ["1,a,,60,,,,,,0", "1,b,exam,,2018-01-01,OD,,0,14,2"]
    (visit,) = clinic.visits(*rows, header=REDCAP + ",exam_complete")
    assert visit.covariates == {"age": 60, "iop": 14, "exam_complete": 2}


def test_a_column_for_one_eye_alone_does_not_reach_the_other(clinic):
    header = "MRN,date,Photo OD,Photo OS,IOP OD,age"
    right, left = clinic.visits("1,2018-01-01,a.jpg,b.jpg,31,60", header=header)
    assert (dict(right.covariates), dict(left.covariates)) == ({"IOP OD": 31, "age": 60}, {"age": 60})


def test_a_patients_row_may_repeat_what_all_their_visits_say(clinic):
    header, visit = f"{clinic.header},age,site", "1,OD,2018-01-01,a.jpg,0,,North"
    assert clinic.visits("1,,,,,60,North", visit, header=header)[0].covariates["age"] == 60
    assert "row 2: The eye is missing" in clinic.refusal("1,,,,,60,South", visit, header=header)


def test_patient_rows_that_disagree_on_a_covariate_are_a_problem(clinic):
    rows = ("1,a,,60,,,,,", "1,b,,65,,,,,", "1,c,,,2018-01-01,OD,,0,14")
    assert "row 4: The rows about its patient disagree" in clinic.refusal(
        *rows, header=REDCAP, covariates=["age"]
    )


@pytest.mark.parametrize("header", ["glucose (mmol/L)", "glucose mg/dL", "crp_mg_l", "tears (uL)"])
@pytest.mark.parametrize("sides", ["Photo OD,Photo OS", "Photo R,Photo L"])
def test_a_unit_is_no_side(clinic, header, sides):
    (eye,) = clinic.read("1,2018-01-01,a.jpg,,5.5", header=f"MRN,date,{sides},{header}").records
    assert (eye.eye, dict(eye.visits[0].covariates)) == ("OD", {header: 5.5})
