"""Which data a run was trained on, and finding it again."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter, field_validator, model_validator

from retinacast.data.records import CaptionExample, Frame, Photograph
from retinacast.data.simulation.folder import MARKER
from retinacast.data.sources import Reading, Source, path_of, read_captions, read_visits
from retinacast.data.tables.columns import plain_header
from retinacast.data.tables.numbers import Coding
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import photographs_in
from retinacast.errors import InputError
from retinacast.files import digest_of, file_digest
from retinacast.settings import ForecasterSettings, Settings

Record = Any  # An EyeHistory for a forecaster, a CaptionExample for a captioner.
_DATAFRAME, PACKED = "a DataFrame", "an unnamed table"
_CAPTION_ESSENCE = attrgetter("keywords", "description", "patient_id", "split", "age", "sex", "eye")


class Provenance(BaseModel):
    """`paths` has the table's place relative to the run and in full, since either may move.

    A DataFrame has none, nor has a packed run. A recalibrated run's table is the one that it was
    recalibrated on, and `trained_on` names the one that gave its weights. `codings` say how each covariate
    was written in training.
    With `of_format_1`, the fingerprint covers photographs even if the model reads none, and no clips.
    """

    name: str
    paths: list[str]
    options: dict[str, Any]
    fingerprint: str
    simulated: bool
    trained_on: str = ""
    trained_on_simulated: bool = False
    codings: dict[str, Coding] = {}
    of_format_1: bool = False
    # The header of the labels, which names the outcome unless the setting does.
    label_column: str = ""

    def is_of(self, records: Sequence[Record], settings: Settings) -> bool:
        """Whether these are the very records that the run was made from."""
        return fingerprint(records, settings, self.of_format_1) == self.fingerprint

    @field_validator("options")
    @classmethod
    def _are_table_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        TypeAdapter(TableOptions).validate_python(options)
        return options

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if not self.paths and self.name not in (_DATAFRAME, PACKED):
            raise ValueError("a table needs a path")
        return self


def read_for(
    settings: Settings,
    table: Source,
    options: TableOptions | None,
    codings: Mapping[str, Coding] | None = None,
) -> Reading:
    """Read the kind of table that a model trains on. A trained model's `codings` are its run's."""
    if isinstance(settings, ForecasterSettings):
        return read_visits(
            table,
            options,
            covariates=settings.covariates,
            codings=codings,
            need_images=settings.reads_photographs,
        )
    return read_captions(table, options)


def describe(
    source: Source, options: TableOptions | None, reading: Reading, folder: Path, settings: Settings
) -> Provenance:
    table, options = path_of(source), options or TableOptions()
    if options.image_folder is not None:
        options = dataclasses.replace(options, image_folder=Path(options.image_folder).absolute())
    return Provenance(
        name=name_of(source),
        paths=[os.path.relpath(table, folder), os.path.normpath(table.absolute())] if table else [],
        options=TypeAdapter(TableOptions).dump_python(options, mode="json"),
        fingerprint=fingerprint(reading.records, settings),
        simulated=is_simulated(reading.records),
        codings=dict(reading.codings),
        label_column=reading.columns.get("label", ""),
    )


def name_of(source: Source) -> str:
    """A table's name in reports: its own and its folder's."""
    table = path_of(source)
    return "/".join(table.resolve().parts[1:][-2:]) if table else _DATAFRAME


def is_simulated(records: Sequence[Record]) -> bool:
    """Whether any photograph is Tumor-CIFAR's or lies in a folder that the simulator wrote."""
    photographs = list(photographs_in(records))
    if any(isinstance(photograph, Frame) for photograph in photographs):
        return True
    folders = {photograph.path.parent for photograph in photographs}
    return any((folder.resolve().parent / MARKER).is_file() for folder in folders)


def fingerprint(records: Sequence[Record], settings: Settings, of_format_1: bool = False) -> str:
    """A digest of all that training takes from the records, with photographs by content and not by name.

    Saved runs hold it, so what goes into it is part of the run format.
    """
    covariates: Sequence[str] = getattr(settings, "covariates", ())
    reads_none = isinstance(settings, ForecasterSettings) and not settings.reads_photographs
    with_photographs = of_format_1 or not reads_none or "vcdr" in map(plain_header, covariates)
    digest_at = functools.cache(file_digest)

    def content(photograph: Photograph | None) -> object:
        if photograph is None or not with_photographs:
            return None
        digest = photograph.digest or digest_at(photograph.path)
        if isinstance(photograph, Frame):
            return digest, photograph.index
        stated = photograph.kind, photograph.disc_diameter_px
        return digest, photograph.disc, *(stated if any(stated) else ())

    def essence(r: Record) -> tuple:
        if isinstance(r, CaptionExample):
            return content(r.photograph), *_CAPTION_ESSENCE(r)
        visits = [
            (
                round(v.months, 6),
                content(v.any_photograph),
                v.label,
                [v.covariates.get(n) for n in covariates],
            )
            for v in r.visits
        ]
        return r.patient_id, r.eye, r.split, visits, *(() if of_format_1 else r.clips)

    return digest_of(*map(essence, records))


def split_key(record: Record) -> tuple[str, str]:
    """What a record is split by, as (patient, image): the image only where there is no patient."""
    return (record.patient_id, "") if record.patient_id else ("", record.name)


def with_saved_splits(
    records: Sequence[Record], data: Provenance, settings: Settings, splits: Mapping[tuple[str, str], Any]
) -> list[Record] | None:
    """The records with the splits that training gave them, or None if they are not those trained on."""
    if all(split_key(r) in splits for r in records) and data.is_of(records, settings):
        return [dataclasses.replace(record, split=splits[split_key(record)]) for record in records]
    return None


def read_again(
    data: Provenance, folder: Path, settings: Settings, splits: Mapping[tuple[str, str], Any]
) -> list[Record]:
    if not data.paths:
        raise InputError(f"The run {folder} was trained on a DataFrame. Give that again, after the run.")
    places = [Path(os.path.normpath(folder.absolute() / path)) for path in data.paths]
    found = list(dict.fromkeys(place for place in places if place.exists()))
    if not found:
        raise InputError(
            f"The run {folder} was trained on {data.paths[-1]}, which is no longer there. "
            "Name the table after the run folder."
        )
    errors = {}
    for table in found:
        try:
            records = read_for(settings, table, _options_at(table, data), data.codings).records
            if own := with_saved_splits(records, data, settings, splits):
                return own
        except InputError as error:
            errors[table] = error
    if cause := errors.get(found[0]):
        raise InputError(f"{cause}\nTo pass flags for the run's table, name it after the run folder.")
    raise InputError(
        f"{found[0]} or its photographs have changed since the run {folder} was trained. "
        "To use the table as it is now, name it after the run folder."
    )


def _options_at(table: Path, data: Provenance) -> TableOptions:
    """The options of the training. An image folder that is gone may have moved along with the table."""
    options = TypeAdapter(TableOptions).validate_python(data.options)
    images = options.image_folder
    if images is None or images.is_dir():
        return options
    with suppress(ValueError):  # On Windows, another drive.
        moved = Path(os.path.normpath(table / os.path.relpath(images, data.paths[-1])))
        images = moved if moved.is_dir() else images
    return dataclasses.replace(options, image_folder=images)
