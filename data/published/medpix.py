"""MedPix 2.0 (Siragusa et al., 2025): a caption for each image, with its case's topic as the keywords."""

from pathlib import Path

from retinacast.data.published.layout import caption_table, read_json, text_of
from retinacast.data.tables.table import Table, TableRow
from retinacast.errors import InputError

_DESCRIPTIONS, _CASES, _SPLITS = _FILES = ("Descriptions.json", "Case_topic.json", "uid_list.json")
_COLUMNS = ("image", "patient_id", "keywords", "description", "split")


def load(source: Path, image_folder: Path | None) -> Table | None:
    folder = source.parent if source.name in _FILES else source
    if not (folder / _DESCRIPTIONS).is_file():
        return None
    lists = next((path for path in (folder / _SPLITS, *folder.glob(f"*/{_SPLITS}")) if path.is_file()), None)
    try:
        topics = {case["U_id"]: case["Topic"].get("Title") for case in read_json(folder / _CASES)}
        official = read_json(lists) if lists else {}
        splits = {case: split for split in ("train", "dev", "test") for case in official.get(split, ())}
        rows = []
        for number, item in enumerate(read_json(folder / _DESCRIPTIONS), start=1):
            case = item["U_id"]
            values = (
                item["image"],
                case,
                topics.get(case),
                item["Description"].get("Caption"),
                splits.get(case),
            )
            rows.append(TableRow(f"entry {number}", dict(zip(_COLUMNS, map(text_of, values), strict=True))))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"The JSON files in {folder} are not laid out as MedPix 2.0's are: {error!r}."
        ) from error
    return caption_table(_DESCRIPTIONS, image_folder or folder, _COLUMNS, rows, "MedPix 2.0")
