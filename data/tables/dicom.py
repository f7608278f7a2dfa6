"""Patient, date and side from DICOM tags. Names and birth dates are never read."""

import datetime
import warnings
from dataclasses import dataclass
from pathlib import Path

from retinacast.data.tables import limits
from retinacast.data.tables.image_paths import files_under
from retinacast.data.tables.opening import tidy
from retinacast.data.tables.table import Row, Table, counted, some
from retinacast.errors import InputError

_DATE_TAGS = ("AcquisitionDateTime", "AcquisitionDate", "ContentDate", "SeriesDate", "StudyDate")
_TAGS = ["PatientID", "ImageLaterality", "Laterality", "Modality", *_DATE_TAGS]
# OCT, visual fields, thickness maps, biometry, reports and the like, which share an export with photographs.
_OTHER_MODALITIES = {"OPT", "OPTENF", "OPTBSV", "OPV", "OPM", "OAM", "IOL", "KER", "SR", "DOC", "PR", "KO"}


@dataclass(frozen=True)
class Tags:
    """`dates` holds every date of the examination, the one nearest to the exposure first."""

    patient_id: str
    eye: str
    dates: tuple[datetime.date, ...]
    modality: str


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom")
    except OSError:
        return False


def read_tags(path: Path) -> Tags | None:
    """None for a file that is too damaged to tell."""
    from retinacast.data.photographs.dicom import open_dicom  # pydicom is slow to import.

    try:
        # pydicom's warnings and errors can quote a tag's value, so none is passed on.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            data = open_dicom(file, stop_before_pixels=True, specific_tags=_TAGS)
            text = {tag: tidy(str(data.get(tag) or "")) for tag in _TAGS}
    except Exception:
        return None
    side = (text["ImageLaterality"] or text["Laterality"]).upper()
    dates = tuple(date for tag in _DATE_TAGS if (date := _date(text[tag])))
    eye = {"R": "OD", "OD": "OD", "L": "OS", "OS": "OS"}.get(side, "")
    return Tags(text["PatientID"], eye, dates, text["Modality"])


def _date(text: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(text.replace(".", "").replace("-", "")[:8])
    except ValueError:
        return None


def dicom_table(folder: Path) -> Table | None:
    """A visit table with a row for each DICOM photograph under the folder, or None if there is none."""
    files = {path: is_dicom(path) for path in files_under(folder) if path.name.upper() != "DICOMDIR"}
    if not any(files.values()):
        return None
    if len(files) > limits.MAX_ROWS:
        raise InputError(f"{folder} is over the limit of {limits.MAX_ROWS:,} files.")
    rows: list[Row] = []
    table = Table(folder.resolve().name, folder, ("patient_id", "eye", "date", "image"), rows)
    others = []
    for path, dicom in files.items():
        name = path.relative_to(folder).as_posix()
        tags = read_tags(path) if dicom else None
        if not dicom or (tags and tags.modality in _OTHER_MODALITIES):
            others.append(name)
        elif tags is None:
            rows.append(Row(name, {"image": name}))
            table.refuse("Its DICOM tags can't be read.", rows[-1])
        else:
            date = tags.dates[0].isoformat() if tags.dates else ""
            rows.append(
                Row(name, {"patient_id": tags.patient_id, "eye": tags.eye, "date": date, "image": name})
            )
    if others:
        table.notes.append(
            f"Passed over {counted(len(others), 'file')} with no DICOM photograph: {some(others)}."
        )
    return table
