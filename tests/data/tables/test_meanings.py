"""No two patients are merged, and no label, date or value is guessed."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.photograph_lists import list_photographs
from retinacast.data.sources import read_captions
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError

IOP = "patient_id,eye,date,image,label,iop"


def with_ids(*ids):
    return ['"{}",OD,2018-09-03,,'.format(text.replace('"', '""')) for text in ids]


def with_labels(*labels):
    return [f"{number},OD,2018-09-03,,{label}" for number, label in enumerate(labels)]


def with_dates(*dates):
    return [f"1,OD,{date},," for date in dates]


@given(
    st.sets(st.integers(1, 30) | st.integers(1, 30).map(lambda n: n * 1000), min_size=2),
    st.sampled_from(",."),
)
def test_thousands_marks_merge_no_patients(lasting_clinic, numbers, mark):
    ids = [f"{number:,}".replace(",", mark) for number in numbers]
    assert len(lasting_clinic.read(*with_ids(*ids)).records) == len(numbers)


def test_three_zeros_are_decimals_only_in_a_column_of_them(clinic):
    reading = clinic.read(*with_ids("1,000", "1", "1000", "2.000", "2", "3.00"), trust_ids=True)
    assert [eye.patient_id for eye in reading.records] == ["1", "1,000", "1000", "2", "2.000", "3"]
    assert [eye.patient_id for eye in clinic.read(*with_ids("1.000", "2.000")).records] == ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        *("#REF!", "#NAME?", "#DIV/0!", "#¡VALOR!", "#NV", "Err:502", "####"),
        *('"', "〃", "同上", "ditto", "-do-", "See above"),
        *("Unknown", "-99", "(blank)", "<missing>", "not_available", "Anonymous^Patient"),
    ],
)
def test_a_cell_that_names_nobody_is_a_missing_id(clinic, text):
    assert "row 3, row 4: The patient_id is missing" in clinic.refusal(*with_ids("A", text, text))


def test_two_spellings_of_one_number_are_joined_with_a_note(clinic):
    reading = clinic.read("12.0,OD,2018-01-01,,", "12,OD,2019-01-01,,", "13.0,OD,2019-01-01,,")
    assert [eye.patient_id for eye in reading.records] == ["12", "13"]
    assert reading.notes == ("Took these spellings for one patient each: '12' and '12.0'.",)


def test_unusual_ids_are_still_ids(clinic):
    ids = ["#12", "#1A", "0", "1-11", "11-1", "1E5", "9998", "9999", "Dito2"]
    assert [eye.patient_id for eye in clinic.read(*with_ids(*ids)).records] == ids


@pytest.mark.parametrize("code", ["99999", "0000", "-1"])
def test_an_id_that_may_be_a_code_is_a_problem(clinic, code):
    assert f"row 3: The id '{code}' may be a code" in clinic.refusal(*with_ids("77", code))
    assert len(clinic.read(*with_ids("77", code), trust_ids=True).records) == 2


@pytest.mark.parametrize("ids", [("0041", "41"), ("AB1", "ab1"), ("1,000", "1000"), ("P-007", "P7")])
def test_ids_that_may_be_one_patients_are_a_problem_until_a_flag_says(clinic, ids):
    rows = [f'"{ids[0]}",OD,2019-01-01,,1', f'"{ids[1]}",OD,2018-01-01,,0']
    assert "row 2, row 3: The ids" in clinic.refusal(*rows)
    assert len(clinic.read(*rows, trust_ids=True).records) == 2
    for order in (rows, rows[::-1]):
        (eye,) = clinic.read(*order, merge_ids=True).records
        assert (eye.patient_id, eye.converts) == (ids[0], True)


def test_in_a_caption_table_an_unknown_patient_is_blank_and_an_error_is_refused(clinic):
    header = "image,description,patient_id"
    assert read_captions(clinic.save(header, "a.jpg,Pale,unknown")).records[0].patient_id is None
    with pytest.raises(InputError, match="row 2: The patient_id is missing"):
        read_captions(clinic.save(header, "a.jpg,Pale,#REF!"))


@pytest.mark.parametrize(
    ("header", "one", "same", "other"),
    [("Gender", "F", "female", "M"), ("DOB", "1950-02-01", "01/02/50", "1980-05-05")],
)
def test_two_people_under_one_id_are_a_problem(clinic, header, one, same, other):
    def rows(second):
        return [f"1,OD,2018-01-01,,0,{one}", f"1,OS,2019-01-01,,0,{second}", "1,OS,2020-01-01,,0,unknown"]

    header = f"{clinic.header},{header}"
    assert "two patients may share that id" in clinic.refusal(*rows(other), header=header)
    assert clinic.read(*rows(other), header=header, trust_ids=True).records
    assert clinic.read(*rows(same), header=header).records


@pytest.mark.parametrize(
    ("words", "flags", "asked"),
    [
        (("1", "2"), {"positive": ("2",)}, "1"),
        (("1", "2", "0"), {"positive": ("2.0",)}, "1"),
        (("1", "0"), {"positive": ("0",)}, "1"),
        (("0", "-1", "1"), {"negative": ("-1",)}, "0"),
        (("yes", "no"), {"positive": ("no",)}, "yes"),
    ],
)
def test_another_coding_leaves_no_usual_meaning_standing(clinic, words, flags, asked):
    message = clinic.refusal(*with_labels(*words), **flags)
    assert "has 1 problem" in message
    assert f"row 2: The label '{asked}' is unclear" in message


def test_what_each_label_became_is_kept(clinic):
    reading = clinic.read(*with_labels("1", "2", "2.0", "", "Yes"), positive=("2",), negative=("1",))
    assert reading.label_words == (("2", 1, 2), ("1", 0, 1), ("", None, 1), ("yes", 1, 1))


def test_a_header_that_states_another_coding_is_heeded(clinic):
    header = "patient_id,eye,date,image,Glaucoma ({})"
    assert "header says 1 = no" in clinic.refusal(*with_labels("1"), header=header.format("0=yes; 1=no"))
    assert clinic.visits(*with_labels("1"), header=header.format("1=yes; 0=no"))[0].label == 1


@pytest.mark.parametrize("other", ["Glaucoma (family history)", "Glaucoma [mother]", "Glaucoma (grader 2)"])
def test_a_qualified_column_is_not_preferred_for_the_label(clinic, other):
    row, header = "1,OD,2018-09-03,,1,normal", f"patient_id,eye,date,image,{other},Diagnosis"
    assert "Choose with --column label='Diagnosis'" in clinic.refusal(row, header=header)
    assert clinic.visits(row, header=header, columns={"label": "Diagnosis"})[0].label == 0


def test_a_column_about_something_else_is_not_taken_even_alone(clinic):
    row = "1,OD,2018-09-03,,1"
    assert "may not be the label" in clinic.refusal(row, header="MRN,eye,date,image,Glaucoma (fellow eye)")
    assert "may not be the label" in clinic.refusal(row, header="MRN,eye,date,image,Diagnosis (diabetes)")
    assert "may not be the date" in clinic.refusal(row, header="MRN,eye,Date (birth),image,label")
    assert clinic.visits(row, header="MRN,eye,date,image,Glaucoma (final)")[0].label == 1


def test_one_days_values_give_their_mean_in_any_order(clinic):
    rows = ["1,OD,2018-01-01,b.jpg,0,14", "1,OD,2018-01-01,a.jpg,0,34", "1,OD,2018-01-01,a.jpg,0,34.0"]
    for order in itertools.permutations([*rows, "1,OD,2018-01-01,,,-99"]):
        assert clinic.visits(*order, header=IOP)[0].covariates == {"iop": 24}
    assert clinic.visits(*rows, header=IOP, same_day="first")[0].covariates == {"iop": 34}


def test_a_row_that_is_cut_off_is_a_problem(clinic):
    whole, no_label, no_iop = "1,OD,2018-01-01,,0,14", "1,OD,2019-01-01,a.jpg", "1,OD,2020-01-01,,0"
    assert "row 2: It ends before 'label', 'iop'" in clinic.refusal(no_label, whole, header=IOP)
    assert "row 3: It ends before 'iop'" in clinic.refusal(whole, no_iop, header=IOP)
    assert "blank in the last columns: row 2." in clinic.read(no_iop, whole, header=IOP).notes[0]


@pytest.mark.parametrize("text", ["1970-01-01", "01JAN1960", "1969-12-31 19:00"])
def test_day_zero_is_no_visit(clinic, text):
    assert "row 3: The date" in clinic.refusal(*with_dates("2018-09-03", text))


def test_shifted_dates_may_start_at_day_zero(clinic):
    assert len(clinic.visits(*with_dates("1970-01-01", "1971-03-02"))) == 2


def test_early_dates(clinic):
    assert "1957-03-13 in a spreadsheet, 2017-03-14 in Stata" in clinic.refusal(*with_dates("20892"))
    message = clinic.refusal(*with_dates("2018-09-03", "1948-05-06", "2000-01-01"))
    assert "row 3: The date '1948-05-06' is before 1970" in message
    assert "row 4: The date '2000-01-01' is what a clock shows" in message
    assert "a year may be wrong" in clinic.refusal(*with_dates("1981-09-03", "2018-09-03"))


@pytest.mark.parametrize(
    ("header", "cell", "options"),
    [
        ("Follow-up (years)", "2", {}),
        ("Age in yrs", "2", {"columns": {"months": "Age in yrs"}}),
        ("days_from_baseline", "730.5", {}),
        ("Weeks", "104.357", {}),
        ("t", "730.5", {"columns": {"months": "t"}, "time_unit": "days"}),
        ("months", "2 years", {}),
    ],
)
def test_days_weeks_and_years_become_months(clinic, header, cell, options):
    visits = clinic.visits("1,OD,,0", f"1,OD,,{cell}", header=f"patient_id,eye,image,{header}", **options)
    assert visits[1].months == pytest.approx(24, abs=0.001)


@pytest.mark.parametrize("code", [999, -99])
def test_a_code_is_no_time(clinic, code):
    assert "--trust-dates" in clinic.refusal("1,OD,,6", f"1,OD,,{code}", header="patient_id,eye,image,months")


@pytest.mark.parametrize("header", ["Year", "Age (years)", "Interval (days)"])
def test_other_columns_with_a_unit_of_time_are_not_taken_for_the_time(clinic, header):
    assert "No date or months column" in clinic.refusal("1,OD,,2", header=f"patient_id,eye,image,{header}")


def test_sas_times(clinic):
    visits = clinic.visits(*with_dates("14MAR2017:10:15:00", "15MAR17:10:15", "16mar2017:10:15:00.000"))
    assert [str(visit.date) for visit in visits] == ["2017-03-14", "2017-03-15", "2017-03-16"]


def test_a_line_that_ends_before_a_covariate_or_the_split_is_a_problem_until_a_flag_says(clinic):
    rows = "1,OD,2018-01-01,,0", "2,OD,2018-01-01,,0,"
    assert "--trust-short-rows" in clinic.refusal(*rows, header=IOP, covariates=["iop"])
    assert "row 2: It ends before 'split'" in clinic.refusal(*rows, header=f"{clinic.header},split")
    assert len(clinic.visits(*rows, header=IOP, covariates=["iop"], trust_short_rows=True)) == 2


@pytest.mark.parametrize("other", ["1,OD,2019-01-01,a.jpg,1,14", "1,OS,2018-01-01,a.jpg,1,14"])
def test_one_photograph_for_two_visits_is_a_problem_for_a_model_that_reads_it(clinic, other):
    rows = "1,OD,2018-01-01,a.jpg,0,14", other
    assert "row 2, row 3: The same photograph" in clinic.refusal(*rows, header=IOP)
    assert list_photographs([clinic.save(IOP, *rows)], TableOptions()).records
    assert len(clinic.visits(*rows, header=IOP, trust_photographs=True)) == 2
    assert len(clinic.visits(*rows, header="patient_id,eye,date,file,label,iop", covariates=["iop"])) == 2


@pytest.mark.parametrize(("header", "months"), [("fuyears", 24), ("Years of follow-up", 24), ("time", 2)])
def test_a_unit_is_found_at_the_end_of_a_header(clinic, header, months):
    visits = clinic.visits("1,OD,0,", "1,OD,2,", header=f"id,eye,{header},image", columns={"months": header})
    assert visits[1].months == months
