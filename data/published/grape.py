"""GRAPE (Huang et al., Scientific Data 10:520, 2023): the Follow-up sheet of its workbook.

GRAPE has no label for a visit, so the label is ours: 1 where mean visual-field sensitivity is under 20 dB.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path

from retinacast.data.published.layout import find_sheet, photographs_by_stem, require_photographs
from retinacast.data.tables.cells import is_missing
from retinacast.data.tables.table import Table, TableRow, counted

THRESHOLD_DB = 20
_FIELD_POINTS = 61
_BLIND_SPOT = (21, 32)
_HEADERS = ("Subject Number", "Laterality", "Interval Years", "IOP", "Corresponding CFP", "VF")
_COLUMNS = ("patient_id", "eye", "months", "image", "label", "iop", "mean_sensitivity")


def load(source: Path, image_folder: Path | None) -> Table | None:
    if not (found := find_sheet(source, _HEADERS)):
        return None
    path, ((_, header), *body) = found
    folder = image_folder or path.parent
    # The disc crops (ROI) and the whole photographs have the same names.
    photographs = photographs_by_stem(folder, prefer="roi")
    rows: list[TableRow] = []
    table = Table(path.name, folder, _COLUMNS, rows)
    absent = 0
    for index, (number, cells) in enumerate(body):
        patient, eye, years, iop, name, _ = ([*cells, *[""] * len(header)][header.index(h)] for h in _HEADERS)
        # The second header row numbers the field's points, and is merged with the first elsewhere.
        if index == 0 and patient in ("", _HEADERS[0]):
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
            values |= {
                "label": str(int(sensitivity < THRESHOLD_DB)),
                "mean_sensitivity": f"{sensitivity:.2f}",
            }
    images = [row.cells["image"] for row in rows if row.cells["image"]]
    require_photographs(len(images), folder, "GRAPE")
    table.notes.append(
        f"Read {path.name} as GRAPE, with photographs from {(folder / images[0]).parent}. The label is ours: "
        f"1 where mean visual-field sensitivity is under {THRESHOLD_DB} dB."
    )
    if absent:
        table.notes.append(f"This copy lacks {counted(absent, 'photograph')}; those visits are kept without.")
    return table


def _mean_sensitivity_db(points: Sequence[str]) -> float:
    """The workbook's -1, for a stimulus not seen at all, counts as 0 dB."""
    if len(points) < _FIELD_POINTS:
        raise ValueError("points are missing")
    return statistics.fmean(max(float(db), 0) for point, db in enumerate(points) if point not in _BLIND_SPOT)
