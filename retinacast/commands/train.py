"""From a table to a saved run: by `train`, or by `datasets` and `save_run` around a researcher's own `fit`.

TensorFlow is imported only once the table has been checked, so that a mistake does not wait for it.
"""

import importlib.util
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from retinacast.console import remark
from retinacast.data.records import SPLITS, Split
from retinacast.data.sources import Source, path_of
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.table import counted, some
from retinacast.errors import InputError
from retinacast.files import digest_of
from retinacast.forecasting.cohort import require_trainable
from retinacast.parts import source_digest
from retinacast.runs import Run, Trained
from retinacast.runs.provenance import Provenance, Record, describe, read_for, split_key
from retinacast.runs.run import MODEL, SPLIT, files_read
from retinacast.runs.seen import patient_of, seen_in_training, why_patients_unknown
from retinacast.runs.workspace import Workspace, complete_more_epochs
from retinacast.settings import ForecasterSettings, Settings, combine, overrides_in
from retinacast.training.devices import (
    announce_device,
    from_leader,
    on_every_machine,
    strategy_for,
    worker_index,
)

if TYPE_CHECKING:
    from retinacast.training.datasets import Datasets


def make_datasets(records: Sequence[Record], settings: Any, start_from: Run | None = None) -> "Datasets":
    """The data sets of the settings' task. This imports TensorFlow."""
    if isinstance(settings, ForecasterSettings):
        from retinacast.forecasting.training import ForecastDatasets

        return ForecastDatasets(records, settings, start_from)
    from retinacast.captioning.datasets import CaptionDatasets

    return CaptionDatasets(records, settings, start_from)


@dataclass(frozen=True)
class TrainingTable:
    """A table as it was read, and its `records` with their splits."""

    source: Source
    options: TableOptions | None
    reading: Reading
    records: Sequence[Record]

    @classmethod
    def read(
        cls,
        source: Source,
        settings: Settings,
        options: TableOptions | None,
        start_from: Run | None = None,
        fold: "Fold | None" = None,
    ) -> "TrainingTable":
        reading = read_for(
            settings, source, options, start_from.manifest.data.codings if start_from else None
        )
        records: Sequence[Record] = reading.records
        if fold:
            records = [replace(record, split=fold.splits[split_key(record)]) for record in records]
        records = assign_splits(records, settings.validation_share, settings.test_share, settings.seed)
        if start_from:
            records = _with_earlier_splits(records, reading.records, start_from)
        require_trainable(records, settings)
        return cls(source, options, reading, records)

    def provenance(self, folder: Path, settings: Settings) -> Provenance:
        return describe(self.source, self.options, self.reading, folder, settings)


class Fold(NamedTuple):
    """A fold of a cross-validation, counted from 1, with the split of each `split_key`."""

    number: int
    splits: Mapping[tuple[str, str], Split]

    def __str__(self) -> str:
        return f"{self.number} (split {digest_of(sorted(self.splits.items()))[:12]})"


@dataclass(frozen=True)
class Extras:
    """What a training is given besides its settings. It may add `more_epochs` to `start_from`."""

    callbacks: Sequence[Any] = ()
    loss: Any = None
    start_from: Run | None = None
    more_epochs: int = 0
    fold: Fold | None = None
    fingerprint: str = ""  # Of the data that a sweep named the run by.


def train(
    table: Source,
    out: Path | str | None = None,
    *,
    model: str | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    options: TableOptions | None = None,
    overwrite: bool = False,
    callbacks: Sequence[Any] = (),
    loss: Any = None,
    start_from: Run | Path | str | None = None,
    more_epochs: int = 0,
    **settings: Any,
) -> Run:
    """Train a model on a table or DataFrame, and save the run in `out` (by default runs/<table>-<model>).

    The same call again resumes a training that was stopped, or returns the finished run.

    Args:
        model, preset: "glim" and "default", unless they or the TOML file `config` say otherwise.
        overwrite: replace a different run in `out`.
        callbacks: further Keras callbacks.
        loss: any Keras loss, which is applied to each forecast or word, in place of the model's own.
            An import path, such as "variants:BalancedSoftmax", is kept among the settings.
        start_from: a run whose weights and settings to start from.
        more_epochs: train the finished run in `out` for this many more epochs.
        settings: single settings to override. `image_encoder` may be a Keras model.
    """
    if isinstance(loss, str) and (not loss or ":" in loss):
        settings["loss"], loss = loss, None
    elif loss is not None:
        settings["loss"] = ""
    chosen = model, preset, config, settings
    return train_from(table, out, chosen, options, overwrite, start_from, more_epochs, callbacks or (), loss)


def train_from(
    table: Source,
    out: Path | str | None,
    choices: tuple[str | None, str | None, Path | str | None, dict[str, Any]],
    options: TableOptions | None,
    overwrite: bool,
    start_from: Run | Path | str | None,
    more_epochs: int,
    callbacks: Sequence[Any] = (),
    loss: Any = None,
) -> Run:
    """`train` with the arguments of `combine` kept apart, so that a `--set` is only ever a setting."""
    model, preset, config, settings = choices
    if not isinstance(more_epochs, int) or more_epochs < 0 or (more_epochs and out is None):
        raise InputError("--more-epochs takes a whole number above 0, and the finished run as --out.")
    if out is not None and more_epochs and complete_more_epochs(Path(out), more_epochs):
        return Run.open(out)
    start_from = out if more_epochs else start_from
    earlier = None if start_from is None else Run.open(start_from)
    if earlier and more_epochs:
        if earlier.recalibrated:
            raise InputError(f"{out} was recalibrated. To go on from it, use --start-from and another --out.")
        if not any(entry["best"] for entry in earlier.history):
            raise InputError(f"A script trained {out}. To go on from it, use --start-from and another --out.")
        settings["epochs"] = len(earlier.history) + more_epochs
    chosen = combine(model, preset, config, settings, earlier.settings if earlier else None)
    if out is None:
        path = path_of(table)
        out = Path("runs", f"{path.absolute().stem if path else 'dataframe'}-{chosen.short_name}")
    extras = Extras(callbacks, loss, earlier, more_epochs)
    return train_and_keep(chosen, table, Path(out), options, overwrite, extras)[0]


def train_and_keep(
    settings: Settings,
    source: Source,
    folder: Path,
    options: TableOptions | None,
    overwrite: bool = False,
    extras: Extras = Extras(),
) -> tuple[Run, Sequence[Record], Any]:
    """The run, its records with their splits, and its Keras model if that was trained just now."""
    if settings.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("The setting tensorboard needs that package: pip install tensorboard")
    table = TrainingTable.read(source, settings, options, extras.start_from, extras.fold)
    if worker_index() is not None:
        strategy_for(settings)
    workspace = Workspace(folder, settings, table.provenance(folder, settings), _recipe(settings, extras))
    if extras.fingerprint not in ("", workspace.data.fingerprint):
        raise InputError("The table or its photographs changed during the sweep. Start the sweep again.")
    if worker_index():
        return _follow(table.records, workspace, extras), table.records, None
    with workspace.claim():
        if extras.more_epochs:
            workspace.require_same_but_for_epochs()
        elif not overwrite and workspace.already_finished():
            remark(f"{folder} already holds this run. Use --overwrite to train it again.")
            from_leader(False)
            return Run.open(folder), table.records, None
        workspace.refuse_to_replace(table.reading, files_read(source), overwrite)
        workspace.begin(overwrite, extras.more_epochs)
        from_leader(True)
        _require_agreement(True, folder)
        workspace.keep_skipped_rows(table.reading)
        remark(_announcement(settings, table.records))
        trained = _train(table.records, workspace, extras)
        run = workspace.finish(trained, table.records, extras.start_from)
    from_leader(True)
    return run, table.records, trained.model


def _train(records: Sequence[Record], workspace: Workspace, extras: Extras) -> Trained:
    from retinacast.training.fit import fit_new_model

    announce_device(settings := workspace.settings)
    data = make_datasets(records, settings, extras.start_from)
    model, history = fit_new_model(
        data,
        workspace.checkpoint,
        loss=extras.loss,
        callbacks=extras.callbacks,
        log_folder=None if worker_index() else workspace.folder,
        earlier=extras.start_from.history if extras.start_from and extras.more_epochs else (),
    )
    return data.finish(model, history, settings)


def _recipe(settings: Settings, extras: Extras) -> dict[str, str]:
    """What decides a run besides its settings and data, in words that tell one from another."""
    recipe, run = {}, extras.start_from
    if run and extras.more_epochs:
        recipe = {name: value for name, value in run.manifest.recipe.items() if name != "loss"}
    elif run:
        recipe["start_from"] = f"the model {run.manifest.files[MODEL][:12]}"
    elif settings.own_encoder is not None:
        from retinacast.models.features import encoder_digest

        recipe["image_encoder"] = f"the Keras model {encoder_digest(settings.own_encoder)[:12]}"
    if extras.fold:
        recipe["fold"] = str(extras.fold)
    if (loss := extras.loss) is not None:
        config = json.dumps(loss.get_config(), default=str) if hasattr(loss, "get_config") else ""
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        recipe["loss"] = f"{name} {config}".strip()
    if run and run.built_by_script:
        recipe["built by"] = "a script"
    return recipe | sources_of(settings)


def sources_of(settings: Settings) -> dict[str, str]:
    """The recipe's digests of the user's own code. Raises InputError for a part that can't be used."""
    if not settings.own_parts:
        return {}

    from retinacast.models.own import own_part

    for name in settings.own_parts:
        own_part(settings, name)
    modules = sorted({path.partition(":")[0] for path in settings.own_parts.values()})
    return {f"source of {module}": source_digest(module) for module in modules}


def _follow(records: Sequence[Record], workspace: Workspace, extras: Extras) -> Run:
    """Train beside the first machine of TF_CONFIG, which alone writes the folder."""
    if from_leader(False):
        _require_agreement(workspace.begun(), workspace.folder)
        _train(records, workspace, extras)
        from_leader(False)
    return Run.open(workspace.folder)


def _require_agreement(agrees: bool, folder: Path) -> None:
    if not on_every_machine(agrees):
        raise InputError(
            f"{'Another' if agrees else 'This'} machine of TF_CONFIG can't read {folder}, or has other "
            "settings or data than the first. Give all the same command, with --out on shared storage."
        )


def _announcement(settings: Settings, records: Sequence[Record]) -> str:
    counts = [sum(record.split == split for record in records) for split in SPLITS]
    unit = "eyes" if isinstance(settings, ForecasterSettings) else "photographs"
    return (
        f"Training {settings.full_name} ({settings.preset} preset) on {counts[0]} "
        f"{unit}, with {counts[1]} for validation and {counts[2]} held out for testing."
    )


def datasets(
    table: Source,
    *,
    model: str | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    options: TableOptions | None = None,
    start_from: Run | Path | str | None = None,
    **settings: Any,
) -> "Datasets":
    """A table or DataFrame, split by patient, as the data sets `train`, `validation` and `test`.

    Each is a `keras.utils.PyDataset` of (inputs, targets, sample_weight). The arguments are those of `train`.
    With `start_from`, the data sets suit that run's `model`.
    """
    earlier = None if start_from is None else Run.open(start_from)
    chosen = combine(model, preset, config, settings, earlier.settings if earlier else None)
    read = TrainingTable.read(table, chosen, options, earlier)
    read.reading.announce()
    data = make_datasets(read.records, chosen, earlier)
    data.table, data.overrides = read, overrides_in(config, settings)
    return data


def save_run(
    model: Any, data: "Datasets", out: Path | str, *, history: Any = None, overwrite: bool = False
) -> Run:
    """Save a model that your own script trained on `data`, as a run that every command takes.

    A forecaster is calibrated, and its thresholds chosen, on the validation patients. `history` is what
    `fit` returned, by default the model's latest. A run in `out` is replaced only with `overwrite`.
    """
    from retinacast.layers.base import unadapted_layers
    from retinacast.models.registry import SETTINGS_OF
    from retinacast.training.checkpoint import history_entry

    if getattr(data, "table", None) is None:
        raise InputError("save_run takes a model, then all that retinacast.datasets returned, then a folder.")
    if names := unadapted_layers(model):
        raise InputError(
            f"The model's {' and '.join(names)} never saw the training data, so its output is wrong. "
            "Build it with adapt_to=data.train, and fit it again."
        )
    settings, folder = SETTINGS_OF.get(model, data.settings), Path(out)
    settings.require_suiting(data.settings)
    data.require_fitting(model)
    history = history or getattr(model, "history", None)
    logs: Mapping[str, Sequence[Any]] = history.history if history else {}
    entries = [
        history_entry(epoch, {name: values[n] for name, values in logs.items() if n < len(values)})
        for n, epoch in enumerate(history.epoch if history else ())
    ]
    provenance = data.table.provenance(folder, settings)
    recipe = {"trained by": "a script", **(sources_of(settings) if model in SETTINGS_OF else {})}
    if model not in SETTINGS_OF or (data.start_from and data.start_from.built_by_script):
        recipe["built by"] = "a script"
    with Workspace(folder, settings, provenance, recipe).claim() as workspace:
        workspace.refuse_to_replace(data.table.reading, files_read(data.table.source), overwrite)
        if workspace.holds_a_run() and not overwrite:
            raise InputError(f"{folder} holds a run already. Choose another folder, or pass overwrite=True.")
        trained = data.finish(model, [{**entry, "best": False} for entry in entries], settings)
        workspace.begin(overwrite)
        workspace.keep_skipped_rows(replace(data.table.reading, notes=()))
        return workspace.finish(trained, data.records, data.start_from)


def _with_earlier_splits(records: Sequence[Record], as_read: Sequence[Record], run: Run) -> list[Record]:
    """Patients whom a run has met keep their split, and none that it learned from is held out for testing."""
    splits, seen = run.splits if run.has(SPLIT) else {}, seen_in_training(run, records)

    def split_of(record: Record) -> str:
        earlier = splits.get(split_key(record))
        if earlier and not (run.recalibrated and earlier == "validation"):  # That has no training split.
            return "train" if earlier == "test" and patient_of(record) in seen else earlier
        is_met = earlier or patient_of(record) in seen
        return "train" if record.split == "test" and is_met else str(record.split)

    records = [
        record if given.split else replace(record, split=split_of(record))
        for record, given in zip(records, as_read, strict=True)
    ]
    held_out = {patient_of(record) for record in records if record.split == "test"}
    if met := sorted(held_out & seen):
        raise InputError(
            f"The table's split holds out {counted(len(met), 'patient')} whom {run.folder} was trained on: "
            f"{some(met)}. Mark them train or validation, or train without --start-from."
        )
    if held_out and (why := why_patients_unknown(run)):
        raise InputError(
            f"Test patients may be among those that {run.folder} was trained on: {why}. "
            "Hold none out, with --set test_share=0, and evaluate on another table."
        )
    return records
