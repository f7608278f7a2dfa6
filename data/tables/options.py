"""What a user can say about a table that the table does not say itself."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from retinacast.errors import InputError, unknown_name

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
DicomDate = Literal["acquisition", "content", "series", "study"]
SameDay = Literal["mean", "first"]
TimeUnit = Literal["days", "weeks", "months", "years"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
CHOICES: dict[str, tuple[str, ...]] = {
    "date_order": DATE_ORDERS,
    "decimal": get_args(DecimalMark),
    "dicom_date": get_args(DicomDate),
    "same_day": get_args(SameDay),
    "time_unit": get_args(TimeUnit),
}
_GEOMETRY = ("disc_x", "disc_y", "disc_diameter_px", "image_kind")
VISIT_COLUMNS = ("patient_id", "eye", "date", "months", "image", "label", "split", *_GEOMETRY)
CAPTION_FIELDS = ("keywords", "description", "patient_id", "split", "age", "sex", "eye")
CAPTION_COLUMNS = ("image", *CAPTION_FIELDS, *_GEOMETRY)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each field resolves one ambiguity, and has a flag of the same name. docs/tables.md describes them.

    `columns` maps our name, or a covariate's, to the table's header, as in {"patient_id": "Hospital no."};
    an empty header means that the table has no such column. `positive`, `negative` and `ungraded` are label
    words. `missing` and `not_missing` hold cells such as "iop=99", or "99" for every column.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    ungraded: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    bounds_as_values: bool = False
    same_day: SameDay | None = None
    date_order: DateOrder | None = None
    time_unit: TimeUnit | None = None
    decimal: DecimalMark | None = None
    merge_ids: bool = False
    trust_ids: bool = False
    trust_dates: bool = False
    trust_photographs: bool = False
    trust_short_rows: bool = False
    encoding: str | None = None
    sheet: str | None = None
    image_folder: Path | None = None
    dicom_date: DicomDate | None = None
    ignore_dicom_tags: bool = False
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        ours = {*VISIT_COLUMNS, *CAPTION_COLUMNS}
        for name in self.columns:
            # Any other name is a covariate's.
            if name not in ours and difflib.get_close_matches(name, ours, cutoff=0.9):
                raise unknown_name("column", name, ours)
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"--{name.replace('_', '-')} is {' or '.join(choices)}, not '{value}'.")
        for name in ("positive", "negative", "ungraded", "missing", "not_missing"):
            if isinstance(words := getattr(self, name), str):
                raise InputError(f"{name} takes a tuple of words, such as ('{words}',).")
        meanings: dict[str, str] = {}
        for meaning in ("positive", "negative", "ungraded"):
            for word in getattr(self, meaning):
                if (earlier := meanings.setdefault(word.strip().casefold(), meaning)) != meaning:
                    raise InputError(f"The label '{word}' is given as both --{earlier} and --{meaning}.")
