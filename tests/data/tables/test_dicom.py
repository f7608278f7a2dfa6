import pytest
from pydicom.dataset import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage, generate_uid
from typer.testing import CliRunner

from retinacast.cli.main import app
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
