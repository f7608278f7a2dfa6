"""The flags that several commands share: for outputs, for settings, and for reading a table."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Also replace files that you made or changed. Never an input."),
]


Preset = Annotated[
    str | None, typer.Option(help="default, paper, small or tumor-cifar.", show_default="default")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]


def whole_numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas between them, but got '{text}'.") from None


# Field of TableOptions -> (type, flag, placeholder, help).
_FLAGS: dict[str, tuple[Any, str, str | None, str]] = {
    "columns": (
        list[str] | None,
        "--column",
        "NAME=HEADER",
        "Which column is which, as in patient_id=MRN or md='Mean dev.'. NAME= means none. Repeatable.",
    ),
    "positive": (list[str] | None, "--positive", "WORD", "A label that means glaucoma. Repeatable."),
    "negative": (list[str] | None, "--negative", "WORD", "A label that means no glaucoma. Repeatable."),
    "ungraded": (list[str] | None, "--ungraded", "WORD", "A label that means unknown. Repeatable."),
    "missing": (
        list[str] | None,
        "--missing",
        "COLUMN=CELL",
        "A cell that means unknown, as in iop=99 or 'md=not done'. Repeatable.",
    ),
    "not_missing": (
        list[str] | None,
        "--not-missing",
        "COLUMN=VALUE",
        "A real value that looks like a code for a missing one, as in age=99. Repeatable.",
    ),
    "bounds_as_values": (bool, "--bounds-as-values", None, "Read <0 as 0, and >21 as 21."),
    "same_day": (
        str | None,
        "--same-day",
        "mean|first",
        "Of an eye's values on one day: their mean (the default), or that of the photograph that is used.",
    ),
    "time_unit": (
        str | None,
        "--time-unit",
        "days|weeks|months|years",
        "The unit of the column that is read as months, if its header does not say.",
    ),
    "merge_ids": (bool, "--merge-ids", None, "Ids such as 0041 and 41, or ab1 and AB1, are one patient's."),
    "trust_ids": (bool, "--trust-ids", None, "Each id is one patient's, just as it is written."),
    "trust_dates": (bool, "--trust-dates", None, "Keep dates that look wrong, such as those in the future."),
    "trust_photographs": (bool, "--trust-photographs", None, "Use unusable or repeated photographs."),
    "trust_short_rows": (bool, "--trust-short-rows", None, "A line that ends early is blank in the rest."),
    "date_order": (str | None, "--date-order", "dmy|mdy|ymd", "How to read a date such as 03/09/2018."),
    "decimal": (str | None, "--decimal", "point|comma", "The decimal mark, for a number such as 1,234."),
    "encoding": (str | None, "--encoding", "NAME", "The text encoding, such as cp1251 or shift_jis."),
    "sheet": (str | None, "--sheet", "NAME", "The sheet of a workbook."),
    "image_folder": (
        Path | None,
        "--image-folder",
        "DIR",
        "Where image paths start, if not in the table's own folder.",
    ),
    "dicom_date": (
        str | None,
        "--dicom-date",
        "acquisition|content|series|study",
        "Which DICOM tag dates a photograph, where its tags disagree.",
    ),
    "ignore_dicom_tags": (
        bool,
        "--ignore-dicom-tags",
        None,
        "Trust the table where a DICOM file names another patient, date or eye.",
    ),
    "skip_bad_rows": (bool, "--skip-bad-rows", None, "Leave out rows that have problems, and list them."),
}
# Keeps our parameters apart from the command's own.
_PREFIX = "table_option_"


def with_table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a typer command's `options: TableOptions` parameter by the flags that build it."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
    for name, (kind, flag, placeholder, text) in _FLAGS.items():
        option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel="Reading the table")
        parameters.append(
            inspect.Parameter(
                _PREFIX + name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, option],
            )
        )

    @functools.wraps(command)
    def with_flags(*args: Any, **kwargs: Any) -> Any:
        given = {name: value for name in _FLAGS if (value := kwargs.pop(_PREFIX + name, None))}
        given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
        given["columns"] = dict(map(_name_and_header, given.get("columns", ())))
        return command(*args, **{"options": TableOptions(**given), **kwargs})

    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _name_and_header(text: str) -> tuple[str, str]:
    name, equals, header = text.partition("=")
    if not equals:
        raise InputError(f"--column takes NAME=HEADER, such as patient_id=MRN, but got '{text}'.")
    return name.strip(), header.strip()
