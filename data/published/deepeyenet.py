"""DeepEyeNet (Huang et al., WACV 2021): a JSON file for each split."""

import re
from pathlib import Path

from retinacast.data.published.layout import caption_table, read_json, text_of
from retinacast.data.tables.table import Table, TableRow
from retinacast.errors import InputError

_FILE = re.compile(r"DeepEyeNet_(train|valid|test)\.json", re.IGNORECASE)
_COLUMNS = ("image", "keywords", "description", "split")


def load(source: Path, image_folder: Path | None) -> Table | None:
    """A folder gives every split in it, and one file gives that split alone."""
    paths = sorted(source.iterdir()) if source.is_dir() else [source]
    splits = {path: match[1] for path in paths if (match := _FILE.fullmatch(path.name))}
    if not splits:
        return None
    rows = []
    for path, split in splits.items():
        try:
            for number, item in enumerate(read_json(path), start=1):
                for image, texts in item.items():
                    values = (image, texts.get("keywords"), texts.get("clinical-description"), split)
                    cells = dict(zip(_COLUMNS, map(text_of, values), strict=True))
                    rows.append(TableRow(f"{split} entry {number}", cells))
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"{path} should be a list of objects that map an image's path to its keywords and "
                "clinical-description."
            ) from error
    folder = image_folder or (source if source.is_dir() else source.parent)
    # The paths start with "eyenet0420/", and the JSON files may lie inside that folder.
    if rows and rows[0].cells["image"].split("/")[0] == folder.resolve().name:
        folder = folder.resolve().parent
    return caption_table(source.resolve().name, folder, _COLUMNS, rows, "DeepEyeNet")
