"""SIGF (Li et al., MICCAI 2020), laid out by eye or by overlapping clip.

Either way, a folder of photographs under `<split>/image` has a label file of its name under `<split>/label`.
A visit that several clips share comes as several rows, which the visit reader merges.
"""

import re
from collections import defaultdict
from pathlib import Path

from retinacast.data.tables.image_paths import IMAGE_SUFFIXES, files_under
from retinacast.data.tables.table import Table, TableRow, counted, some
from retinacast.data.tables.text_files import decode, read_bytes

_SPLITS = ("train", "validation", "valid", "val", "test")
_NAME = re.compile(r"(.+?)_(\d{4})_(\d\d?)_(\d\d?)(?:_\d+)?_(O[DS])(?:_\d+)?", re.IGNORECASE)
_COLUMNS = ("patient_id", "eye", "date", "image", "label", "split")


def load(source: Path, image_folder: Path | None) -> Table | None:
    """`source` holds the splits' folders, or is one of them."""
    candidates = [source / split for split in _SPLITS] + [source] * (source.resolve().name in _SPLITS)
    parts = [part for part in candidates if (part / "image").is_dir() and (part / "label").is_dir()]
    if not parts:
        return None
    rows: list[TableRow] = []
    name = source.resolve().name
    table = Table(name, source, _COLUMNS, rows, notes=[f"Read {name} as SIGF."])
    for part in parts:
        split = part.resolve().name if part == source else part.name
        label_files = {path.stem: path for path in files_under(part / "label") if path.suffix == ".txt"}
        sequences = defaultdict(list)
        for path in files_under(part / "image"):
            # We make our own polar images, from the photographs.
            if path.suffix.lower() in IMAGE_SUFFIXES and "all_polar" not in path.relative_to(part).parts:
                sequences[path.parent].append(path)
        for folder, paths in sequences.items():
            rows += _sequence(table, paths, label_files.get(folder.name), split)
        if unused := sorted(label_files.keys() - {folder.name for folder in sequences}):
            table.notes.append(
                f"No photographs for {counted(len(unused), 'label file')} in {split}: {some(unused)}."
            )
    return table


def _sequence(table: Table, paths: list[Path], label_file: Path | None, split: str) -> list[TableRow]:
    visits, misnamed = [], []
    for path in paths:
        cells = {"image": path.relative_to(table.folder).as_posix(), "split": split}
        if match := _NAME.fullmatch(path.stem):
            patient, year, month, day, eye = match.groups()
            cells |= {"patient_id": patient, "eye": eye, "date": f"{year}-{month:0>2}-{day:0>2}"}
        else:
            misnamed.append(path.name)
        visits.append(cells)
    visits.sort(key=lambda cells: cells.get("date", ""))
    rows = [TableRow(cells["image"], cells) for cells in visits]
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
