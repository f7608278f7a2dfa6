"""From an experiment to the settings of each of its runs, checked before any work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retinacast.console import remark
from retinacast.data.text.glove import WHERE_TO_GET
from retinacast.errors import InputError, unknown_name
from retinacast.experiments.sweeps.experiment import SCORING_KEYS, Experiment, ExperimentRow, rows_of
from retinacast.experiments.sweeps.jobs import Scoring
from retinacast.experiments.sweeps.metrics import CAPTION_METRICS, FORECAST_METRICS
from retinacast.settings import CaptionerSettings, ForecasterSettings, Settings, preset_values, validate

_PRESETS = ("default", "paper", "small", "tumor-cifar")


@dataclass(frozen=True)
class PlannedRow:
    """A row's settings for each seed. `skipped` says why it can't be run, if it can't.

    With `either_precision`, its precision was `auto`, and another machine may have settled that otherwise.
    """

    row: ExperimentRow
    settings: Sequence[Settings]
    scoring: Scoring
    skipped: str = ""
    either_precision: bool = False

    def sets(self, name: str) -> bool:
        """Whether the row itself gives this setting, so that the command line can't."""
        return name in _for_preset(self.row.overrides, self.settings[0].preset)


def plan_rows(
    experiment: Experiment, preset: str | None, seeds: Sequence[int], overrides: Mapping[str, Any]
) -> list[PlannedRow]:
    """Later wins: the preset, the file's [settings], `overrides`, and last the row."""
    if "seed" in overrides:
        raise InputError("Give a sweep's seeds with --seeds.")
    rows, planned = rows_of(experiment), []
    for row in rows:
        try:
            planned.append(_planned(experiment, row, preset, seeds, overrides))
        except InputError as error:
            raise InputError(f"Row '{row.name}': {error}") from None
    if len({isinstance(each.settings[0], CaptionerSettings) for each in planned}) > 1:
        raise InputError("A sweep compares forecasters or captioners, and this one has both.")
    _check_names(experiment, planned)
    _warn_of_idle(planned, overrides)
    if experiment.controls:
        first = planned[0]
        controls = replace(first.row, name="Controls", group=first.row.name)
        planned.append(replace(first, row=controls, scoring=first.scoring._replace(protocol="controls")))
    return planned


def in_precision_begun(rows: Sequence[PlannedRow], begun: Callable[[Settings], bool]) -> Sequence[PlannedRow]:
    """Each row with `auto` in the precision that most of its runs have `begun` in.

    A row with none takes that of most of the sweep's runs, or else stays as planned.
    """

    def in_precision(row: PlannedRow, precision: str) -> PlannedRow:
        settings = [each.model_copy(update={"precision": precision}) for each in row.settings]
        return replace(row, settings=settings) if row.either_precision else row

    def runs_begun(plan: Sequence[PlannedRow]) -> int:
        open_rows = (row for row in plan if row.either_precision and not row.skipped)
        return sum(begun(each) for row in open_rows for each in row.settings)

    others = [[in_precision(row, precision) for row in rows] for precision in ("float32", "bfloat16")]
    usual = max(rows, *others, key=runs_begun)
    return [max(each, key=lambda row: runs_begun([row])) for each in zip(usual, *others, strict=True)]


def chosen_rows(planned: Sequence[PlannedRow], names: Sequence[str]) -> list[bool]:
    """Which rows `names` choose; with no names, all. A row's name chooses it at every point of the grid."""
    known = {name for each in planned for name in (each.row.name, each.row.group) if name}
    for name in names:
        if name not in known:
            raise unknown_name("row", name, known)
    chosen = [not names or each.row.name in names or each.row.group in names for each in planned]
    if planned[-1].scoring.protocol == "controls":
        chosen[-1] |= chosen[0]
    return chosen


def _planned(
    experiment: Experiment,
    row: ExperimentRow,
    preset: str | None,
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
) -> PlannedRow:
    base, own = experiment.settings, row.overrides
    preset = own.get("preset") or preset or overrides.get("preset") or base.get("preset", "default")
    values = {**_for_preset(base, preset), **overrides, **_for_preset(own, preset), "preset": preset}
    model = values.setdefault("model", "glim")
    scoring = {key: values.pop(key) for key in SCORING_KEYS if key in values}
    values = preset_values(model, preset) | values
    settings = [validate({**values, "seed": seed}) for seed in seeds]
    first, skipped = settings[0], ""
    if isinstance(first, CaptionerSettings) and first.keyword_encoder == "glove" and not first.glove_file:
        skipped = "GloVe's vectors are needed: --set glove_file=FILE, or for make GLOVE=FILE"
    elif isinstance(first, CaptionerSettings) and first.keyword_encoder != "glove":
        # So that finding GloVe's file later does not make new runs of the other rows.
        settings = [each.model_copy(update={"glove_file": ""}) for each in settings]
    elif isinstance(first, CaptionerSettings) and not Path(first.glove_file).expanduser().is_file():
        raise InputError(f"{first.glove_file} is not a file. {WHERE_TO_GET}.")
    return PlannedRow(row, settings, _scoring(experiment, first, scoring), skipped)


def _for_preset(values: Mapping[str, Any], preset: Any) -> dict[str, Any]:
    """The values, with those under `presets.<preset>` put over them."""
    by_preset = values.get("presets", {})
    if not isinstance(by_preset, dict) or not all(isinstance(each, dict) for each in by_preset.values()):
        raise InputError("presets must hold settings under a preset's name, as in presets.paper.epochs = 10.")
    for name in by_preset:
        if name not in _PRESETS:
            raise unknown_name("preset", name, _PRESETS)
    return {**{k: v for k, v in values.items() if k != "presets"}, **by_preset.get(str(preset), {})}


def _scoring(experiment: Experiment, settings: Settings, given: Mapping[str, Any]) -> Scoring:
    forecaster = isinstance(settings, ForecasterSettings)
    key = "visits_ahead" if forecaster else "beams"
    if wrong := sorted(given.keys() - {key}):
        raise InputError(f"{wrong[0]} does not apply to {settings.model}.")
    count = str(given.get(key, 1 if forecaster else 3))
    if not (count.isdecimal() and 1 <= int(count) <= (2 if forecaster else 64)):
        raise InputError(f"{key} must be a whole number from 1 to {2 if forecaster else 64}, and is {count}.")
    if experiment.figure and (experiment.figure == "captions") == forecaster:
        raise InputError(f"The figure '{experiment.figure}' can't be drawn for {settings.model}.")
    if not forecaster:
        return Scoring("captions", int(count))
    if experiment.protocol == "fourth-visit" and getattr(settings, "survival", False):
        raise InputError('protocol = "fourth-visit" scores labels on a day, and not conversions by then.')
    if int(count) > 1 and experiment.protocol != "fourth-visit":
        raise InputError('visits_ahead needs protocol = "fourth-visit".')
    if (int(count) > 1 or experiment.figure == "horizons") and not getattr(settings, "embeds_horizon", False):
        raise InputError(
            f"Only c-glim forecasts a label beyond the next visit, and the model is {settings.model}."
        )
    return Scoring(experiment.protocol, int(count), experiment.figure or "")


def _check_names(experiment: Experiment, planned: Sequence[PlannedRow]) -> None:
    known = CAPTION_METRICS if planned[0].scoring.of_captions else FORECAST_METRICS
    if known is FORECAST_METRICS and (experiment.controls or experiment.differences):
        raise InputError(
            "The keys controls and differences are for captioners. "
            'Give a forecaster\'s control a row, such as { model = "carry-forward" }.'
        )
    published = experiment.paper.rows if experiment.paper else {}
    named = [*(experiment.metrics or ()), *experiment.differences]
    for name in (*named, *(metric for row in published.values() for metric in row)):
        if name not in known:
            raise unknown_name("metric", name, known)
    for name in published:
        if name not in (names := [each.row.name for each in planned]):
            raise InputError(f"paper.rows: {unknown_name('row', name, names)}")


def _warn_of_idle(planned: Sequence[PlannedRow], overrides: Mapping[str, Any]) -> None:
    """An ablation of a setting that nothing reads would pass for one that costs nothing."""
    warnings = [
        f"{name} has no effect in the row '{each.row.group or each.row.name}', since {reason}"
        for each in planned
        for name, reason in each.settings[0].unused().items()
        if name in each.row.overrides
    ]
    for name in overrides:
        if all(each.sets(name) for each in planned):
            warnings.append(f"{name} has no effect, since every row sets it")
        elif own := [each.row.name for each in planned if each.sets(name)]:
            warnings.append(f"{name} has no effect in the rows that set it: {'; '.join(own)}")
        elif all(name in each.settings[0].unused() for each in planned):
            warnings.append(f"{name} has no effect, since {planned[0].settings[0].unused()[name]}")
    for warning in dict.fromkeys(warnings):
        remark(f"Warning: the setting {warning}.")
