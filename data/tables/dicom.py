"""The photographs in a DICOM export, and the visit table that their tags make."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from retinacast.data.tables import limits
from retinacast.data.tables.dicom_tags import Tags, is_dicom, read_tags
from retinacast.data.tables.image_paths import files_under
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Table, TableRow, counted, some
from retinacast.errors import InputError

__all__ = ["choose_photographs", "dicom_table", "is_dicom", "read_tags"]

# An examination may run past midnight, or be filed some days later.
_MAX_DAYS_BETWEEN_TAGS = 31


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
    notes = [
        f"{words.format(counted(len(some_paths), 'DICOM file'))}: "
        f"{some(path.relative_to(folder).as_posix() for path in some_paths)}."
        for words, some_paths in (
            ("Passed over {} with no fundus photograph, such as scans and reports", others),
            ("Passed over {} for that eye's colour photograph of the same day", lesser),
            ("Kept {} with a picture that is not a colour photograph", grey),
        )
        if some_paths
    ]
    return kept, notes


def _lesser(day: dict[Path, Tags]) -> list[Path]:
    """A colour picture of a general class may be a report's page, so it displaces no eye photograph."""
    colour = [tags for tags in day.values() if tags.is_colour]
    if any(tags.is_ophthalmic for tags in colour):
        return [path for path, tags in day.items() if not (tags.is_colour and tags.is_ophthalmic)]
    return [path for path, tags in day.items() if colour and not (tags.is_colour or tags.is_ophthalmic)]


def dicom_table(folder: Path, options: TableOptions) -> Table | None:
    """A visit table with a row for each DICOM photograph under the folder, or None if none is DICOM."""
    files = {path: is_dicom(path) for path in files_under(folder) if path.name.upper() != "DICOMDIR"}
    if not any(files.values()):
        return None
    if len(files) > limits.MAX_ROWS:
        raise InputError(f"{folder} is over the limit of {limits.MAX_ROWS:,} files.")
    chosen, notes = choose_photographs((path for path in files if files[path]), folder, options)
    if others := [path.relative_to(folder).as_posix() for path in files if not files[path]]:
        notes.append(f"Passed over {counted(len(others), 'file')} with no DICOM photograph: {some(others)}.")
    rows: list[TableRow] = []
    table = Table(folder.resolve().name, folder, ("patient_id", "eye", "date", "image"), rows, notes=notes)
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
        if options.dicom_date and not date:
            table.refuse(f"It has no {options.dicom_date} date, which --dicom-date asks for.", rows[-1])
        elif (
            date
            and not options.dicom_date
            and (max(tags.dates) - min(tags.dates)).days > _MAX_DAYS_BETWEEN_TAGS
        ):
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
