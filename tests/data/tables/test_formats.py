import sys
import zipfile

import pytest
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pydicom.dataset import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage, generate_uid

from retinacast.data.sources import read_captions, read_visits
from retinacast.errors import InputError

ROWS = [["patient_id", "eye", "date", "image", "label", "iop"], ["007", "OD", 43346, "a.jpg", 1, 1.234]]
ODS = """<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0">
<office:body><office:spreadsheet><table:table table:name="visits">
{}</table:table></office:spreadsheet></office:body>
</office:document-content>"""


def save_ods(path, rows=ROWS):
    def cell(value):
        kind = 'string"' if isinstance(value, str) else f'float" office:value="{value}"'
        return f'<table:table-cell office:value-type="{kind}><text:p>{value}</text:p></table:table-cell>'

    xml = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", ODS.format(xml))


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


def edited(path, *replacements):
    """A copy of a workbook with each (old, new) replaced in its XML."""
    copy = path.with_name("edited")
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(copy, "w") as changed:
        for member in original.namelist():
            xml = original.read(member)
            for old, new in replacements:
                xml = xml.replace(old.encode(), new.encode())
            changed.writestr(member, xml)
    return copy


def test_a_password_is_named(clinic):
    with pytest.raises(InputError, match="has a password"):
        read_visits(clinic.save_bytes(b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le")))


def test_a_merged_label_in_ods_counts_in_each_row(clinic):
    save_ods(path := clinic.folder / "export", [*ROWS, ["007", "OD", 43711]])
    merged = edited(path, ('office:value="1"', 'office:value="1" table:number-rows-spanned="2"'))
    assert [visit.label for visit in read_visits(merged).records[0].visits] == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_a_stray_cell_far_from_the_table_does_not_take_all_memory(clinic):
    save_ods(path := clinic.folder / "export")
    far = (
        '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
        '<table:table-row><table:table-cell table:number-columns-repeated="90"/><table:table-cell '
        'office:value-type="float" office:value="1"/></table:table-row></table:table>'
    )
    with pytest.raises(InputError, match="over the limit of 800 MB of memory"):
        read_visits(edited(path, ("</table:table>", far)))


def test_a_strict_workbook_is_read(clinic):
    usual = clinic.save_workbook(visits=ROWS)
    strict = edited(
        usual,
        ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"),
        ("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument"),
    )
    assert read_visits(strict).records == read_visits(usual).records


def test_a_merged_block_counts_in_all_its_rows_and_columns(clinic):
    rows = [["MRN", "date", "Photo OD", "Photo OS", "label OD", "label OS"]]
    rows += [[1, "2018-09-03", "a.jpg", "b.jpg", 1], [1, "2019-09-03", "c.jpg", "d.jpg"]]
    eyes = read_visits(clinic.save_workbook(lambda sheet: sheet.merge_cells("E2:G3"), visits=rows)).records
    assert [visit.label for eye in eyes for visit in eye.visits] == [1] * 4


def test_an_east_asian_date_counts_from_the_workbooks_own_first_day(clinic):
    def edit(sheet):
        sheet.parent.epoch = CALENDAR_MAC_1904
        sheet["C2"].number_format = "0.00"

    table = clinic.save_workbook(edit, visits=[ROWS[0], ["1", "OD", 41884]])
    (eye,) = read_visits(edited(table, ('<xf numFmtId="2"', '<xf numFmtId="31"'))).records
    assert str(eye.visits[0].date) == "2018-09-03"


def test_an_escaped_line_break_is_a_line_break(clinic):
    clinic.photograph("a_x1024_b.jpg")
    rows = [["patient_id", "image", "description"], ["7_x000D_", "a_x1024_b.jpg", "Pale._x000D_\nCupped."]]
    (example,) = read_captions(clinic.save_workbook(notes=rows)).records
    assert (example.patient_id, example.description) == ("7", "Pale.\nCupped.")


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
