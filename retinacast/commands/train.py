"""From a table to a saved run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retinacast.console import remark
from retinacast.data.records import SPLITS
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.forecasting.cohort import training_clips
from retinacast.runs import Run, Trained
from retinacast.runs.provenance import Record, describe, read_for
from retinacast.runs.workspace import Workspace, claim
from retinacast.settings import CaptionerSettings, ForecasterSettings, Settings, combine
from retinacast.training.devices import from_leader, on_every_machine, strategy_for, worker_index


def train(
    table: Path | str,
    out: Path | str | None = None,
    *,
    model: str | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    options: TableOptions | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train a model on a table, and save the run in `out` (by default runs/<table>-<model>).

    `model` is "glim" and `preset` is "default" unless they, or the TOML file `config`, say otherwise.
    Further keyword arguments override single settings. The same call again resumes a training that was
    stopped, or returns the finished run. A different run in `out` is replaced only with `overwrite`.
    """
    return train_with(combine(model, preset, config, settings), Path(table), out, options, overwrite)


def train_with(
    settings: Settings,
    table: Path,
    out: Path | str | None = None,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> Run:
    folder = Path(out) if out is not None else Path("runs", f"{table.absolute().stem}-{settings.model}")
    return train_and_keep(settings, table, folder, options, overwrite)[0]


def train_and_keep(
    settings: Settings, table: Path, folder: Path, options: TableOptions | None, overwrite: bool = False
) -> tuple[Run, Sequence[Record], Any]:
    """The run, its records with their splits, and its Keras model if that was trained just now."""
    reading = read_for(settings, table, options)
    records = assign_splits(reading.records, settings.validation_share, settings.test_share, settings.seed)
    if isinstance(settings, ForecasterSettings):
        training_clips(records, settings)
    if worker_index() is not None:
        strategy_for(settings)
    data = describe(table, options, reading.records, folder, settings)
    if worker_index():
        return _follow(records, Workspace(folder, settings, data)), records, None
    with claim(folder, settings, data) as workspace:
        if not overwrite and workspace.already_finished():
            remark(f"{folder} already holds this run. Use --overwrite to train it again.")
            from_leader(False)
            return Run.open(folder), records, None
        workspace.begin(overwrite)
        from_leader(True)
        _require_agreement(True, folder)
        reading.announce(workspace.skipped_rows)
        remark(_plan(settings, records))
        trained = _train(records, settings, workspace.checkpoint)
        run = workspace.finish(trained, records)
    from_leader(True)
    return run, records, trained.model


def _follow(records: Sequence[Record], workspace: Workspace) -> Run:
    """Train beside the first machine of TF_CONFIG, which alone writes the folder."""
    if from_leader(False):
        _require_agreement(workspace.begun(), workspace.folder)
        _train(records, workspace.settings, workspace.checkpoint)
        from_leader(False)
    return Run.open(workspace.folder)


def _require_agreement(agrees: bool, folder: Path) -> None:
    if not on_every_machine(agrees):
        raise InputError(
            f"{'Another' if agrees else 'This'} machine of TF_CONFIG can't read {folder}, or has other "
            "settings or data than the first. Give all the same command, with --out on shared storage."
        )


def _train(records: Sequence[Record], settings: Settings, checkpoint: Path) -> Trained:
    # These import TensorFlow, which a mistake in the table or the settings should not wait for.
    if isinstance(settings, CaptionerSettings):
        from retinacast.captioning.training import train_captioner

        return train_captioner(records, settings, checkpoint)
    from retinacast.forecasting.training import train_forecaster

    assert isinstance(settings, ForecasterSettings)
    return train_forecaster(records, settings, checkpoint)


def _plan(settings: Settings, records: Sequence[Record]) -> str:
    counts = [sum(record.split == split for record in records) for split in SPLITS]
    unit = "eyes" if isinstance(settings, ForecasterSettings) else "photographs"
    return (
        f"Training {settings.model} ({settings.preset} preset) on {counts[0]} {unit}, "
        f"with {counts[1]} for validation and {counts[2]} held out for testing."
    )
