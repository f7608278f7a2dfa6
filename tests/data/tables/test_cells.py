import datetime

import pytest

from retinacast.data.sources import read_captions
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError


def dated(*dates):
    return [f'p{number},OD,"{date}",,' for number, date in enumerate(dates)]


def test_ids_are_text(clinic):
    rows = (f"{patient},OD,2018-09-03,," for patient in ("007", "7", "12.0", "12", "1.10"))
    assert [eye.patient_id for eye in clinic.read(*rows, trust_ids=True).records] == [
        "007",
        "1.10",
        "12",
        "7",
    ]
    assert "rounded by a spreadsheet" in clinic.refusal("1.23E+11,OD,2018-09-03,,")


def test_what_cannot_be_seen_does_not_split_a_patient(clinic):
    rows = [f"{patient},OD,2018-09-03,," for patient in ("AB 1", "AB\xa01", "AB  1", "\u200bAB 1 ")]
    assert [eye.patient_id for eye in clinic.read(*rows).records] == ["AB 1"]
    assert "row 2: The patient_id 'AB 1' has a line break" in clinic.refusal('"AB\n1",OD,2018-09-03,,')


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["03/09/2018", "14/09/2018"], ["2018-09-03", "2018-09-14"]),
        (["03/09/2018", "9/14/2018 2:30 PM"], ["2018-03-09", "2018-09-14"]),
        (["03.09.98", "14.09.98"], ["1998-09-03", "1998-09-14"]),
        (["04/04/2018"], ["2018-04-04"]),
        (["39448", "39448.75"], ["2008-01-01"] * 2),
        (["2018-09", "Sep 2018", "09/2018"], ["2018-09-01"] * 3),
        (["3 Sep 2018", "Monday, September 3rd, 2018", "03-SEP-18", "03SEP2018"], ["2018-09-03"] * 4),
        (["2018-09-03T23:30:00+08:00", "2018/9/3 08:15", "20180903", "2018年9月3日"], ["2018-09-03"] * 4),
    ],
)
def test_dates(clinic, written, meant):
    assert [str(visit.date) for visit in clinic.visits(*dated(*written))] == meant


def test_day_or_month_first_is_never_guessed(clinic):
    rows = dated("03/09/2018", "04/10/2018")
    message = clinic.refusal(*rows, skip_bad_rows=True)
    assert "--date-order dmy for 2018-09-03 or --date-order mdy for 2018-03-09" in message
    assert str(clinic.visits(*rows, date_order="mdy")[1].date) == "2018-04-10"
    assert "--date-order ymd for 2018-09-03" in clinic.refusal(*dated("18/09/03"))


def test_a_column_has_one_order(clinic):
    rows = dated("14/09/2018", "09/14/2018")
    assert "row 3 has '09/14/2018', which is not day first" in clinic.refusal(*rows)
    assert "row 3: '09/14/2018' is not a date" in clinic.refusal(*rows, date_order="dmy")


@pytest.mark.parametrize("converted", [["2020-10-01", "2020-02-06"], ["2020-10-01 00:00:00"], ["44105"]])
def test_a_column_half_converted_by_a_spreadsheet_is_refused(clinic, converted):
    rows = dated(*converted, "15/03/2020")
    for options in ({}, {"skip_bad_rows": True}, {"date_order": "dmy"}):
        assert "may have swapped day and month" in clinic.refusal(*rows, **options)
    assert str(clinic.visits(*rows, trust_dates=True)[0].date) == "2020-10-01"
    assert clinic.read(*dated(*converted, "2020-01-13", "15/03/2020")).records


def test_a_date_in_the_future_is_a_problem_unless_the_table_is_shifted(clinic):
    rows = dated("2018-09-03", "2181-09-03")
    assert "row 3: The date '2181-09-03' is in the future" in clinic.refusal(*rows)
    assert len(clinic.visits(*rows, trust_dates=True)) == 2
    assert "shifted" in clinic.read(*dated("2179-09-03", "2181-09-03")).notes[0]
    year = datetime.date.today().year
    assert clinic.read(*dated(*(f"{year + n}-0{m}-03" for n in range(-2, 9) for m in (1, 5, 9)))).records


@pytest.mark.parametrize("text", ["2018", "2018.5", "3 Sep", "31/02/2018", "1900-01-01", "soon", "12"])
def test_what_is_not_a_date(clinic, text):
    assert f"row 2: '{text}' is not a date" in clinic.refusal(*dated(text))


def test_eye_and_label_words(clinic):
    words = [("R", "yes"), ("right", "TRUE"), ("od", "glaucoma"), ("RE", "1.0"), ("L", ""), ("o.s.", "No.")]
    eyes = clinic.read(*(f"{n},{eye},2018-09-03,,{label}" for n, (eye, label) in enumerate(words))).records
    assert [(eye.eye, eye.visits[0].label) for eye in eyes] == [*[("OD", 1)] * 4, ("OS", None), ("OS", 0)]


@pytest.mark.parametrize("word", ["suspect", "none", "-1", "2"])
def test_a_doubtful_label_is_refused_until_it_is_mapped(clinic, word):
    row = f"1,OD,2018-09-03,,{word}"
    assert f"row 2: The label '{word}'" in clinic.refusal(row)
    for flag, label in (("positive", 1), ("negative", 0), ("ungraded", None)):
        assert clinic.visits(row, **{flag: (word.upper(),)})[0].label == label


def test_options_that_make_no_sense():
    with pytest.raises(InputError, match="both --positive and --negative"):
        TableOptions(positive=("POAG",), negative=("poag",))
    with pytest.raises(InputError, match="Did you mean 'patient_id'"):
        TableOptions(columns={"patientid": "MRN"})


def test_caption_cells(clinic):
    table = clinic.save(
        "File;Caption;Gender;Age;Side",
        "b.jpg;Drusen,\xa0both.;F;069Y;OU",
        "c.jpg;Pale;male.;7.3E+01;",
        "a.jpg;Pale;M;7,5;L",
    )
    assert [
        (e.name, e.description, e.keywords, e.sex, e.age, e.eye) for e in read_captions(table).records
    ] == [
        ("b.jpg", "Drusen, both.", "", "female", 69, None),
        ("c.jpg", "Pale", "", "male", 73, None),
        ("a.jpg", "Pale", "", "male", 7, "OS"),
    ]


def test_descriptions_are_needed_only_for_training(clinic):
    table = clinic.save("image,description", "a.jpg,", "b.jpg,Pale", "b.jpg,Pale", "b.jpg,Cupped")
    with pytest.raises(InputError, match="row 2: The description is missing"):
        read_captions(table)
    examples = read_captions(table, need_descriptions=False).records
    assert [example.description for example in examples] == ["", "Pale", "Pale", "Cupped"]
    twice = clinic.save("image,description", "b.jpg,Pale", "b.jpg,Pale")
    assert len(read_captions(twice).records) == 1
