import subprocess
import sys
import zipfile

import pytest

from retinacast.data.sources import read_captions
from retinacast.data.tables.table import MAX_FILE_MEGABYTES, MAX_ROWS
from retinacast.errors import InputError

UNDER_CAPS = """
import resource, sys
from retinacast.data.sources import read_captions, read_visits
from retinacast.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for path in sys.argv[1:]:
    try:
        (read_captions if path.endswith("keywords.csv") else read_visits)(path)
    except InputError as error:
        print(*str(error).split())
"""


def with_sheet(clinic, name, rows_xml):
    """A workbook with these rows, written far faster than openpyxl could."""
    with (
        zipfile.ZipFile(clinic.save_workbook(visits=[["x"]])) as small,
        zipfile.ZipFile(clinic.folder / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for member in small.namelist():
            large.writestr(member, small.read(member).replace(b"</sheetData>", rows_xml + b"</sheetData>"))
    return clinic.folder / name


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
@pytest.mark.slow
def test_oversized_tables_are_refused_under_a_cap_on_memory_and_time(clinic, monkeypatch):
    header = clinic.header.encode() + b"\n"
    huge = clinic.folder / "huge.csv"
    with huge.open("wb") as file:
        file.truncate(5 * 10**9)
    packed = clinic.folder / "packed.xlsx"
    with (
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(MAX_FILE_MEGABYTES + 1):
            member.write(bytes(10**6))
    visits = b"patient_id,eye,months,image\n" + b"".join(b"1,R,%.2f,\n" % (n / 100) for n in range(5000))
    keywords = b"image,description,keywords\na.jpg,Pale,"
    expected = {
        with_sheet(clinic, "long.xlsx", b"<row><c><v>1</v></c></row>" * 10**6): "limit of 500,000 rows",
        clinic.save_bytes(visits, "one eye.csv"): "limit of 500 for one eye",
        clinic.save_bytes(keywords + b"x " * 50_000, "keywords.csv"): "over the limit of 1,000",
        clinic.save_bytes(keywords + b"x " * 400_000, "more keywords.csv"): "a cell is over the limit",
        huge: "limit of 200 MB for a table",
        packed: "unpacks to over the limit of 200 MB",
        clinic.save_bytes(header + b"1,R\n" * (MAX_ROWS + 1), "long.csv"): "limit of 500,000 rows",
        clinic.save_bytes(header + b"1," * 1001, "wide.csv"): "limit of 1,000 columns",
        clinic.save_bytes(header + b"," * 10**7, "line.csv"): "limit of 1,000,000 characters",
    }
    # A thread's stack counts against the cap, and a large machine would start one for each core.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [sys.executable, "-c", UNDER_CAPS, *map(str, expected)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, cause in zip(lines, expected.values(), strict=True):
        assert cause in line


def test_visits_of_one_eye(clinic):
    rows, header = [f"1,OD,{month}," for month in range(501)], "patient_id,eye,months,image"
    assert len(clinic.visits(*rows[:-1], header=header)) == 500
    assert "limit of 500 for one eye" in clinic.refusal(*rows, header=header)
    assert "--time-unit days" in clinic.refusal("1,OD,3650,", header=header)


def test_length_of_keywords(clinic):
    with pytest.raises(InputError, match="row 2: The keywords cell has 1,001 characters, over the limit"):
        read_captions(clinic.save("image,keywords,description", f"a.jpg,{'x' * 1001},Pale"))
