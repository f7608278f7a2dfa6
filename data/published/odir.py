"""ODIR-2019 (Shanggong Medical Technology): its workbook of annotations, as a row for each eye.

The keywords are the patient's categories, and the description is that eye's diagnosis.
"""

from pathlib import Path

from retinacast.data.published.layout import caption_table, find_sheet
from retinacast.data.tables.table import Table, TableRow

_CATEGORIES = {
    "N": "normal",
    "D": "diabetes",
    "G": "glaucoma",
    "C": "cataract",
    "A": "macular degeneration",
    "H": "hypertension",
    "M": "myopia",
    "O": "other",
}
_HEADERS = ("ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords")
_COLUMNS = ("image", "patient_id", "eye", "age", "sex", "keywords", "description")


def load(source: Path, image_folder: Path | None) -> Table | None:
    if not (found := find_sheet(source, _HEADERS)):
        return None
    path, ((_, header), *body) = found
    rows = []
    for number, values in body:
        cells = dict(zip(header, values, strict=False))
        patient = {
            "patient_id": cells.get("ID", ""),
            "age": cells.get("Patient Age", ""),
            "sex": cells.get("Patient Sex", ""),
            "keywords": ", ".join(name for letter, name in _CATEGORIES.items() if cells.get(letter) == "1"),
        }
        for side in ("Left", "Right"):
            image, description = cells.get(f"{side}-Fundus", ""), cells.get(f"{side}-Diagnostic Keywords", "")
            eye = {"eye": side, "image": image, "description": description}
            rows.append(TableRow(f"row {number} ({side.lower()})", patient | eye))
    return caption_table(path.name, image_folder or path.parent, _COLUMNS, rows, "ODIR", prefer="train")
