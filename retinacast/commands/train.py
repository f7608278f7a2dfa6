"""From a table to a saved run."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retinacast.commands.datasets import TrainingTable
from retinacast.commands.tasks import TASKS
from retinacast.console import remark
from retinacast.data.records import SPLITS
from retinacast.data.sources import Source, path_of
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.runs import Run, Trained
from retinacast.runs.provenance import Record
from retinacast.runs.run import MODEL
from retinacast.runs.seen import digests_kept
from retinacast.runs.workspace import Workspace, claim, complete_more_epochs
from retinacast.settings import Settings, combine
from retinacast.settings.precision import settled
from retinacast.training.devices import (
    announce_device,
    from_leader,
    on_every_machine,
    strategy_for,
    worker_index,
)


@dataclass(frozen=True)
class Extras:
    """What a training is given besides its settings. It may add `more_epochs` to `start_from`."""

    callbacks: Sequence[Any] = ()
    loss: Any = None
    start_from: Run | None = None
    more_epochs: int = 0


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
        start_from: a run whose weights and settings to start from.
        more_epochs: train the finished run in `out` for this many more epochs.
        settings: single settings to override. `image_encoder` may be a Keras model.
    """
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
        out = Path("runs", f"{path.absolute().stem if path else 'dataframe'}-{chosen.model}")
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
    settings = settled(settings)
    table = TrainingTable.read(source, settings, options, extras.start_from)
    if worker_index() is not None:
        strategy_for(settings)
    plan = folder, settings, table.provenance(folder, settings), _recipe(settings, extras)
    if worker_index():
        return _follow(table.records, Workspace(*plan), extras), table.records, None
    with claim(*plan) as workspace:
        if extras.more_epochs:
            workspace.require_same_but_for_epochs()
        elif not overwrite and workspace.already_finished():
            remark(f"{folder} already holds this run. Use --overwrite to train it again.")
            from_leader(False)
            return Run.open(folder), table.records, None
        workspace.refuse_to_replace(TASKS[settings.task].further_files, table.files(), overwrite)
        workspace.begin(overwrite, extras.more_epochs)
        from_leader(True)
        _require_agreement(True, folder)
        workspace.keep_skipped_rows(table.reading)
        remark(_announcement(settings, table.records))
        trained = _train(table.records, workspace, extras)
        run = workspace.finish(trained, table.records)
    from_leader(True)
    return run, table.records, trained.model


def _train(records: Sequence[Record], workspace: Workspace, extras: Extras) -> Trained:
    from retinacast.training.logs import log_callbacks  # A mistake in the table should not wait for Keras.

    announce_device(settings := workspace.settings)
    earlier = extras.start_from.history if extras.start_from and extras.more_epochs else ()
    logs = [] if worker_index() else log_callbacks(settings, workspace.folder)
    data = TASKS[settings.task].datasets(records, settings, extras.start_from)
    trained = data.train_new_model(
        workspace.checkpoint, loss=extras.loss, callbacks=[*extras.callbacks, *logs], earlier=earlier
    )
    return replace(trained, files=trained.files | digests_kept(extras.start_from))


def _recipe(settings: Settings, extras: Extras) -> dict[str, str]:
    """What decides a run besides its settings and data, in words that tell one from another."""
    recipe, run = {}, extras.start_from
    if run and extras.more_epochs:
        recipe = {name: value for name, value in run.manifest.recipe.items() if name != "loss"}
    elif run:
        recipe["start_from"] = f"the model {run.manifest.files[MODEL][:12]}"
    elif settings.own_encoder is not None:
        from retinacast.features import encoder_digest

        recipe["image_encoder"] = f"the Keras model {encoder_digest(settings.own_encoder)[:12]}"
    if (loss := extras.loss) is not None:
        config = json.dumps(loss.get_config(), default=str) if hasattr(loss, "get_config") else ""
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        recipe["loss"] = f"{name} {config}".strip()
    return recipe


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
    return (
        f"Training {settings.model} ({settings.preset} preset) on {counts[0]} {TASKS[settings.task].unit}, "
        f"with {counts[1]} for validation and {counts[2]} held out for testing."
    )
