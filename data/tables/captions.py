"""From a table to caption examples."""

from dataclasses import dataclass
from functools import partial

from retinacast.data.records import CaptionExample
from retinacast.data.tables import cells
from retinacast.data.tables.options import CAPTION_COLUMNS, CAPTION_FIELDS, TableOptions
from retinacast.data.tables.reading import Reading, conclude
from retinacast.data.tables.rows import Entry, RowReader, check_ids, check_photographs, check_splits
from retinacast.data.tables.table import MAX_KEYWORD_CHARACTERS, Table, TableRow, counted, places

_MAX_DESCRIPTION_CHARACTERS = 10_000
_keywords = partial(cells.prose, name="keywords", limit=MAX_KEYWORD_CHARACTERS)
_description = partial(cells.prose, name="description", limit=_MAX_DESCRIPTION_CHARACTERS)


@dataclass(kw_only=True)
class _CaptionEntry(Entry):
    keywords: str
    description: str
    age: int | None
    sex: str | None


def captions_from(table: Table, options: TableOptions, need_descriptions: bool) -> Reading[CaptionExample]:
    """Examples in row order, from the rows that have no problem.

    Duplicates are merged for training and scoring. In captioning, each row gets its own answer.
    """
    required = [("image",), ("description",)] if need_descriptions else [("image",)]
    reader = RowReader(table, CAPTION_COLUMNS, required, options)
    entries = [_entry(reader, row, need_descriptions) for row in reader.rows]
    check_photographs(reader, entries)
    check_splits(table, entries)
    if need_descriptions:
        check_ids(reader, entries)
    refused = table.refused_rows()
    examples, seen, repeats = [], set(), []
    for entry in entries:
        if entry.photograph and entry.row not in refused:
            fields = {name: getattr(entry, name) for name in CAPTION_FIELDS}
            example = CaptionExample(entry.photograph, **fields, name=reader.text(entry.row, "image"))
            if need_descriptions and example in seen:
                repeats.append(entry.row)
            else:
                examples.append(example)
                seen.add(example)
    if repeats:
        table.notes.append(f"Merged {counted(len(repeats), 'duplicate row')}: {places(repeats)}.")
    if "keywords" not in reader.columns and reader.further:
        table.notes.append(
            "There is no keywords column. If there is one, name it with --column keywords=HEADER."
        )
    return conclude(reader, entries, examples, dict.fromkeys(reader.further, "not used"))


def _entry(reader: RowReader, row: TableRow, need_description: bool) -> _CaptionEntry:
    if cells.is_missing(reader.text(row, "image")):
        reader.table.refuse("The image is missing.", row)
    description = reader.read(row, "description", _description)
    if need_description and description == "":
        reader.table.refuse("The description is missing.", row)
    anonymous = cells.names_nobody(reader.text(row, "patient_id"))
    return _CaptionEntry(
        row=row,
        photograph=reader.photograph(row),
        keywords=reader.read(row, "keywords", _keywords) or "",
        description=description or "",
        patient_id=None if anonymous else reader.patient_id(row),
        split=reader.read(row, "split", cells.split),
        age=reader.read(row, "age", cells.age),
        sex=reader.read(row, "sex", cells.sex),
        eye=reader.read(row, "eye", cells.eye_if_any),
    )
