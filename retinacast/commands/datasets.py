"""The first and last steps of a researcher's own training script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinacast.commands.tasks import TASKS
from retinacast.console import remark
from retinacast.data.sources import Source, path_of
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.skipped import photograph_paths
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.runs import Run
from retinacast.runs.provenance import Provenance, Record, describe, read_for, split_key
from retinacast.runs.run import SPLIT
from retinacast.runs.seen import digests_kept
from retinacast.runs.workspace import claim
from retinacast.settings import Settings, combine, overrides_in
from retinacast.settings.precision import settled

if TYPE_CHECKING:
    from retinacast.training.datasets import Datasets


@dataclass(frozen=True)
class TrainingTable:
    """A table as it was read, and its `records` with their splits."""

    source: Source
    options: TableOptions | None
    reading: Reading
    records: Sequence[Record]

    @classmethod
    def read(
        cls, source: Source, settings: Settings, options: TableOptions | None, start_from: Run | None = None
    ) -> "TrainingTable":
        reading = read_for(settings, source, options)
        records = assign_splits(
            reading.records, settings.validation_share, settings.test_share, settings.seed
        )
        if start_from:
            records = _with_earlier_splits(records, reading.records, start_from)
        TASKS[settings.task].check(records, settings)
        return cls(source, options, reading, records)

    def provenance(self, folder: Path, settings: Settings) -> Provenance:
        return describe(self.source, self.options, self.reading.records, folder, settings)

    def files(self) -> list[Path]:
        return [*filter(None, [path_of(self.source)]), *photograph_paths(self.reading)]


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
    data = TASKS[chosen.task].datasets(read.records, chosen, earlier)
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
    from retinacast.training.history import history_entry

    if getattr(data, "table", None) is None:
        raise InputError("save_run takes a model, then all that retinacast.datasets returned, then a folder.")
    if names := unadapted_layers(model):
        raise InputError(
            f"The model's {' and '.join(names)} never saw the training data, so its output is wrong. "
            "Build it with adapt_to=data.train, and fit it again."
        )
    settings, folder = settled(data.matching(SETTINGS_OF.get(model, data.settings)), "float32"), Path(out)
    data.require_fitting(model)
    history = history or getattr(model, "history", None)
    logs: Mapping[str, Sequence[Any]] = history.history if history else {}
    entries = [
        history_entry(epoch, {name: values[n] for name, values in logs.items() if n < len(values)})
        for n, epoch in enumerate(history.epoch if history else ())
    ]
    provenance = data.table.provenance(folder, settings)
    with claim(folder, settings, provenance, {"trained by": "a script"}) as workspace:
        workspace.refuse_to_replace(TASKS[settings.task].further_files, data.table.files(), overwrite)
        if workspace.holds_a_run() and not overwrite:
            raise InputError(f"{folder} holds a run already. Choose another folder, or pass overwrite=True.")
        trained = data.finish(model, settings, [{**entry, "best": False} for entry in entries])
        trained = replace(trained, files=trained.files | digests_kept(data.start_from))
        workspace.begin(overwrite)
        workspace.keep_skipped_rows(replace(data.table.reading, notes=()))
        return workspace.finish(trained, data.records)


def _with_earlier_splits(records: Sequence[Record], as_read: Sequence[Record], run: Run) -> list[Record]:
    """Patients whom a run has met keep their split, or it would be tested on those that it learned from."""
    if not (run.folder / SPLIT).exists():
        remark(f"Warning: {run.folder} has no {SPLIT}, so patients that it trained on may be held out here.")
        return list(records)

    def split_of(record: Record) -> str:
        earlier = run.splits.get(split_key(record), record.split)
        if run.recalibrated and earlier == "validation":  # It had no training split.
            return "validation" if record.split == "validation" else "train"
        return earlier

    records = [
        record if given.split else replace(record, split=split_of(record))
        for record, given in zip(records, as_read, strict=True)
    ]
    if met := {split_key(r) for r in records if r.split == "test" != run.splits.get(split_key(r), "test")}:
        remark(
            f"Warning: the table holds out {counted(len(met), 'patient')} whom {run.folder} met in training, "
            "going by their ids. If they are the same people, the test scores are too good."
        )
    return records
