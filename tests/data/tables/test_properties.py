import datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st

from retinacast.commands.check import check
from retinacast.data.records import DAYS_PER_MONTH, EyeHistory, Photograph, Visit
from retinacast.data.sources import read_captions, read_visits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError

IDS = st.sampled_from(["007", "8", "=1+1", "<b>x</b>", "-5", "@a", "O'Neil", 'a "b"; c, d', "Müller"])
VISITS = st.dictionaries(
    st.dates(datetime.date(2005, 1, 1), datetime.date(2024, 1, 1)),
    st.tuples(st.sampled_from(["", *"abcdef"]), st.sampled_from([0, 1, None]), st.integers(-3000, 3000)),
    min_size=1,
    max_size=4,
)
COHORTS = st.dictionaries(st.tuples(IDS, st.sampled_from(["OD", "OS"])), VISITS, min_size=1, max_size=4)
DATE_FORMS = {"%Y-%m-%d": None, "%d/%m/%Y": "dmy", "%m/%d/%Y 14:05": "mdy", "%d %b %Y": None, "%Y%m%d": None}
HEADERS = [
    ["patient_id", "eye", "date", "image", "label", "md"],
    ["Patient ID", "Laterality", "Exam Date", "File", "Glaucoma", "md"],
    [" MRN ", "EYE", "visit_date", "Image path", "Label", "md"],
]
WORDS = [
    {"OD": "OD", "OS": "OS", 0: "0", 1: "1", None: ""},
    {"OD": "right", "OS": "Left", 0: "no", 1: "YES", None: "NA"},
    {"OD": "RE", "OS": "le", 0: "0.0", 1: "1.0", None: " "},
]


def histories(cohort, folder):
    def visit(date, first, name, label, md):
        photograph = Photograph(folder / f"{name}.jpg") if name else None
        return Visit((date - first).days / DAYS_PER_MONTH, photograph, label, date, {"md": md / 100})

    return tuple(
        EyeHistory(patient, eye, tuple(visit(date, min(days), *days[date]) for date in sorted(days)))
        for (patient, eye), days in sorted(cohort.items())
    )


@settings(max_examples=60)
@given(COHORTS, st.randoms(use_true_random=False))
def test_any_cohort_in_any_dialect_reads_back_and_so_does_its_clean_copy(lasting_clinic, cohort, random):
    clinic = lasting_clinic
    form, words, mark = random.choice(list(DATE_FORMS)), random.choice(WORDS), random.choice(".,")
    image = random.choice(["{}.jpg", ".\\{}.JPG"])
    rows = [
        [
            *(patient, words[eye], date.strftime(form), name and image.format(name), words[label]),
            str(md / 100).replace(".", mark),
        ]
        for (patient, eye), days in cohort.items()
        for date, (name, label, md) in days.items()
    ]
    rows += [random.choice(rows), [""] * 6]
    random.shuffle(rows)
    order = random.sample(range(6), 6)
    rows = [[row[column] for column in order] for row in [random.choice(HEADERS), *rows]]
    rows = random.choice([[], [["Glaucoma clinic, all visits"], []]]) + rows
    if encoding := random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252", None]):
        dialect = {"delimiter": random.choice(",;\t|"), "lineterminator": random.choice(["\n", "\r\n", "\r"])}
        table = clinic.save_rows(rows, encoding, **dialect)
    else:
        table = clinic.save_workbook(visits=rows)

    clean = clinic.folder / "elsewhere" / "clean.csv"
    clean.unlink(missing_ok=True)
    # Six photographs stand for all the visits.
    result = check(table, clean, options=TableOptions(date_order=DATE_FORMS[form], trust_photographs=True))
    assert result.reading.records == histories(cohort, clinic.folder)
    assert read_visits(clean, TableOptions(trust_photographs=True)).records == result.reading.records


def gives_records_or_our_error(table):
    for read in (read_visits, read_captions):
        try:
            assert read(table, TableOptions(skip_bad_rows=True)).records
        except InputError as error:
            assert table.name in str(error)


@given(st.sampled_from([b"", b"PK\x03\x04", b"\xff\xfe", b"patient_id,eye,date,image\n"]), st.binary())
def test_arbitrary_bytes_never_give_a_traceback(lasting_clinic, start, data):
    gives_records_or_our_error(lasting_clinic.save_bytes(start + data))


@settings(max_examples=100)
@given(st.sampled_from(["date", "months"]), st.text() | st.text("0123456789.,-/ e:²٣+"))
@example("date", "a" * 5000)
@example("months", "9" * 5000)
@example("date", "/")
@example("date", "../..")
def test_arbitrary_cells_never_give_a_traceback(lasting_clinic, time, text):
    header = ["patient_id", "eye", time, "image", "label", "disc_x", "disc_y", "age", "description", "split"]
    sound = ["1", "OD", "20180903" if time == "date" else "0", "a.jpg", "1", "5", "5", "60", "Pale", "test"]
    rows = [[*sound[:column], text, *sound[column + 1 :]] for column in range(len(sound))]
    gives_records_or_our_error(lasting_clinic.save_rows([header, *rows]))


@given(st.integers(0, 4000), st.binary(min_size=1, max_size=8))
def test_a_damaged_workbook_never_gives_a_traceback(lasting_clinic, place, data):
    whole = lasting_clinic.save_workbook(visits=[HEADERS[0], [1, "OD", 39448, "a.jpg", 1]]).read_bytes()
    gives_records_or_our_error(lasting_clinic.save_bytes(whole[:place] + data + whole[place + len(data) :]))
