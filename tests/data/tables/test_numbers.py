"""What reaches a model from a column of measurements."""

import pytest

from retinacast.errors import InputError

IOP = [*range(8, 28), 55]
AGE = [*range(25, 88, 3)]
MD = [-30.5, -21, -12, -6.5, -4, -3, -2.5, -2, -1.5, 0.4, 2]
THICKNESS = [*range(450, 680, 20)]
CELL_COUNT = [*range(700, 3000, 200)]


@pytest.fixture
def read(clinic):
    """The values of a covariate `x` that has these cells, and its coding."""

    def values(cells, coding=None, header="x", name="x", **options):
        rows = (f'{number:03}A,OD,0,"{cell}"' for number, cell in enumerate(cells))
        header, codings = f"patient_id,eye,months,{header}", coding and {name: coding}
        reading = clinic.read(*rows, header=header, covariates=[name], codings=codings, **options)
        return [eye.visits[0].covariates.get(name) for eye in reading.records], reading.codings[name]

    return values


@pytest.mark.parametrize("code", ["999", "-99", "9999.0", "-999.9"])
@pytest.mark.parametrize("others", [[], IOP, MD, THICKNESS])
def test_a_sure_code_is_missing_in_training_and_in_a_later_table_of_one_row(read, others, code):
    values, coding = read([*others, code])
    assert values == [*others, None]
    assert read([code], coding)[0] == [None]


@pytest.mark.parametrize(
    ("others", "code"),
    [
        (IOP, 99),
        (IOP, -1),
        (IOP, 1000),
        (IOP, -32768),
        (MD, 888),
        (MD, -88),
        (THICKNESS, 0),
        (THICKNESS, 998),
        ([0, 1, 2] * 6, 9),
        ([0.3, 0.8] * 6, 9.9),
    ],
)
def test_a_possible_code_is_a_problem_until_a_flag_says(read, others, code):
    with pytest.raises(InputError, match=f"--missing 'x={code}' if it is, or --not-missing 'x={code}'"):
        read([*others, code])
    with pytest.raises(InputError, match="may be a code"):
        read([code], read(others)[1])
    assert read([*others, code], missing=(f"x={code}",))[0][-1] is None
    assert read([*others, code], not_missing=(f"X={code}",))[0][-1] == code


@pytest.mark.parametrize(
    ("others", "value"),
    [
        (AGE, 99),
        (range(50, 80), 99),
        (THICKNESS, 555),
        (MD, -9),
        (MD, -1),
        (IOP, 9.9),
        (IOP, 9),
        (CELL_COUNT, 999),
    ],
)
def test_a_real_value_that_looks_like_a_code_is_kept(read, others, value):
    assert read([*others, value])[0][-1] == value
    assert read([value], read(others)[1])[0] == [value]


def test_a_code_among_real_values_shows_by_its_number_or_by_the_training_table(read):
    with pytest.raises(InputError, match="may be a code"):
        read([*CELL_COUNT, 999, 999, 999])
    with pytest.raises(InputError, match="may be a code"):
        read([99], read([*AGE, 99], missing=("x=99",))[1])
    with pytest.raises(InputError, match="Unknown column 'y'"):
        read(AGE, missing=("y=99",))


def test_no_possible_age_stops_a_later_table(read):
    coding = read([*range(40, 60)], header="age", name="age")[1]
    assert read([0, 88, 99, 999], coding, header="age", name="age")[0] == [0, 88, 99, None]


def test_a_value_that_would_distort_the_scale_stops_training(read):
    with pytest.raises(InputError, match="row 107: x is '1650'"):
        read([*IOP * 5, 1650])
    assert read([*IOP * 5, 80])[0][-1] == 80
    assert read([*IOP * 5, 1650], not_missing=("x=*",))[0][-1] == 1650


def test_a_code_among_two_words_is_that_cells_fault_alone(read):
    assert read(["M", "F", "999"])[0] == [1, 0, None]
    with pytest.raises(InputError, match=r"1 problem:\s+row 4: x is '9'"):
        read(["M", "F", "9"])


def test_a_code_in_a_column_that_no_model_reads_is_noted_and_is_no_number(clinic):
    rows = (f"{number + 1},OD,2018-01-01,,0,{iop}" for number, iop in enumerate([999, 99, ">21", *IOP]))
    reading = clinic.read(*rows, header=f"{clinic.header},iop")
    assert sorted(value for eye in reading.records for value in eye.visits[0].covariates.values()) == IOP
    assert reading.notes[0].endswith("as missing: row 2 ('999').")
    assert reading.notes[1].endswith(": row 3 ('99'), row 4 ('>21').")


@pytest.mark.parametrize(
    ("training", "later", "values"),
    [
        (["M", "F", "O"], ["male", "Woman", "unknown"], [1, 0, None]),
        (["M", "F"], ["M"], [1]),
        (["yes", "no"], ["TRUE", "0", "F"], [1, 0, 0]),
        (["True", "False"], ["n"], [0]),
        (["1", "0"], ["Yes", "no"], [1, 0]),
        (["Zeiss", "Canon"], [" ZEISS"], [1]),
    ],
)
def test_two_values_are_read_as_in_training(read, training, later, values):
    trained, coding = read(training)
    assert trained[:2] == [1, 0]
    assert read(later, coding)[0] == values


@pytest.mark.parametrize(
    ("training", "later"), [(["M", "F"], "1"), (["1", "0"], "F"), (["1", "2"], "M"), (["a", "b"], "c")]
)
def test_another_coding_than_trainings_is_a_problem(read, training, later):
    coding = read(training, header="Gender", name="sex")[1]
    with pytest.raises(InputError, match=f"row 2: Sex is '{later}'"):
        read([later], coding, header="Sex", name="sex")


def test_a_unit_that_the_column_shares_is_read_and_kept(read):
    assert read(["93%", "88 %", "90"])[0] == [93, 88, 90]
    assert read(["−3,45 dB", "1,5dB"])[0] == [-3.45, 1.5]
    assert read(["2.5"], header="X (mmHg)")[0] == [2.5]
    coding = read(["15 mm Hg"])[1]
    for cells, trained, cause in (
        (["2 kPa"], coding, "trained on x in mmHg"),
        (["2 kPa", "15 mmHg"], None, "mixes the units"),
        (["93%", "0.88"], None, "among percentages"),
        (["14", "3.5k"], None, "not a number"),
    ):
        with pytest.raises(InputError, match=cause):
            read(cells, trained)


def test_the_advice_for_a_bound_or_a_word_loses_no_rows(read):
    cells = ["<0", "14", "not done"]
    with pytest.raises(InputError, match=r"(?s)--bounds-as-values.*--missing 'x=not done'") as error:
        read(cells)
    assert "--skip-bad-rows" not in str(error.value)
    assert read(cells, bounds_as_values=True, missing=("x=not done",))[0] == [0, 14, None]
    assert read(cells, missing=("x=<0", "not done"))[0] == [None, 14, None]


def test_a_covariates_column_is_found_in_any_case_or_is_asked_for(read):
    assert read([17], header="Cup ratio", name="cup_ratio")[0] == [17]
    with pytest.raises(InputError, match=r"no column for the covariate md.*'Mean Deviation'.*--column md="):
        read([-3], header="Mean Deviation", name="md")
    assert read([-3], header="Mean Deviation", name="md", columns={"md": "mean deviation"})[0] == [-3]
    with pytest.raises(InputError, match="no column for the covariate md"):
        read([-3], header="MD (fellow eye)", name="md")
