"""Records as a clean table, which reads back as the same records."""

import os
from collections.abc import Sequence
from pathlib import Path

from retinacast.data.records import CaptionExample, EyeHistory, Photograph, Visit
from retinacast.data.tables.options import CAPTION_COLUMNS, VISIT_COLUMNS
from retinacast.files import write_csv


def write_visits(path: Path, eyes: Sequence[EyeHistory], folder: Path | None = None) -> None:
    """Image paths start from `folder`, which is the file's own unless it is to be moved."""
    dated = all(visit.date for eye in eyes for visit in eye.visits)
    folder = (folder or path.parent).resolve()
    rows = [
        {
            **{name: _further_cell(visit, name) for name in visit.columns},
            **{"patient_id": eye.patient_id, "eye": eye.eye, "label": visit.label, "split": eye.split},
            **({"date": visit.date} if dated else {"months": visit.months}),
            **_photograph_cells(visit.photograph, folder),
        }
        for eye in eyes
        for visit in eye.visits
    ]
    _write(path, VISIT_COLUMNS, {"image", "label"}, rows)


def write_captions(path: Path, examples: Sequence[CaptionExample], folder: Path | None = None) -> None:
    folder = (folder or path.parent).resolve()
    fields = ("keywords", "description", "patient_id", "split", "age", "sex", "eye")
    rows = [
        {**{name: getattr(example, name) for name in fields}, **_photograph_cells(example.photograph, folder)}
        for example in examples
    ]
    _write(path, CAPTION_COLUMNS, {"keywords", "description"}, rows)


def _write(path: Path, ours: Sequence[str], even_if_blank: set[str], rows: list[dict[str, object]]) -> None:
    filled = {name: None for row in rows for name, cell in row.items() if cell is not None}
    header = [name for name in ours if name in filled or name in even_if_blank]
    write_csv(path, header + [name for name in filled if name not in ours], rows)


def _photograph_cells(photograph: Photograph | None, folder: Path) -> dict[str, object]:
    if photograph is None:
        return {}
    try:
        image = Path(os.path.relpath(photograph.path, folder))
    except ValueError:  # On Windows, another drive.
        image = photograph.path
    x, y = photograph.disc or (None, None)
    return {
        "image": image.as_posix(),
        "disc_x": x,
        "disc_y": y,
        "disc_diameter_px": photograph.disc_diameter_px,
        "image_kind": photograph.kind,
    }


def _further_cell(visit: Visit, name: str) -> object:
    """Digits stay as they were typed, since 007 may be a code. Other numbers get a decimal point."""
    text = visit.columns[name]
    return text if text.isdigit() else visit.covariates.get(name, text)
