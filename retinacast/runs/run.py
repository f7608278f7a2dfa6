"""Opening a run: its folder, or the archive that `pack` wrote."""

import json
import os
import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints, ValidationError

from retinacast.data.records import Split
from retinacast.data.sources import Source, path_of
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading
from retinacast.errors import InputError
from retinacast.files import file_digest, read_csv, unguard_formula
from retinacast.runs.archive import FILE_NAME, unpack
from retinacast.runs.facts import FACTS
from retinacast.runs.migrate import FORMAT_VERSION, migrate, migrate_model
from retinacast.runs.provenance import PACKED, Provenance, Record, read_again, read_for
from retinacast.screening import screen_model
from retinacast.settings import Settings, validate

MANIFEST, MODEL, HISTORY, SPLIT = "run.json", "model.keras", "history.json", "split.csv"
UNFINISHED, CSV_LOG, TENSORBOARD = "unfinished", "training-log.csv", "tensorboard"
CARD, SKIPPED = "model-card.md", "skipped-rows.csv"
_FileName = Annotated[str, StringConstraints(pattern=FILE_NAME)]


@dataclass(frozen=True)
class Trained:
    """What a training yields. `files` are further contents of the run by name."""

    model: Any
    history: list[dict[str, Any]]
    facts: Any
    files: dict[str, bytes] = field(default_factory=dict)


class Manifest(BaseModel):
    """run.json. It is written last, so a folder that has one is finished.

    `files` and `notes` map names to SHA-256. A file must stay as it is, and a note is its owner's to change.
    `recipe` names what shaped the run besides its settings and data: a loss, an encoder, a run, a script.
    `made_up_risks` are what the user's own layers, if there are any, gave when the run was saved.
    """

    format_version: int
    versions: dict[str, str]
    settings: dict[str, Any]
    data: Provenance
    facts: dict[str, Any]
    files: dict[_FileName, str]
    notes: dict[_FileName, str] = {}
    recipe: dict[str, str] = {}
    made_up_risks: list[float] = []


class Run:
    """A finished run. `Run.open(folder)` reads its settings; `model` loads the Keras model on first use."""

    def __init__(self, folder: Path, manifest: Manifest, unpacked: Path | None = None) -> None:
        self.folder, self.manifest, self._files = folder, manifest, unpacked or folder
        self.built_by_script = "built by" in manifest.recipe
        try:
            self.settings: Settings = validate(manifest.settings)
            self.facts: Any = FACTS[self.settings.task].model_validate(manifest.facts)
        except ValidationError as error:
            names = " and ".join(sorted({str(problem["loc"][0]) for problem in error.errors()}))
            raise InputError(f"The run {folder} is damaged: {MANIFEST} lacks a sound {names}.") from None
        except (InputError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder / MANIFEST} has settings that this release can't use. It is damaged, or needs "
                f"retinacast {manifest.versions.get('retinacast')} or later. {error}"
            ) from None
        data = manifest.data
        self.data_name, self.simulated = data.name, data.simulated or data.trained_on_simulated
        self.trained_on, self.recalibrated = data.trained_on or data.name, bool(data.trained_on)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @classmethod
    def open(cls, folder: "Path | str | Run") -> Self:
        """Raises InputError for a folder that is unfinished, damaged or of a newer format."""
        folder = folder.folder if isinstance(folder, Run) else Path(folder)
        if not (folder.is_file() and folder.suffix == ".zip"):
            return cls(folder, read_manifest(folder))
        unpacked = Path(tempfile.mkdtemp(prefix="retinacast-"))
        try:
            unpack(folder, unpacked)
            run = cls(folder, read_manifest(unpacked), unpacked)
        except BaseException as error:
            shutil.rmtree(unpacked)
            if isinstance(error, InputError):
                error.args = (str(error).replace(str(unpacked), str(folder)),)
            raise
        weakref.finalize(run, shutil.rmtree, unpacked, ignore_errors=True)
        return run

    def has(self, name: str) -> bool:
        """Whether the run came with this file, and this user may read it. Those with ids may be withheld."""
        return name in self.manifest.files and os.access(self._files / name, os.R_OK)

    def inputs(self) -> list[Path]:
        """What no command may replace while it uses the run: its files, and its training table."""
        if self._files != self.folder:
            return [self.folder]
        own = [self.folder / name for name in (MANIFEST, *self.manifest.files, CARD, SKIPPED)]
        return own + [
            Path(os.path.normpath(self.folder.absolute() / path)) for path in self.manifest.data.paths
        ]

    def file(self, name: str) -> Path:
        """The path of one of the run's files, once its checksum has been verified."""
        path = self._files / name
        if name not in self.manifest.files or not path.is_file():
            raise InputError(
                f"The run {self.folder} is damaged: {name} is missing. Copy it again, or retrain."
            )
        try:
            digest = file_digest(path)
        except OSError as error:
            raise InputError(f"{path} could not be read: {error.strerror}.") from None
        if digest != self.manifest.files[name]:
            raise InputError(
                f"The run {self.folder} is damaged: {name} has changed since it was saved. "
                "Copy it again, or retrain."
            )
        return path

    @cached_property
    def model(self) -> Any:
        """The whole Keras model, loaded once."""
        return self.load_model()

    def load_model(self) -> Any:
        """A fresh copy of the model. Screening and safe mode keep any code in the file from running."""
        with ThreadPoolExecutor(1) as pool:  # TensorFlow is slow to import, and a large file to check.
            verified = pool.submit(self.file, MODEL)
            from retinacast.models.base import load_model
            from retinacast.models.checks import gives_risks
            from retinacast.models.registry import SETTINGS_OF, seeded
        screen_model(path := verified.result())
        with seeded(self.settings.seed):  # For dropout, should it be trained on.
            model = migrate_model(load_model(path), self.settings)
        if (saved := self.manifest.made_up_risks) and not gives_risks(model, saved):
            raise InputError(
                f"The code of the layers that {self.folder} was trained with has changed: the model no "
                "longer gives the risks that it gave. Import the module as it was then, or train again."
            )
        SETTINGS_OF[model] = self.settings
        return model

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """An entry for each epoch: stage, learning rate, examples, losses, and whether it was the best."""
        return json.loads(self.file(HISTORY).read_bytes())

    @cached_property
    def patients(self) -> dict[str, Split]:
        """The split of each patient."""
        return {patient: split for (patient, _), split in self.splits.items() if patient}

    def read_table(self, table: Source, options: TableOptions | None = None) -> Reading:
        """Any table for this run's model, with each covariate coded as in training."""
        return read_for(self.settings, table, options, self.manifest.data.codings)

    def training_records(self) -> list[Record]:
        """The run's own table, read again, with the split that training used."""
        if self.data_name == PACKED:
            raise InputError(f"The run {self.folder} was packed without its table. Name a table after it.")
        return read_again(self.manifest.data, self.folder, self.settings, self.splits)

    @cached_property
    def splits(self) -> dict[tuple[str, str], Any]:
        """The split of each `split_key`."""
        return {
            (unguard_formula(row["patient_id"]), unguard_formula(row["image"])): row["split"]
            for row in read_csv(self.file(SPLIT))
        }


def files_read(table: Source | None, run: Run | None = None) -> list[Path]:
    """A command's inputs. A table's photographs are not among them, since it has yet to be read."""
    path = None if table is None else path_of(table)
    return [*([path] if path else []), *(run.inputs() if run else [])]


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / UNFINISHED).is_dir():
            raise InputError(f"The run {folder} is unfinished. Repeat its command to resume it.")
        cause = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {cause}. `retinacast train` makes one.")
    try:
        values = json.loads(path.read_bytes())
        version = values["format_version"]
        newer = version > FORMAT_VERSION
        manifest = None if newer else Manifest.model_validate(migrate(values, folder / MODEL))
    except OSError as error:
        raise InputError(f"{path} could not be read: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, ValidationError):
        raise InputError(f"The run {folder} is damaged: {MANIFEST} is cut short or altered.") from None
    if manifest is None:
        raise InputError(
            f"The run {folder} has format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade retinacast to open it."
        )
    return manifest
