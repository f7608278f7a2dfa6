import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import retinacast
from retinacast.data.sources import path_of, read_captions, read_visits, source_name
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError

HEADER = "patient_id,eye,date,image,label,iop"
ROWS = ["12,OD,2018-09-03,a.jpg,0,14.1", "12,OD,2019-09-04,,1,", "7,OS,2018-01-02,b.jpg,,1.234"]
DATES = [datetime.datetime(2018, 9, 3), datetime.datetime(2019, 9, 4, 23, 30), datetime.datetime(2018, 1, 2)]
COLUMNS = {
    "patient_id": [12.0, 12.0, 7.0],
    "eye": ["OD", "OD", "OS"],
    "date": DATES,
    "image": ["a.jpg", None, "b.jpg"],
    "label": [False, True, None],
    "iop": [14.1, np.nan, 1.234],
}
FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "objects": lambda: pd.DataFrame(COLUMNS).astype(object),
    "categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "single": lambda: pd.DataFrame(COLUMNS).astype({"iop": "float32", "patient_id": "float32"}),
    "zoned": lambda: pd.DataFrame(COLUMNS).assign(date=pd.DatetimeIndex(DATES, tz="America/Lima")),
    "index": lambda: pd.DataFrame(COLUMNS).set_index(["patient_id", "date"]),
    "index kept": lambda: pd.DataFrame(COLUMNS).set_index("patient_id", drop=False),
    "blank column": lambda: pd.DataFrame({**COLUMNS, 5: pd.NaT}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars typed": lambda: pl.DataFrame(COLUMNS).cast(
        {"eye": pl.Categorical, "date": pl.Date, "iop": pl.Float32}
    ),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_dataframe_reads_as_the_same_table_in_a_csv_file(clinic, kind):
    reading = read_visits(FRAMES[kind](), TableOptions(image_folder=clinic.folder))
    assert reading.records == clinic.read(*ROWS, header=HEADER).records


def test_paths_start_from_the_working_folder(clinic, monkeypatch):
    monkeypatch.chdir(clinic.folder)
    frame = pl.DataFrame({"image": ["a.jpg"], "keywords": [["drusen", "AMD"]], "description": ["Pale"]})
    (example,) = read_captions(frame).records
    assert (example.photograph.path, example.keywords) == (clinic.folder / "a.jpg", "drusen, AMD")
    assert retinacast.check(frame, "clean.csv").kind == "captions"
    assert read_captions("clean.csv").records == (example,)
    assert (path_of(frame), source_name(frame)) == (None, "the DataFrame")


def test_messages_name_the_dataframe_and_the_row(clinic):
    frame = pd.DataFrame({**COLUMNS, "date": [DATES[0], pd.NaT, DATES[2]]})
    with pytest.raises(InputError, match="the DataFrame has 1 problem:\n  row 1: The date is missing"):
        read_visits(frame, TableOptions(image_folder=clinic.folder))
    with pytest.raises(InputError, match="but this is a dict"):
        read_visits(COLUMNS)
    with pytest.raises(InputError, match="same name"):
        read_visits(frame[["eye", "eye"]])


def test_ids_that_a_float_has_rounded_are_refused(clinic):
    frame = pd.DataFrame({**COLUMNS, "patient_id": np.float32([123456789, 123456790, 7]), "image": None})
    with pytest.raises(InputError, match=r"row 0, row 1: .* was rounded"):
        read_visits(frame)
