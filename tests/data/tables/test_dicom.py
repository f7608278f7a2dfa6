import errno
import os

import pytest
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage, generate_uid
from typer.testing import CliRunner

from retinacast.cli.main import app
from retinacast.data.photograph_lists import list_photographs
from retinacast.data.sources import read_visits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError


def save_dicom(clinic, name, **tags):
    data = Dataset()
    data.SOPClassUID, data.SOPInstanceUID = OphthalmicPhotography8BitImageStorage, generate_uid()
    data.set_pixel_data(clinic.pixels(), "RGB", 8)
    data.update({"PatientName": "Secret^Name", "PatientBirthDate": "19470529", "PatientID": "007", **tags})
    path = clinic.folder / "export" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)


@pytest.fixture
def export(clinic):
    save_dicom(clinic, "2/IM1", StudyDate="20200101", ImageLaterality="R", Laterality="L")
    save_dicom(clinic, "1.dcm", StudyDate="20151231", AcquisitionDateTime="20160101003000", Laterality="R")
    save_dicom(clinic, "oct.dcm", StudyDate="20170101", Laterality="R", Modality="OPT")
    return clinic.folder / "export"


def test_a_folder_serves_as_a_visit_table(export):
    reading = read_visits(export)
    (eye,) = reading.records
    assert (eye.patient_id, eye.eye) == ("007", "OD")
    assert [(visit.months, visit.photograph.path.name) for visit in eye.visits] == [(0, "1.dcm"), (48, "IM1")]
    assert any("oct.dcm" in note for note in reading.notes)


def test_files_without_tags_are_named(clinic, export):
    save_dicom(clinic, "sideless.dcm", StudyDate="20180101")
    (export / "broken.dcm").write_bytes(b"nothing")
    with pytest.raises(InputError, match=r"(?s)broken\.dcm: .*sideless\.dcm: The eye is missing"):
        read_visits(export)


@pytest.mark.usefixtures("export")
def test_a_table_that_contradicts_the_tags_is_reported(clinic):
    assert clinic.visits("007,OD,2015-12-31,export/1.dcm,1")[0].label == 1
    row = "8,OS,2019-05-05,export/1.dcm,1"
    assert "another patient id and the eye OD and the date 2016-01-01" in clinic.refusal(row)
    assert clinic.read(row, ignore_dicom_tags=True).records[0].eye == "OS"


def test_no_name_or_birth_date_reaches_any_output(clinic, export):
    save_dicom(clinic, "undated.dcm", Laterality="R")
    out = clinic.folder / "out" / "clean.csv"
    result = CliRunner().invoke(app, ["check", str(export), "--out", str(out), "--skip-bad-rows"])
    assert result.exit_code == 0
    written = result.output + out.read_text() + out.with_suffix(".skipped.csv").read_text()
    assert "undated.dcm" in written
    assert not any(secret in written.replace(str(clinic.folder), "") for secret in ("Secret", "1947"))
    assert read_visits(out).records == read_visits(export, TableOptions(skip_bad_rows=True)).records


def test_check_and_prepare_both_take_the_day_s_colour_photograph(clinic):
    day = {"StudyDate": "20200101", "Laterality": "R", "Modality": "OP"}
    files = {
        "1-angiogram": {"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]},
        "2-grey": {"PhotometricInterpretation": "MONOCHROME2"},
        "3-mr": {"SOPClassUID": uid.MRImageStorage, "Modality": "MR"},
        "4-report": {"SOPClassUID": uid.EncapsulatedPDFStorage, "Laterality": "B"},
        "5-raw": {"SOPClassUID": uid.RawDataStorage},
        "6-screenshot": {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        "7-colour": {"ImageType": ["ORIGINAL", "PRIMARY", "", "COLOR"]},
        "8-other-eye": {"Laterality": "L", "ImageType": ["ORIGINAL", "PRIMARY", "", "RED FREE"]},
        "9-old-camera": {"SOPClassUID": uid.SecondaryCaptureImageStorage, "StudyDate": "20210101"},
    }
    for name, tags in files.items():
        save_dicom(clinic, name, **day | tags)
    export = clinic.folder / "export"
    visits, listed = read_visits(export), list_photographs([export], TableOptions())
    expected = ["7-colour", "8-other-eye", "9-old-camera"]
    assert sorted(v.any_photograph.path.name for eye in visits.records for v in eye.visits) == expected
    assert [each.path.name for each in listed.records] == expected
    assert set(listed.notes) <= set(visits.notes)
    assert [note.split(": ")[1] for note in listed.notes] == [
        "3-mr, 4-report, 5-raw.",
        "1-angiogram, 2-grey, 6-screenshot.",
        "8-other-eye.",
    ]


@pytest.mark.parametrize("rewritten", ["ContentDate", "AcquisitionDateTime"])
def test_date_tags_that_disagree_are_a_problem_until_one_is_chosen(clinic, rewritten):
    for year in (2017, 2018, 2019):
        save_dicom(clinic, f"{year}.dcm", StudyDate=f"{year}0314", Laterality="R", **{rewritten: "20240105"})
    export = clinic.folder / "export"
    with pytest.raises(
        InputError, match=r"2019\.dcm: .*2024-01-05 and the study date 2017-03-14.*--dicom-date"
    ):
        read_visits(export)
    (eye,) = read_visits(export, TableOptions(dicom_date="study")).records
    assert [visit.date.year for visit in eye.visits] == [2017, 2018, 2019]
    with pytest.raises(InputError, match="no series date"):
        read_visits(export, TableOptions(dicom_date="series"))


@pytest.mark.parametrize(
    ("sequence", "code", "meaning"),
    [
        ("AcquisitionDeviceTypeCodeSequence", "397247004", "Spaltlampe"),
        ("AnatomicRegionSequence", "T-AA200", "Cornea"),
    ],
)
def test_a_picture_of_the_front_of_the_eye_is_no_fundus_photograph(clinic, sequence, code, meaning):
    item = Dataset()
    item.update({"CodeValue": code, "CodeMeaning": meaning})
    save_dicom(clinic, "1.dcm", StudyDate="20200101", Laterality="R", **{sequence: [item]})
    save_dicom(clinic, "2.dcm", StudyDate="20200101", Laterality="R")
    assert read_visits(clinic.folder / "export").records[0].photographs[0].path.name == "2.dcm"
    assert clinic.visits("007,OD,2020-01-01,export/1.dcm,0")[0].photograph is None


def test_a_folder_that_cannot_be_opened_is_a_problem_unless_it_is_the_systems(export, monkeypatch):
    (export / "System Volume Information").mkdir()
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith((f"{os.sep}2", "Information")):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(InputError, match=r"1 problem:\s+2: This folder may hold visits"):
        read_visits(export)
    assert len(read_visits(export, TableOptions(skip_bad_rows=True)).records[0].visits) == 1
