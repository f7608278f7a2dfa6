"""From an experiment to its runs: each one's settings, name and predictions, checked before any work."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from retinacast.commands.train import Fold, sources_of
from retinacast.console import remark
from retinacast.data.objectives import objective_of
from retinacast.data.text.glove import WHERE_TO_GET
from retinacast.errors import InputError, unknown_name
from retinacast.experiments.sweeps.experiment import TASKS, Experiment, ExperimentRow, rows_of
from retinacast.files import digest_of, file_digest
from retinacast.parts import import_named
from retinacast.settings import ForecasterSettings, Settings, preset_values, validate
from retinacast.settings.encoders import FILE_SETTINGS, weights_digest

_PRESETS = ("default", "paper", "small", "tumor-cifar")
# A captioner's loss ignores the first. The others change what is measured: unknown words are easy to guess.
_NOT_BY_CAPTIONS_LOSS = {"beams", "loss", "text", "slots", "max_words", "min_word_count", "min_word_patients"}


class Request(NamedTuple):
    """A table to get from a trained run. `number` is the visits ahead of a forecast, or a caption's beams."""

    protocol: str
    number: int = 1
    split: str = "test"


@dataclass(frozen=True)
class PlannedRun:
    """`name` is a digest of the settings and the data, so that equal trainings are one run in every sweep.

    `requests` are the tables that its `row` needs. `fingerprint` and `sources` are of the data and own code.
    """

    out: Path
    name: str
    settings: Settings
    fold: Fold | None
    row: ExperimentRow
    requests: tuple[Request, ...]
    fingerprint: str
    sources: tuple[tuple[str, str], ...]

    @property
    def title(self) -> str:
        title = f"{self.row.name}, seed {self.settings.seed}"
        return f"{title}, fold {self.fold.number}" if self.fold else title

    @property
    def folder(self) -> Path:
        return self.out / "runs" / self.name

    @property
    def log(self) -> Path:
        return self.out / "jobs" / self.name / "log.txt"

    @property
    def is_trained(self) -> bool:
        return (self.folder / "run.json").is_file()

    def file(self, request: Request) -> Path:
        """The name has a digest of the trained run, so a run that is trained again gets new predictions."""
        parts = (*request, file_digest(self.folder / "run.json")[:8])
        return self.log.with_name(f"{'-'.join(map(str, parts))}.json")

    @property
    def is_finished(self) -> bool:
        return self.is_trained and all(self.file(request).is_file() for request in self.requests)


@dataclass(frozen=True)
class PlannedRow:
    """A row's settings for each seed, and once the data is known its `runs`, for each seed and fold.

    The first of `requests` is scored, and the others are for the figure. `skipped` says why it is not run.
    """

    row: ExperimentRow
    settings: Sequence[Settings]
    requests: tuple[Request, ...]
    skipped: str = ""
    runs: Sequence[PlannedRun] = ()

    @property
    def validation(self) -> Request:
        """What is scored, but on the validation patients."""
        protocol, number, _ = self.requests[0]
        return Request("captions" if protocol == "controls" else protocol, number, "validation")

    def values(self, name: str) -> list[Any]:
        """A setting in each run, or None if the model lacks it. With `select`, these are the chosen ones."""
        return [getattr(each, name, None) for each in [run.settings for run in self.runs] or self.settings]

    def sets(self, name: str) -> bool:
        """Whether the row itself gives this setting, so that the command line can't."""
        return name in _for_preset(self.row.overrides, self.settings[0].preset)


def plan_rows(
    experiment: Experiment,
    preset: str | None,
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
    folder: Path | None = None,
) -> list[PlannedRow]:
    """Later wins: the preset, the file's [settings], `overrides`, and the row. `folder` is the file's."""
    if experiment.folds and "test_share" in overrides:
        raise InputError("With folds every patient is tested once, so remove --set test_share.")
    if "seed" in overrides:
        raise InputError("Give a sweep's seeds with --seeds.")
    rows: list[PlannedRow] = []
    for row in rows_of(experiment):
        try:
            is_first = not rows or bool(experiment.select and row.group == rows[0].row.group)
            rows.append(_planned(experiment, row, preset, seeds, overrides, is_first))
            import_named(rows[-1].settings[0].own_parts, folder)
            sources_of(rows[-1].settings[0])  # A wrong part is refused now, and not in its run.
        except InputError as error:
            raise InputError(f"Row '{row.name}': {error}") from None
    if len({each.settings[0].task for each in rows}) > 1:
        raise InputError("A sweep compares forecasters or captioners, and this one has both.")
    _require_known_names(experiment, rows)
    _require_effects(rows, overrides)
    return rows


def with_runs(
    row: PlannedRow, experiment: Experiment, fingerprint: str, folds: Sequence[Fold], out: Path
) -> PlannedRow:
    """`fingerprint` is that of the data, as the row's model reads it."""
    files = [weights_digest(getattr(row.settings[0], name, "")) for name in FILE_SETTINGS]
    requests = () if experiment.select else row.requests  # Only the chosen point needs them.
    requests += (row.validation,) if experiment.grid else ()
    runs, sources = [], tuple(sources_of(row.settings[0]).items())
    parts: Sequence[Fold | None] = folds if folds else (None,)
    for settings, fold in itertools.product(row.settings, parts):
        digest = digest_of(
            sorted(settings.model_dump(mode="json").items()), fingerprint, files, str(fold), *sources
        )
        name = f"{settings.short_name}-{digest[:12]}"
        runs.append(PlannedRun(out, name, settings, fold, row.row, requests, fingerprint, sources))
    return replace(row, runs=runs)


def only_chosen(rows: Sequence[PlannedRow], names: Sequence[str]) -> list[PlannedRow]:
    """Skip the rows that `names` leave out, unless they are finished, so that a table can be filled in parts.

    A row's name chooses it at every point of the grid, and no names choose all.
    """
    known = {name for each in rows for name in (each.row.name, each.row.group) if name}
    if unknown := [name for name in names if name not in known]:
        raise unknown_name("row", unknown[0], known)

    def stays(each: PlannedRow) -> bool:
        is_finished = each.runs and all(run.is_finished for run in each.runs)
        return bool(not names or each.skipped or is_finished or {each.row.name, each.row.group} & set(names))

    return [each if stays(each) else replace(each, skipped="not chosen with --row", runs=()) for each in rows]


def local_files(settings: Settings) -> list[Path]:
    """The files of weights or word vectors that the settings name."""
    values = (getattr(settings, name, "") for name in FILE_SETTINGS)
    paths = [Path(value).expanduser() for value in values if weights_digest(value)]
    return [file for path in paths for file in (path, *path.glob("[!.]*")) if file.is_file()]


def _planned(
    experiment: Experiment,
    row: ExperimentRow,
    preset: str | None,
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
    is_first: bool,
) -> PlannedRow:
    base = experiment.settings
    preset = row.overrides.get("preset") or preset or overrides.get("preset") or base.get("preset", "default")
    given = {**_for_preset(base, preset), **overrides, **_for_preset(row.overrides, preset), "preset": preset}
    values = preset_values(given.setdefault("model", "glim"), preset)
    numbers = {task.number: given.pop(task.number) for task in TASKS.values() if task.number in given}
    # A setting that the model does not read would only give the same run another name.
    unused = validate(values | given).unused()
    values = values | {name: value for name, value in given.items() if name not in unused}
    settings = [validate({**values, "seed": seed}) for seed in seeds]

    skipped = ""
    if values.get("keyword_encoder") == "glove":
        if not (glove := values.get("glove_file")):
            skipped = "GloVe's vectors are needed: --set glove_file=FILE, or for make GLOVE=FILE"
        elif not Path(glove).expanduser().is_file():
            raise InputError(f"{glove} is not a file. {WHERE_TO_GET}.")
    return PlannedRow(row, settings, _requests(experiment, settings[0], numbers, is_first), skipped)


def _for_preset(values: Mapping[str, Any], preset: Any) -> dict[str, Any]:
    """The values, with those under `presets.<preset>` put over them."""
    by_preset = values.get("presets", {})
    if not isinstance(by_preset, dict) or not all(isinstance(each, dict) for each in by_preset.values()):
        raise InputError("presets must have settings under a preset's name, as in presets.paper.epochs = 10.")
    for name in by_preset:
        if name not in _PRESETS:
            raise unknown_name("preset", name, _PRESETS)
    return {**{k: v for k, v in values.items() if k != "presets"}, **by_preset.get(str(preset), {})}


def _requests(
    experiment: Experiment, settings: Settings, numbers: Mapping[str, Any], is_first: bool
) -> tuple[Request, ...]:
    """The figure and the controls are those of the first row."""
    task = TASKS[settings.task]
    if wrong := sorted(numbers.keys() - {task.number}):
        raise InputError(f"{wrong[0]} does not apply to {settings.model}.")
    text = str(numbers.get(task.number, task.usual_number))
    if not (text.isdecimal() and 1 <= (number := int(text)) <= task.largest_number):
        raise InputError(f"{task.number} must be a whole number from 1 to {task.largest_number}, not {text}.")
    figure = experiment.figure if is_first else None
    if figure and figure not in task.figures:
        raise InputError(f"The figure '{figure}' can't be drawn for {settings.model}.")
    if not isinstance(settings, ForecasterSettings):
        return (Request("controls" if experiment.controls and is_first else "captions", number),)

    objective = objective_of(settings)
    if number > 1 and experiment.protocol != "fourth-visit":
        raise InputError('visits_ahead needs protocol = "fourth-visit".')
    if (experiment.protocol == "fourth-visit" or figure == "horizons") and objective.cumulative:
        raise InputError("The fifth and sixth visits are scored by their labels, and not by conversions.")
    if (number > 1 or figure == "horizons") and not objective.dated:
        raise InputError(f"Only c-glim forecasts a label beyond the next visit, not {settings.model}.")
    if figure == "time-matrix" and (
        "initial_a" in settings.unused() or settings.own_parts.keys() & {"model", "attention_layer"}
    ):
        raise InputError("The figure 'time-matrix' draws Eq. 6, so it needs our time-sensitive attention.")
    scored = Request(experiment.protocol, number)
    if figure == "training-curves":
        return scored, scored._replace(split="train"), scored._replace(split="validation")
    return (scored, Request(figure)) if figure else (scored,)


def _require_known_names(experiment: Experiment, rows: Sequence[PlannedRow]) -> None:
    task = TASKS[rows[0].settings[0].task]
    names = [each.row.group if experiment.select else each.row.name for each in rows]
    published = experiment.paper.rows if experiment.paper else {}
    metrics = [*(experiment.metrics or ()), *experiment.differences]
    if select := experiment.select:
        choices = {"val_loss", *(f"val_{name}" for name, metric in task.metrics.items() if metric.sign)}
        if select not in choices:
            raise InputError(f"select: {unknown_name('validation score', select, choices)}")
        if (criterion := select.removeprefix("val_")) in task.metrics:
            metrics.append(criterion)
        elif unfit := sorted(experiment.grid.keys() & _NOT_BY_CAPTIONS_LOSS):
            raise InputError(f"select: val_loss can't compare values of {unfit[0]}. Choose by another score.")
    for name in (*metrics, *(metric for row in published.values() for metric in row)):
        if name not in task.metrics:
            raise unknown_name("metric", name, task.metrics)
        if task.metrics[name].score == "auc_within_folds" and not experiment.folds:
            raise InputError(f"The metric {name} needs folds.")
    for name in published:
        if name not in names:
            raise InputError(f"paper.rows: {unknown_name('row', name, names)}")


def _require_effects(rows: Sequence[PlannedRow], overrides: Mapping[str, Any]) -> None:
    """An ablation of a setting that nothing reads would pass for a change that costs nothing."""
    unused = [each.settings[0].unused() for each in rows]
    for each, reasons in zip(rows, unused, strict=True):
        for name in _for_preset(each.row.overrides, each.settings[0].preset).keys() & reasons.keys():
            if name not in each.row.point or all(name in others for others in unused):
                raise InputError(
                    f"Row '{each.row.name}': {name} has no effect, since {reasons[name]}. Remove it."
                )
    for name in overrides:
        if all(each.sets(name) for each in rows):
            raise InputError(f"--set {name} has no effect, since every row sets it. Change the file instead.")
        if all(name in reasons for reasons in unused):
            remark(f"The setting {name} has no effect, since {unused[0][name]}.")
