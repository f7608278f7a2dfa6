import zipfile

import pytest
import xlwt
from pydicom.dataset import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage, generate_uid

from retinacast.data.sources import read_visits
from retinacast.errors import InputError

ROWS = [["patient_id", "eye", "date", "image", "label", "iop"], ["007", "OD", 43346, "a.jpg", 1, 1.234]]
ODS = """<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0">
<office:body><office:spreadsheet><table:table table:name="visits">
{}</table:table></office:spreadsheet></office:body>
</office:document-content>"""


def save_ods(path):
    def cell(value):
        kind = 'string"' if isinstance(value, str) else f'float" office:value="{value}"'
        return f'<table:table-cell office:value-type="{kind}><text:p>{value}</text:p></table:table-cell>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in ROWS)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", ODS.format(rows))


def save_xls(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("visits")
    for row, cells in enumerate(ROWS):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    book.save(path)


@pytest.mark.parametrize("save", [save_ods, save_xls])
def test_other_workbooks_read_as_a_csv_file(clinic, save):
    save(clinic.folder / "export")
    clean = clinic.read("007,OD,2018-09-03,a.jpg,1,1.234", header=",".join(ROWS[0]))
    assert read_visits(clinic.folder / "export").records == clean.records


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"$FL2@(#) SPSS DATA FILE\0", "SPSS file. In SPSS"),
        (b"<stata_dta><header>", "export delimited"),
        (b"\x72\x02\x01\0\x06\0", "export delimited"),
        (bytes(12) + b"\xc2\xea\x81\x60", "PROC EXPORT"),
        (b'\n<table border="1">\n<tr><td>patient_id', r"web page \(HTML\)\. Open it in a spreadsheet"),
        (b'[{"patient_id": 1}]', "JSON"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "has a password"),
    ],
)
def test_other_formats_are_named_with_the_way_out(clinic, data, advice):
    with pytest.raises(InputError, match=advice):
        read_visits(clinic.save_bytes(data, "export.xls"))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Иванов", "Петрова", "Сидоров", "Кузнецова"]),
        ("cp932", ["山田太郎", "佐藤花子", "鈴木一郎", "高橋さくら"]),
        ("cp949", ["김민준", "이서연", "박지훈", "최수빈"]),
        ("gb18030", ["王小明", "张伟", "李娜", "刘洋"]),
        ("cp1252", ["Hélène", "François", "Noël", "André"]),
    ],
)
def test_windows_encodings_are_inferred_and_a_word_is_shown(clinic, encoding, names):
    rows = [f"{name},OD,{year}-01-02,,0" for name in names for year in (2018, 2019)]
    reading = read_visits(clinic.save(clinic.header, *rows, encoding=encoding))
    assert [eye.patient_id for eye in reading.records] == sorted(names)
    assert f"If '{names[0]}' looks wrong, pass --encoding" in reading.notes[0]


def test_an_unrelated_workbook_does_not_block_a_dicom_folder(clinic):
    data = Dataset()
    data.SOPClassUID, data.SOPInstanceUID = OphthalmicPhotography8BitImageStorage, generate_uid()
    data.set_pixel_data(clinic.pixels(), "RGB", 8)
    data.update({"PatientID": "007", "StudyDate": "20200102", "Laterality": "R", "Modality": "OP"})
    data.save_as(clinic.folder / "1.dcm", enforce_file_format=True)
    clinic.save_bytes(b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "key.xlsx")
    clinic.save_bytes(b"PK\x03\x04cut short", "rota.xlsx")
    assert [eye.patient_id for eye in read_visits(clinic.folder).records] == ["007"]
