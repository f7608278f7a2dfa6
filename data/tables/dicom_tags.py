"""Patient, date, side and kind of picture from DICOM tags. Names and birth dates are never read."""

import datetime
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from retinacast.data.tables.opening import tidy

# By the word that --dicom-date takes, nearest to the exposure first.
_DATE_TAGS = {
    "acquisition": ("AcquisitionDateTime", "AcquisitionDate"),
    "content": ("ContentDate",),
    "series": ("SeriesDate",),
    "study": ("StudyDate",),
}
_TAGS = [
    *("PatientID", "ImageLaterality", "Laterality", "Modality", "SOPClassUID", "ImageType"),
    *("Rows", "PhotometricInterpretation", *(tag for tags in _DATE_TAGS.values() for tag in tags)),
]
_STANDARD = "1.2.840.10008."
_STORAGE = f"{_STANDARD}5.1.4.1.1."
# Ophthalmic photography in 8 and 16 bits, and its two wide-field classes.
_OPHTHALMIC_CLASSES = {f"{_STORAGE}77.1.5.{number}" for number in (1, 2, 5, 6)}
# Secondary captures and visible light, which older cameras and converters write, with these modalities.
_GENERAL_CLASSES = {
    _STORAGE + end for end in ("7", "7.2", "7.3", "7.4", "77.1", "77.1.1", "77.1.2", "77.1.4")
}
_GENERAL_MODALITIES = {"", "OP", "XC", "OT", "SC", "FS", "FA", "ES", "GM"}
# OCT, visual fields, thickness maps, biometry, reports and the like, which share an export with photographs.
_OTHER_MODALITIES = {"OPT", "OPTENF", "OPTBSV", "OPV", "OPM", "OAM", "IOL", "KER", "SR", "DOC", "PR", "KO"}
# Angiograms, autofluorescence and pictures in one colour of light, which may still be stored as RGB.
_NOT_COLOUR = {
    *("FA", "FFA", "FLUORESCEIN", "ICG", "ICGA", "AF", "FAF", "AUTOFLUORESCENCE"),
    *("IR", "NIR", "INFRARED", "REDFREE", "RF", "RED", "GREEN", "BLUE"),
}


@dataclass(frozen=True)
class Tags:
    """`dated` holds each date of the examination by its kind, the one nearest to the exposure first.

    `is_ophthalmic` says that the file's class is that of eye photographs, and not one for any picture.
    """

    patient_id: str
    eye: str
    dated: Mapping[str, datetime.date]
    is_photograph: bool
    is_colour: bool
    is_ophthalmic: bool

    @property
    def dates(self) -> tuple[datetime.date, ...]:
        return tuple(self.dated.values())


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    has_no_preamble = start.startswith((b"\x02\x00", b"\x08\x00")) and _STANDARD.encode() in start
    return start[128:132] == b"DICM" or has_no_preamble or path.suffix.lower() in (".dcm", ".dicom")


def read_tags(path: Path) -> Tags | None:
    """None for a file that is too damaged to tell."""
    from retinacast.data.photographs.dicom import open_dicom  # pydicom is slow to import.

    try:
        # pydicom's warnings and errors can quote a tag's value, so none is passed on.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            data = open_dicom(file, stop_before_pixels=True, specific_tags=_TAGS)
            text = {tag: tidy(str(data.get(tag) or "")) for tag in _TAGS}
            sop_class = text["SOPClassUID"] or str(data.file_meta.get("MediaStorageSOPClassUID", ""))
    except Exception:
        return None
    side = (text["ImageLaterality"] or text["Laterality"]).upper()
    eye = {"R": "OD", "OD": "OD", "L": "OS", "OS": "OS"}.get(side, "")
    dated = {
        kind: date
        for kind, tags in _DATE_TAGS.items()
        if (date := next(filter(None, (_date(text[tag]) for tag in tags)), None))
    }
    modality = text["Modality"].upper()
    words = {"".join(filter(str.isalpha, word)) for word in text["ImageType"].upper().split(",")}
    is_colour = not ({*words, modality} & _NOT_COLOUR or text["PhotometricInterpretation"].startswith("MONO"))
    is_photograph = _is_photograph(sop_class, modality, has_pixels=bool(text["Rows"]))
    return Tags(text["PatientID"], eye, dated, is_photograph, is_colour, sop_class in _OPHTHALMIC_CLASSES)


def _is_photograph(sop_class: str, modality: str, has_pixels: bool) -> bool:
    """A file that names no class may be a damaged photograph, so it is kept and its fault is reported."""
    if sop_class in _OPHTHALMIC_CLASSES:
        return modality not in _OTHER_MODALITIES
    is_private_picture = has_pixels and not sop_class.startswith(_STANDARD)
    return modality in _GENERAL_MODALITIES and (sop_class in {"", *_GENERAL_CLASSES} or is_private_picture)


def _date(text: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(text.replace(".", "").replace("-", "")[:8])
    except ValueError:
        return None
