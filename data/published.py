"""Data sets as their authors publish them, each as a table. A reader returns None for any other path."""

import itertools
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from retinacast.data.tables.cells import is_missing
from retinacast.data.tables.image_paths import IMAGE_SUFFIXES, files_under
from retinacast.data.tables.opening import decode, tidy, within_limits
from retinacast.data.tables.table import Problem, Table, TableRow, counted, read_bytes, some
from retinacast.data.tables.workbooks import Workbook, open_workbook
from retinacast.errors import InputError

_SIGF_SPLITS = ("train", "validation", "valid", "val", "test")
_SIGF_NAME = re.compile(r"(.+?)_(\d{4})_(\d\d?)_(\d\d?)(?:_\d+)?_(O[DS])(?:_\d+)?", re.IGNORECASE)
_SIGF_COLUMNS = ("patient_id", "eye", "date", "image", "label", "split")

_GRAPE_THRESHOLD_DB = 20
_FIELD_POINTS = 61
_BLIND_SPOT = (21, 32)
_GRAPE_HEADERS = ("Subject Number", "Laterality", "Interval Years", "IOP", "Corresponding CFP", "VF")
_GRAPE_COLUMNS = ("patient_id", "eye", "months", "image", "label", "iop", "mean_sensitivity")

_DEEPEYENET_FILE = re.compile(r"DeepEyeNet_(train|valid|test)\.json", re.IGNORECASE)
_DEEPEYENET_COLUMNS = ("image", "keywords", "description", "split")

_DESCRIPTIONS, _CASES, _SPLIT_LISTS = "Descriptions.json", "Case_topic.json", "uid_list.json"
_MEDPIX_COLUMNS = ("image", "patient_id", "keywords", "description", "split")

_ODIR_CATEGORIES = {
    "N": "normal",
    "D": "diabetes",
    "G": "glaucoma",
    "C": "cataract",
    "A": "macular degeneration",
    "H": "hypertension",
    "M": "myopia",
    "O": "other",
}
_ODIR_HEADERS = ("ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords")
_ODIR_COLUMNS = ("image", "patient_id", "eye", "age", "sex", "keywords", "description")


def published_files(source: Path, image_folder: Path | None) -> Table | None:
    """The data set in this folder, or the one that this JSON file belongs to."""
    for read in (_sigf, _deepeyenet, _medpix):
        if table := read(source, image_folder):
            return table
    for path in sorted(source.glob("[!~.]*.xlsx")) if source.is_dir() else ():
        try:
            workbook = open_workbook(path)
        except (InputError, OSError):  # A folder may hold any other workbook, locked or damaged.
            continue
        if workbook and (table := published_workbook(workbook, image_folder)):
            return table
    return None


def published_workbook(workbook: Workbook, image_folder: Path | None) -> Table | None:
    for sheet in workbook.sheets:
        first = {tidy(cell) for row in itertools.islice(workbook.rows(sheet), 1) for cell in row}
        for headers, read in ((_GRAPE_HEADERS, _grape), (_ODIR_HEADERS, _odir)):
            if set(headers) <= first:
                return read(workbook.path, within_limits(workbook.rows(sheet), workbook.path), image_folder)
    return None


def _sigf(source: Path, image_folder: Path | None) -> Table | None:
    """SIGF (Li et al., MICCAI 2020). `source` holds the splits' folders, or is one of them.

    By eye or by overlapping clip, a folder under `<split>/image` has a label file of its name under
    `<split>/label`. A visit that several clips share comes as several rows, which the visit reader merges.
    """
    candidates = [source / split for split in _SIGF_SPLITS]
    if source.resolve().name in _SIGF_SPLITS:
        candidates.append(source)
    parts = [part for part in candidates if (part / "image").is_dir() and (part / "label").is_dir()]
    if not parts:
        return None
    rows: list[TableRow] = []
    name = source.resolve().name
    table = Table(name, source, _SIGF_COLUMNS, rows, notes=[f"Read {name} as SIGF."])
    for part in parts:
        split = part.resolve().name if part == source else part.name
        label_files = {path.stem: path for path in files_under(part / "label") if path.suffix == ".txt"}
        sequences = defaultdict(list)
        for path in files_under(part / "image"):
            # We make our own polar images, from the photographs.
            if path.suffix.lower() in IMAGE_SUFFIXES and "all_polar" not in path.relative_to(part).parts:
                sequences[path.parent].append(path)
        found = [_sigf_sequence(table, own, label_files.get(at.name), split) for at, own in sequences.items()]
        _refuse_clips_with_gaps(table, found)
        rows += chain(*found)
        if unused := sorted(label_files.keys() - {folder.name for folder in sequences}):
            table.notes.append(
                f"No photographs for {counted(len(unused), 'label file')} in {split}: {some(unused)}."
            )
    return table


def _sigf_sequence(table: Table, paths: list[Path], label_file: Path | None, split: str) -> list[TableRow]:
    visits, misnamed = [], []
    for path in paths:
        cells = {"image": path.relative_to(table.folder).as_posix(), "split": split}
        if match := _SIGF_NAME.fullmatch(path.stem):
            patient, year, month, day, eye = match.groups()
            cells |= {"patient_id": patient, "eye": eye, "date": f"{year}-{month:0>2}-{day:0>2}"}
        else:
            misnamed.append(path.name)
        visits.append(cells)
    visits.sort(key=lambda cells: cells.get("date", ""))
    clip = paths[0].parent.name if paths[0].parent.parent.name == "all" else ""
    rows = [TableRow(cells["image"], cells, clip=clip) for cells in visits]
    if misnamed:
        # Without its date, no label in the folder can be matched to a photograph.
        table.refuse(f"Names should be like SD0001_1990_04_11_OS.JPG, unlike {some(misnamed)}.", *rows)
    elif label_file is None:
        table.refuse(f"There is no label file {paths[0].parent.name}.txt.", *rows)
    else:
        labels = decode(read_bytes(label_file), str(label_file), None)[0].split()
        dates = sorted({cells["date"] for cells in visits})
        if len(labels) == len(dates):
            labels = [labels[dates.index(cells["date"])] for cells in visits]
        if len(labels) == len(visits):
            for cells, label in zip(visits, labels, strict=True):
                cells["label"] = label
        else:
            counts = f"{counted(len(labels), 'label')} for {counted(len(visits), 'photograph')}"
            table.refuse(f"{label_file.name} has {counts}.", *rows)
    return rows


def _refuse_clips_with_gaps(table: Table, sequences: Sequence[Sequence[TableRow]]) -> None:
    """A model is shown a run of an eye's visits, so it would see more than such a clip has."""
    dates = defaultdict(set)
    for row in chain(*sequences):
        dates[row.cells.get("patient_id"), row.cells.get("eye")].add(row.cells.get("date", ""))
    for rows in sequences:
        own, first = {row.cells.get("date", "") for row in rows}, rows[0]
        others = dates[first.cells.get("patient_id"), first.cells.get("eye")] - own
        if first.clip and (skipped := sorted(date for date in others if min(own) < date < max(own))):
            table.refuse(f"The clip {first.clip} skips its eye's visit of {skipped[0]}.", *rows)


def _grape(path: Path, sheet: Sequence[tuple[int, list[str]]], image_folder: Path | None) -> Table:
    """GRAPE (Huang et al., Scientific Data 10:520, 2023): the Follow-up sheet of its workbook.

    GRAPE has no label for a visit, so the label is ours: 1 where mean visual-field sensitivity is low.
    """
    (_, header), *body = sheet
    folder = image_folder or path.parent
    # The disc crops (ROI) and the whole photographs have the same names.
    photographs = _photographs_by_stem(folder, prefer="roi")
    rows: list[TableRow] = []
    table = Table(path.name, folder, _GRAPE_COLUMNS, rows)
    absent = 0
    for index, (number, cells) in enumerate(body):
        padded = [*cells, *[""] * len(header)]
        patient, eye, years, iop, name, _ = (padded[header.index(name)] for name in _GRAPE_HEADERS)
        # The second header row numbers the field's points, and is merged with the first elsewhere.
        if index == 0 and patient in ("", _GRAPE_HEADERS[0]):
            continue
        image = photographs.get(Path(name).stem.casefold(), "")
        absent += not image and not is_missing(name)
        values = {"patient_id": patient, "eye": eye, "image": image, "iop": iop}
        rows.append(TableRow(f"row {number}", values))
        try:
            values["months"] = f"{float(years) * 12:.2f}"
            sensitivity = _mean_sensitivity_db(cells[header.index("VF") :][:_FIELD_POINTS])
        except ValueError:
            table.refuse("Interval Years or a point of the visual field is not a number.", rows[-1])
        else:
            values["label"] = str(int(sensitivity < _GRAPE_THRESHOLD_DB))
            values["mean_sensitivity"] = f"{sensitivity:.2f}"
    images = [row.cells["image"] for row in rows if row.cells["image"]]
    _require_photographs(len(images), folder, "GRAPE")
    table.notes.append(
        f"Read {path.name} as GRAPE, with photographs from {(folder / images[0]).parent}. The label is ours: "
        f"1 where mean visual-field sensitivity is under {_GRAPE_THRESHOLD_DB} dB."
    )
    if absent:
        table.notes.append(f"This copy lacks {counted(absent, 'photograph')}; those visits are kept without.")
    return table


def _mean_sensitivity_db(points: Sequence[str]) -> float:
    """The workbook's -1, for a stimulus not seen at all, counts as 0 dB."""
    if len(points) < _FIELD_POINTS:
        raise ValueError("points are missing")
    return statistics.fmean(max(float(db), 0) for point, db in enumerate(points) if point not in _BLIND_SPOT)


def _deepeyenet(source: Path, image_folder: Path | None) -> Table | None:
    """DeepEyeNet (Huang et al., WACV 2021): a JSON file for each split. One file gives its split alone."""
    paths = sorted(source.iterdir()) if source.is_dir() else [source]
    splits = {path: match[1] for path in paths if (match := _DEEPEYENET_FILE.fullmatch(path.name))}
    if not splits:
        return None
    rows = []
    for path, split in splits.items():
        try:
            for number, item in enumerate(_read_json(path), start=1):
                for image, texts in item.items():
                    values = (image, texts.get("keywords"), texts.get("clinical-description"), split)
                    rows.append(_json_row(f"{split} entry {number}", _DEEPEYENET_COLUMNS, values))
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"{path} should be a list of objects that map an image's path to its keywords and "
                "clinical-description."
            ) from error
    folder = image_folder or (source if source.is_dir() else source.parent)
    # The paths start with "eyenet0420/", and the JSON files may lie inside that folder.
    if rows and rows[0].cells["image"].split("/")[0] == folder.resolve().name:
        folder = folder.resolve().parent
    return _caption_table(source.resolve().name, folder, _DEEPEYENET_COLUMNS, rows, "DeepEyeNet")


def _medpix(source: Path, image_folder: Path | None) -> Table | None:
    """MedPix 2.0 (Siragusa et al., 2025): a caption for each image, with its case's topic as keywords."""
    folder = source.parent if source.name in (_DESCRIPTIONS, _CASES, _SPLIT_LISTS) else source
    if not (folder / _DESCRIPTIONS).is_file():
        return None
    lists = next(
        (path for path in (folder / _SPLIT_LISTS, *folder.glob(f"*/{_SPLIT_LISTS}")) if path.is_file()), None
    )
    try:
        topics = {case["U_id"]: case["Topic"].get("Title") for case in _read_json(folder / _CASES)}
        official = _read_json(lists) if lists else {}
        splits = {case: split for split in ("train", "dev", "test") for case in official.get(split, ())}
        rows = []
        for number, item in enumerate(_read_json(folder / _DESCRIPTIONS), start=1):
            case, image, caption = item["U_id"], item["image"], item["Description"].get("Caption")
            values = (image, case, topics.get(case), caption, splits.get(case))
            rows.append(_json_row(f"entry {number}", _MEDPIX_COLUMNS, values))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"The JSON files in {folder} are not laid out as MedPix 2.0's are: {error!r}."
        ) from error
    return _caption_table(_DESCRIPTIONS, image_folder or folder, _MEDPIX_COLUMNS, rows, "MedPix 2.0")


def _odir(path: Path, sheet: Sequence[tuple[int, list[str]]], image_folder: Path | None) -> Table:
    """ODIR-2019 (Shanggong Medical Technology): its workbook of annotations, as a row for each eye.

    The keywords are the patient's categories, and the description is that eye's diagnosis.
    """
    (_, header), *body = sheet
    rows = []
    for number, values in body:
        cells = dict(zip(header, values, strict=False))
        patient = {
            "patient_id": cells.get("ID", ""),
            "age": cells.get("Patient Age", ""),
            "sex": cells.get("Patient Sex", ""),
            "keywords": ", ".join(
                name for letter, name in _ODIR_CATEGORIES.items() if cells.get(letter) == "1"
            ),
        }
        for side in ("Left", "Right"):
            image, description = cells.get(f"{side}-Fundus", ""), cells.get(f"{side}-Diagnostic Keywords", "")
            eye = {"eye": side, "image": image, "description": description}
            rows.append(TableRow(f"row {number} ({side.lower()})", patient | eye))
    return _caption_table(path.name, image_folder or path.parent, _ODIR_COLUMNS, rows, "ODIR", prefer="train")


def _read_json(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _json_row(place: str, header: Sequence[str], values: Iterable[object]) -> TableRow:
    return TableRow(place, dict(zip(header, map(_text_of, values), strict=True)))


def _text_of(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text_of, value))
    return "" if value is None else tidy(str(value).replace("\r\n", "\n").replace("\r", "\n"))


def _photographs_by_stem(folder: Path, prefer: str = "") -> dict[str, str]:
    """Paths from `folder`. Of files with one stem, that with `prefer` in its path wins, else the first."""
    paths = [
        path.relative_to(folder) for path in files_under(folder) if path.suffix.lower() in IMAGE_SUFFIXES
    ]
    paths.sort(key=lambda path: prefer not in path.as_posix().lower())
    return {path.stem.casefold(): path.as_posix() for path in reversed(paths)}


def _require_photographs(found: int, folder: Path, data_set: str) -> None:
    if not found:
        raise InputError(
            f"No photograph of {data_set} is under {folder}. Say where they are with --image-folder."
        )


def _caption_table(
    name: str, folder: Path, header: Sequence[str], rows: Sequence[TableRow], data_set: str, prefer: str = ""
) -> Table:
    """Copies of these sets are often partial, so a row whose photograph is absent is skipped, not refused."""
    photographs = _photographs_by_stem(folder, prefer)
    table = Table(name, folder, header, rows, notes=[f"Read {name} as {data_set}."])
    for row in rows:
        written = row.cells["image"].replace("\\", "/")
        exact = written if written and os.path.isfile(folder / written) else None  # noqa: PTH113 (any length)
        image = exact or photographs.get(Path(written).stem.casefold())
        row.cells["image"] = image or written
        if not image:
            table.absent.append(Problem("Its photograph is not in this copy.", (row,)))
    _require_photographs(len(rows) - len(table.absent), folder, data_set)
    if table.absent:
        table.notes.append(f"This copy lacks {counted(len(table.absent), 'photograph')} of {len(rows):,}.")
    return table
