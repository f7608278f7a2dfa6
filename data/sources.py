"""The one reader that all commands share, for tables, DataFrames, DICOM folders and published data sets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from retinacast.data import tumor_cifar
from retinacast.data.published import published_files, published_workbook
from retinacast.data.records import CaptionExample, EyeHistory
from retinacast.data.tables.captions import captions_from
from retinacast.data.tables.columns import names_in
from retinacast.data.tables.dicom import dicom_table
from retinacast.data.tables.layouts import with_a_row_for_each_eye
from retinacast.data.tables.numbers import Coding
from retinacast.data.tables.opening import ACCEPTED, DATAFRAME_NAME, open_dataframe, open_sheet, open_text
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.table import Table, some
from retinacast.data.tables.visits import visits_from
from retinacast.data.tables.workbooks import open_workbook
from retinacast.errors import InputError

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame
else:
    IntoDataFrame = Any

Kind = Literal["visits", "captions"]
Source: TypeAlias = Path | str | IntoDataFrame


def read_visits(
    source: Source,
    options: TableOptions | None = None,
    *,
    covariates: Sequence[str] = (),
    codings: Mapping[str, Coding] | None = None,
    need_images: bool = True,
) -> Reading[EyeHistory]:
    """Eye histories, in order of patient id and side. One `InputError` lists every problem.

    The columns named in `covariates` must be there, and a cell in them that has no sure value is a problem.
    `codings` are a run's, for those columns. Without `need_images`, photographs may be absent or damaged.
    """
    options = options or TableOptions()
    if (path := path_of(source)) and tumor_cifar.is_tumor_cifar(path):
        return Reading(tumor_cifar.read(path))
    table = open_source(source, options)
    reading = visits_from(table, options, "required" if need_images else "if found", covariates, codings)
    return reading.require_no_problems(source_name(source))


def read_captions(
    source: Source, options: TableOptions | None = None, *, need_descriptions: bool = True
) -> Reading[CaptionExample]:
    """Caption examples, in row order. One `InputError` lists every problem."""
    options = options or TableOptions()
    reading = captions_from(open_source(source, options), options, need_descriptions)
    return reading.require_no_problems(source_name(source))


def kind_of(source: Source, options: TableOptions | None = None) -> Kind:
    """Whether a source holds visits or captions, judged by its columns."""
    options = options or TableOptions()
    return kind_of_table(open_source(source, options), options)


def kind_of_table(table: Table, options: TableOptions) -> Kind:
    names = names_in(table.header, options)
    timed = bool(names & {"date", "months"})
    if names & {"keywords", "description"}:
        return "visits" if timed and "label" in names else "captions"
    visit_like = timed or "label" in names or {"patient_id", "eye"} <= names
    return "captions" if "image" in names and not visit_like else "visits"


def source_path(source: Path | str) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for Excel's "~$visits.xlsx".)


def path_of(source: Source) -> Path | None:
    """Where the source is, or None for a DataFrame."""
    return source_path(os.fspath(source)) if isinstance(source, str | os.PathLike) else None


def source_name(source: Source) -> str:
    """For messages: the path as it was given, or "the DataFrame"."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else DATAFRAME_NAME


def open_source(source: Source, options: TableOptions) -> Table:
    """The source as a table of text, before any cell is interpreted."""
    path = path_of(source)
    images = None if options.image_folder is None else source_path(options.image_folder)
    if images and not os.path.isdir(images):  # noqa: PTH112 (Path's raises for a name that is too long.)
        raise InputError(f"--image-folder {images} is not a folder.")
    table: Table | None
    if path is None:
        table = open_dataframe(source, options)
        table.folder = images or Path.cwd()
        return with_a_row_for_each_eye(table, options)
    try:
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}.")
        if tumor_cifar.is_tumor_cifar(path):
            raise InputError(f"{path} holds Tumor-CIFAR, which only a forecaster's commands can read.")
        if table := published_files(path, images):
            return table
        if path.is_dir():
            return dicom_table(path, options) or _refuse_folder(path)
        workbook = open_workbook(path)
        if workbook and (table := published_workbook(workbook, images)):
            return table
        table = open_sheet(workbook, options) if workbook else open_text(path, options)
    except OSError as error:
        raise InputError(f"{error.filename or path} could not be read: {error.strerror or error}.") from error
    table.folder = images or table.folder
    return with_a_row_for_each_eye(table, options)


def _refuse_folder(folder: Path) -> Table:
    tables = [
        str(path)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".ods")
    ]
    advice = f"Give the table itself: {some(tables)}." if tables else f"Give {ACCEPTED}."
    raise InputError(f"{folder} holds neither DICOM files nor a published data set that we know. {advice}")
