"""A run's table is found again as it was read, although this release would read it otherwise."""

import pytest

from retinacast import InputError, TableOptions
from retinacast.data.sources import read_visits
from retinacast.runs.provenance import describe, read_again, split_key
from retinacast.settings import combine

SETTINGS = combine("glim", "small", None, {})


def saved(table, text, read_with, recorded):
    """The records of a training, and a function that finds them as its run would."""
    table.write_bytes(b"patient_id,eye,months,image,label\n" + text)
    records = read_visits(table, read_with).records
    data = describe(table, recorded, records, table.parent, SETTINGS)
    splits = {split_key(record): None for record in records}
    return list(records), lambda: read_again(data, table.parent, SETTINGS, splits)


def test_ids_that_were_read_in_another_encoding(tmp_path):
    text = "Иванова Мария,OD,0,,0\nПетров Сергей,OS,0,,1\n".encode("cp1251")
    records, again = saved(tmp_path / "visits.csv", text, TableOptions(encoding="cp1252"), TableOptions())
    assert read_visits(tmp_path / "visits.csv").records[0].patient_id != records[0].patient_id
    assert again() == records


def test_a_grade_of_1_that_stayed_positive_beside_a_flag_for_2(tmp_path):
    text, table = b"7,OD,0,,0\n7,OD,6,,1\n7,OD,12,,2\n", tmp_path / "visits.csv"
    records, again = saved(table, text, TableOptions(positive=("1", "2")), TableOptions(positive=("2",)))
    assert again() == records
    table.write_bytes(table.read_bytes() + b"#REF!,OD,0,,0\n")
    with pytest.raises(InputError, match=r"(?s)row 5: The patient_id is missing.*name it after the run"):
        again()
