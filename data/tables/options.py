"""What a user can say about a table that the table does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from retinacast.errors import InputError, unknown_name

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_GEOMETRY = ("disc_x", "disc_y", "disc_diameter_px", "image_kind")
VISIT_COLUMNS = ("patient_id", "eye", "date", "months", "image", "label", "split", *_GEOMETRY)
CAPTION_COLUMNS = ("image", "keywords", "description", "patient_id", "split", "age", "sex", "eye", *_GEOMETRY)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each field settles one ambiguity, and has a flag of the same name. docs/tables.md describes them.

    `columns` maps our name to the table's header, as in {"patient_id": "Hospital no."}; an empty header
    means that the table has no such column. `positive`, `negative` and `ungraded` are label words.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    ungraded: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    image_folder: Path | None = None
    dicom_date: Literal["acquisition", "content", "series", "study"] | None = None
    ignore_dicom_tags: bool = False
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in VISIT_COLUMNS + CAPTION_COLUMNS:
                raise unknown_name("column", name, {*VISIT_COLUMNS, *CAPTION_COLUMNS})
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"--date-order is dmy, mdy or ymd, not '{self.date_order}'.")
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is point or comma, not '{self.decimal}'.")
        if self.dicom_date not in (None, "acquisition", "content", "series", "study"):
            raise InputError(
                f"--dicom-date is acquisition, content, series or study, not '{self.dicom_date}'."
            )
        meanings: dict[str, str] = {}
        for meaning in ("positive", "negative", "ungraded"):
            words = getattr(self, meaning)
            if isinstance(words, str):
                raise InputError(f"{meaning} takes a tuple of words, such as ('{words}',).")
            for word in words:
                if (earlier := meanings.setdefault(word.strip().casefold(), meaning)) != meaning:
                    raise InputError(f"The label '{word}' is given as both --{earlier} and --{meaning}.")
