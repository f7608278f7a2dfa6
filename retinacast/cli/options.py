"""The flags that several commands share: for outputs, for settings, and for reading a table."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from retinacast.data.tables.options import CHOICES, TableOptions
from retinacast.errors import InputError
from retinacast.parts import import_module

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Also replace files that you made or changed. Never an input."),
]
Preset = Annotated[
    str | None, typer.Option(help="default, paper, small or tumor-cifar.", show_default="default")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]


def whole_numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas between them, but got '{text}'.") from None


# By field of TableOptions, whose default tells whether its flag is a switch or may be repeated.
_HELP = {
    "columns": "Which column is which, as in patient_id=MRN or md='Mean dev.'. NAME= means none. Repeatable.",
    "positive": "A label that means glaucoma. Repeatable.",
    "negative": "A label that means no glaucoma. Repeatable.",
    "ungraded": "A label that means unknown. Repeatable.",
    "missing": "A cell that means unknown, as in iop=99 or 'md=not done'. Repeatable.",
    "not_missing": "A real value that looks like a code for a missing one, as in age=99. Repeatable.",
    "bounds_as_values": "Read <0 as 0, and >21 as 21.",
    "same_day": "Of an eye's values on one day: their mean (the default), or that of the photograph that is "
    "used.",
    "time_unit": "The unit of the column that is read as months, if its header does not say.",
    "merge_ids": "Ids such as 0041 and 41, or ab1 and AB1, are one patient's.",
    "trust_ids": "Each id is one patient's, just as it is written.",
    "trust_dates": "Keep dates that look wrong, such as those in the future.",
    "trust_photographs": "Use unusable or repeated photographs.",
    "trust_short_rows": "A line that ends early is blank in the rest.",
    "date_order": "How to read a date such as 03/09/2018.",
    "decimal": "The decimal mark, for a number such as 1,234.",
    "encoding": "The text encoding, such as cp1251 or shift_jis.",
    "sheet": "The sheet of a workbook.",
    "image_folder": "Where image paths start, if not in the table's own folder.",
    "dicom_date": "Which DICOM tag dates a photograph, where its tags disagree.",
    "ignore_dicom_tags": "Trust the table where a DICOM file names another patient, date or eye.",
    "skip_bad_rows": "Leave out rows that have problems, and list them.",
}
_PLACEHOLDERS = {
    "columns": "NAME=HEADER",
    "missing": "COLUMN=CELL",
    "not_missing": "COLUMN=VALUE",
    "image_folder": "DIR",
    **dict.fromkeys(("positive", "negative", "ungraded"), "WORD"),
    **dict.fromkeys(("encoding", "sheet"), "NAME"),
    **{name: "|".join(choices) for name, choices in CHOICES.items()},
}
_Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Your own code that a run needs. Repeatable."),
]


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command with --import, and with the flags that build its `options: TableOptions`, if it has any."""
    parameters = dict(inspect.signature(command).parameters)
    reads_a_table = parameters.pop("options", None) is not None
    flags = [*map(_table_flag, _HELP if reads_a_table else ()), _keyword("imports", _Imports, None)]

    @functools.wraps(command)
    def with_flags(imports: list[str] | None, **arguments: Any) -> None:
        for module in imports or ():
            import_module(module)
        if reads_a_table:
            arguments["options"] = _table_options({name: arguments.pop(name) for name in _HELP})
        command(**arguments)

    with_flags.__signature__ = inspect.Signature([*parameters.values(), *flags])  # type: ignore[attr-defined]
    with_flags.__annotations__ = command.__annotations__ | {flag.name: flag.annotation for flag in flags}
    return with_flags


def _table_options(flags: dict[str, Any]) -> TableOptions:
    columns = {}
    for text in flags.pop("columns") or ():
        name, equals, header = text.partition("=")
        if not equals:
            raise InputError(f"--column takes NAME=HEADER, such as patient_id=MRN, but got '{text}'.")
        columns[name.strip()] = header.strip()
    given: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in flags.items() if v}
    return TableOptions(columns=columns, **given)


def _keyword(name: str, annotation: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _table_flag(name: str) -> inspect.Parameter:
    flag = "--column" if name == "columns" else f"--{name.replace('_', '-')}"
    option = typer.Option(
        flag, metavar=_PLACEHOLDERS.get(name), help=_HELP[name], rich_help_panel="Reading the table"
    )
    if (default := getattr(TableOptions, name, ())) is False:
        return _keyword(name, Annotated[bool, option], False)
    kind: Any = Path if name == "image_folder" else list[str] if default == () else str
    return _keyword(name, Annotated[kind | None, option], None)
