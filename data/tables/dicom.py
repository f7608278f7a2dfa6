"""The photographs in a DICOM export, and the visit table that their tags make.

Names and birth dates are never read.
"""

import datetime
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from retinacast.data.tables.image_paths import files_under
from retinacast.data.tables.opening import tidy
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import MAX_ROWS, Table, TableRow, counted, some
from retinacast.errors import InputError

# By the word that --dicom-date takes, nearest to the exposure first.
_DATE_TAGS = {
    "acquisition": ("AcquisitionDateTime", "AcquisitionDate"),
    "content": ("ContentDate",),
    "series": ("SeriesDate",),
    "study": ("StudyDate",),
}
_TAGS = [
    *("PatientID", "ImageLaterality", "Laterality", "Modality", "SOPClassUID", "ImageType"),
    *("AcquisitionDeviceTypeCodeSequence", "AnatomicRegionSequence", "BodyPartExamined"),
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
# Devices and regions that give no fundus photograph: SNOMED codes of CID 4202 and 4209, and their words.
_NOT_FUNDUS_CODES = {
    *("397247004", "409903006", "409899004", "102321001", "397522002", "420827006", "409902001"),
    *("28726007", "31636006", "29534007", "29445007", "80243003", "41296002", "78076003", "18619003"),
}
_NOT_FUNDUS_WORDS = re.compile(
    r"(?i)slit|external|specular|operating|kerato|pupil|endoscope|gonio|cornea|anterior|ciliary|conjunctiva"
    r"|eyelid|lacrimal|sclera|\b(iris|lens)\b"
)
# An examination may run past midnight, or be filed some days later.
_MAX_DAYS_BETWEEN_TAGS = 31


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
        return path.suffix.lower() in ("", ".dcm", ".dicom")  # So that it is reported, and not passed over.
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
            codes = [
                (str(item.get("CodeValue")), str(item.get("CodeMeaning")))
                for tag in ("AcquisitionDeviceTypeCodeSequence", "AnatomicRegionSequence")
                for item in data.get(tag) or ()
            ]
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
    if sop_class in _OPHTHALMIC_CLASSES:
        is_picture = modality not in _OTHER_MODALITIES
    else:
        # A file that names no class may be a damaged photograph, so it is kept and its fault is reported.
        is_private = bool(text["Rows"]) and not sop_class.startswith(_STANDARD)
        is_picture = modality in _GENERAL_MODALITIES and (sop_class in {"", *_GENERAL_CLASSES} or is_private)
    is_photograph = is_picture and not any(
        code in _NOT_FUNDUS_CODES or _NOT_FUNDUS_WORDS.search(meaning)
        for code, meaning in [*codes, ("", text["BodyPartExamined"])]
    )
    return Tags(text["PatientID"], eye, dated, is_photograph, is_colour, sop_class in _OPHTHALMIC_CLASSES)


def _date(text: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(text.replace(".", "").replace("-", "")[:8])
    except ValueError:
        return None


def choose_photographs(
    paths: Iterable[Path], folder: Path, options: TableOptions
) -> tuple[dict[Path, Tags | None], list[str]]:
    """Those of these DICOM files that every command takes, and notes on the rest.

    A file whose tags can't be read is kept, so that it is reported.
    """
    every = {path: read_tags(path) for path in paths}
    others = [path for path, tags in every.items() if tags and not tags.is_photograph]
    days: dict[object, dict[Path, Tags]] = defaultdict(dict)
    for path, tags in every.items():
        if tags and tags.is_photograph and tags.patient_id and tags.dates:
            day = tags.dated.get(options.dicom_date or "") or (tags.dates[0], tags.dates[-1])
            days[tags.patient_id, tags.eye, day][path] = tags
    lesser = [path for day in days.values() for path in _lesser(day)]
    left_out = {*others, *lesser}
    kept = {path: tags for path, tags in every.items() if path not in left_out}
    grey = [path for path, tags in kept.items() if tags and not tags.is_colour]
    groups = {
        "Passed over {} with no fundus photograph, such as scans, reports and slit-lamp pictures": others,
        "Passed over {} for that eye's colour photograph of the same day": lesser,
        "Found {} with a picture that is not a colour photograph": grey,
    }
    return kept, [
        f"{words.format(counted(len(group), 'DICOM file'))}: "
        f"{some(path.relative_to(folder).as_posix() for path in group)}."
        for words, group in groups.items()
        if group
    ]


def _lesser(day: dict[Path, Tags]) -> list[Path]:
    """A colour picture of a general class may be a report's page, so it displaces no eye photograph."""
    colour = [tags for tags in day.values() if tags.is_colour]
    if any(tags.is_ophthalmic for tags in colour):
        return [path for path, tags in day.items() if not (tags.is_colour and tags.is_ophthalmic)]
    return [path for path, tags in day.items() if colour and not (tags.is_colour or tags.is_ophthalmic)]


def dicom_table(folder: Path, options: TableOptions) -> Table | None:
    """A visit table with a row for each DICOM photograph under the folder, or None if none is DICOM."""
    unopened: list[OSError] = []
    paths = files_under(folder, unopened.append)
    files = {path: is_dicom(path) for path in paths if path.name.upper() != "DICOMDIR"}
    if not any(files.values()):
        if unopened:
            raise unopened[0]
        return None
    if len(files) > MAX_ROWS:
        raise InputError(f"{folder} is over the limit of {MAX_ROWS:,} files.")
    chosen, notes = choose_photographs((path for path in files if files[path]), folder, options)
    if others := [path.relative_to(folder).as_posix() for path in files if not files[path]]:
        notes.append(f"Passed over {counted(len(others), 'file')} with no DICOM photograph: {some(others)}.")
    rows: list[TableRow] = []
    table = Table(folder.resolve().name, folder, ("patient_id", "eye", "date", "image"), rows, notes=notes)
    for error in unopened:
        rows.append(TableRow(Path(error.filename).relative_to(folder).as_posix(), {}))
        table.refuse(f"This folder may hold visits, but could not be opened: {error.strerror}.", rows[-1])
    disputed: dict[TableRow, Tags] = {}
    for path, tags in chosen.items():
        name = path.relative_to(folder).as_posix()
        if tags is None:
            rows.append(TableRow(name, {"image": name}))
            table.refuse("Its DICOM tags can't be read.", rows[-1])
            continue
        nearest = tags.dates[0] if tags.dates else None
        date = tags.dated.get(options.dicom_date) if options.dicom_date else nearest
        cells = {"patient_id": tags.patient_id, "eye": tags.eye, "date": str(date or ""), "image": name}
        rows.append(TableRow(name, cells))
        if options.dicom_date:
            if not date:
                table.refuse(f"It has no {options.dicom_date} date, which --dicom-date asks for.", rows[-1])
        elif date and (max(tags.dates) - min(tags.dates)).days > _MAX_DAYS_BETWEEN_TAGS:
            disputed[rows[-1]] = tags
    if disputed:
        row, tags = next(iter(disputed.items()))
        table.refuse(
            f"The DICOM tags disagree about the date: {row.place} has "
            f"{' and '.join(f'the {kind} date {date}' for kind, date in tags.dated.items())}. Converting or "
            f"anonymising a file can change some of them. Choose with --dicom-date {'|'.join(tags.dated)}.",
            *disputed,
        )
    return table
