"""From a sweep's predictions to what results.json holds: choices, scores, differences, figures and notes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

from retinacast.data.photographs.reading import read_photograph
from retinacast.errors import InputError
from retinacast.experiments.sweeps.experiment import TASKS, Experiment, ExperimentRow, Metric, point_name
from retinacast.experiments.sweeps.plan import PlannedRow, PlannedRun, Request
from retinacast.experiments.sweeps.scores import SCORERS, Predictions, load_predictions
from retinacast.forecasting.predictions import next_visits
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.pages import embed_image
from retinacast.runs import Run
from retinacast.version import __version__

_EXAMPLES, _EXAMPLE_PIXELS = 4, 256
_PROTOCOLS = {
    "visits": "Each forecast of the next visit is scored once.",
    "clips": "Forecasts are pooled over overlapping clips of six visits.",
    "fourth-visit": "In each clip of six visits, the first four forecast the fifth or the sixth.",
}


class About(NamedTuple):
    """What a sweep was given, besides its file. `own_split` says whether the data brings its split.

    `clips` counts the data's clips of six visits, and `own_clips` says whether it brings them too.
    """

    name: str
    data: str
    simulated: bool
    own_split: bool
    overrides: Mapping[str, Any]
    clips: int = 0
    own_clips: bool = False


class Line(NamedTuple):
    """A line of a table."""

    name: str
    row: PlannedRow
    predictions: Predictions


def selected(experiment: Experiment, points: Sequence[PlannedRow], own_split: bool) -> list[PlannedRow]:
    """A row for each of the file's, with the runs of its best point of the grid.

    Each split has its own choice, since one split's validation patients are another's test patients.
    """
    rows = []
    for group in dict.fromkeys(point.row.group for point in points):
        own = [point for point in points if point.row.group == group]
        skipped = next((point.skipped for point in own if point.skipped), "")
        splits: dict[object, dict[int, list[PlannedRun]]] = defaultdict(lambda: defaultdict(list))
        for place, point in enumerate([] if skipped else own):
            for run in point.runs:
                split = run.fold.number if run.fold else None if own_split else run.settings.seed
                splits[split][place].append(run)
        runs = []
        for candidates in splits.values():
            merits = {
                place: statistics.fmean(_merit(run, str(experiment.select)) for run in each)
                for place, each in candidates.items()
                if all(run.is_finished for run in each)
            }
            best = max(merits, key=merits.__getitem__, default=0)
            runs += [replace(run, requests=own[best].requests) for run in candidates[best] if merits]
        row = ExperimentRow(group or "base", group, {}, own[0].row.overrides)
        rows.append(replace(own[0], row=row, runs=runs, skipped=skipped))
    return rows


def _merit(run: PlannedRun, select: str) -> float:
    """The validation score, with the sign that makes more better."""
    task, name = run.settings.task, select.removeprefix("val_")
    if name not in TASKS[task].metrics:
        return -next(entry["val_loss"] for entry in Run.open(run.folder).history if entry["best"])
    table = _joined([run], run.requests[0])
    estimates = Predictions({0: table}, SCORERS[task].column, task, [name]).estimates(name)
    if not estimates or estimates[0].value is None:
        reason = estimates[0].note if estimates else "it has no such predictions"
        raise InputError(f"select: {select} is undefined for {run.title}: {reason}. Choose by another score.")
    return TASKS[task].metrics[name].sign * estimates[0].value


def results_of(
    about: About,
    experiment: Experiment,
    rows: Sequence[PlannedRow],
    points: Sequence[PlannedRow],
    failures: Mapping[str, str],
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The results, and all test predictions. `rows` are tested, and a grid's `points` are validated."""
    task = rows[0].settings[0].task
    known, metrics = TASKS[task].metrics, list(experiment.metrics or TASKS[task].usual_metrics)
    criterion = [name] if (name := str(experiment.select).removeprefix("val_")) in known else []
    validated = list(dict.fromkeys([*criterion, *metrics]))

    def line_of(row: PlannedRow, request: Request | None, wanted: Sequence[str]) -> Line:
        tables = {seed: _joined(runs, request) for seed, runs in _whole_seeds(row, experiment).items()}
        name = f"{row.row.name} (SEES THE FUTURE)" if any(row.values("sees_future")) else row.row.name
        return Line(name, row, Predictions(tables, SCORERS[task].column, task, wanted))

    lines = [line_of(row, None, [*metrics, *experiment.differences]) for row in rows]
    tables = [t.assign(row=line.name, seed=s) for line in lines for s, t in line.predictions.tables.items()]
    if experiment.controls:
        lines += _controls(lines[0], task, [*metrics, *experiment.differences])
    entries = [_entry(line, experiment, metrics) for line in lines]
    if experiment.figure:
        runs = [run for own in _whole_seeds(rows[0], experiment).values() for run in own]
        for entry, run in zip(entries[0]["runs"], runs, strict=True):
            entry |= _FIGURES[experiment.figure](run)
    failed = {run.title: run for row in (*points, *rows) for run in row.runs if not run.is_finished}
    results = {
        "name": about.name,
        "title": experiment.title or about.name,
        "retinacast": __version__,
        "data": about.data,
        "simulated": about.simulated,
        "seeds": [settings.seed for settings in rows[0].settings],
        "folds": experiment.folds,
        "select": experiment.select,
        "overrides": {name: _override(name, value, rows) for name, value in about.overrides.items()},
        "metrics": {name: known[name].heading for name in metrics},
        "columns": {name: known[name]._asdict() for name in (*validated, *experiment.differences)},
        "figure": experiment.figure,
        "paper": experiment.paper and experiment.paper.source,
        "rows": entries,
        "validation": [
            _entry(line_of(point, point.validation, validated), experiment, validated) | {"paper": {}}
            for point in points
        ],
        "differences": [
            {"row": line.name, "metric": name, **_difference(*found, known[name])}
            for name in experiment.differences
            for line in lines[1:]
            if (found := lines[0].predictions.minus(line.predictions, name))
        ],
        "failures": [
            {
                "row": run.row.name,
                "seed": run.settings.seed,
                "fold": run.fold and run.fold.number,
                "title": title,
                "cause": failures.get(run.name, "It left no predictions."),
                "log": str(run.log),
            }
            for title, run in failed.items()
        ],
    }
    predictions = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return results | {"notes": _notes(results, about, experiment, task)}, predictions


def _whole_seeds(row: PlannedRow, experiment: Experiment) -> dict[int, list[PlannedRun]]:
    """The runs of each seed that is finished. Without one of its folds, a seed would score other patients."""
    finished = [run for run in row.runs if run.is_finished]
    runs = {each.seed: [run for run in finished if run.settings.seed == each.seed] for each in row.settings}
    return {seed: own for seed, own in runs.items() if len(own) == (experiment.folds or 1)}


def _joined(runs: Sequence[PlannedRun], request: Request | None) -> pd.DataFrame:
    """The folds' predictions. Without a `request`, those that are scored."""
    tables = []
    for run in runs:
        table = load_predictions(run.file(request or run.requests[0]))
        tables.append(table.assign(fold=run.fold.number) if run.fold else table)
    return pd.concat(tables, ignore_index=True)


def _controls(first: Line, task: str, metrics: Sequence[str]) -> list[Line]:
    tables = first.predictions.tables
    lines = (
        Line(f"Control: {title[0].lower()}{title[1:]}", first.row, Predictions(tables, column, task, metrics))
        for name, title in SCORERS[task].control_titles().items()
        for column in [f"control_{name}"]
    )
    return [line for line in lines if any(len(line.predictions.rows(s, m)) for s in tables for m in metrics)]


def _entry(line: Line, experiment: Experiment, metrics: Sequence[str]) -> dict[str, Any]:
    settings, scorer = line.row.settings[0], line.predictions.scorer
    is_control = line.predictions.column != scorer.column
    runs: list[dict[str, Any]] = []
    for seed, own in _whole_seeds(line.row, experiment).items():
        scored = scorer.rows(line.predictions.tables[seed], "all")
        for run in own:
            rows = scored[scored.fold == run.fold.number] if run.fold else scored
            about = {"seed": seed, "fold": run.fold and run.fold.number, "run": run.name}
            counts = {"scored": len(rows), "positive": int(rows.label.sum()) if "label" in rows else None}
            runs.append(about | {"point": dict(run.row.point)} | counts)
    estimates = {name: line.predictions.estimates(name) for name in metrics}
    chosen = Counter(point_name(run["point"]) for run in runs if not (line.row.row.point or is_control))
    return {
        "name": line.name,
        "group": line.row.row.group,
        "point": dict(line.row.row.point),
        "chosen": "; ".join(
            name if len(chosen) == 1 else f"{name} ({count} runs)" for name, count in chosen.most_common()
        ),
        "model": _listed(line.row.values("model")),
        "preset": _listed(line.row.values("preset")),
        "encoder": "" if is_control else _listed(line.row.values("image_encoder")),
        "control": is_control,
        "sees_future": any(line.row.values("sees_future")) and not is_control,
        "threshold": {True: "validation", False: "half", None: None}[line.row.values("calibrate")[0]],
        "skipped": line.row.skipped,
        "seeds": list(line.predictions.tables),
        "scores": {
            name: _over_seeds(own, TASKS[settings.task].metrics[name]) for name, own in estimates.items()
        },
        "undefined": {name: e.note for name, own in estimates.items() for e in own if e.value is None},
        "paper": experiment.paper.rows.get(line.name, {}) if experiment.paper else {},
        "runs": runs,
    }


def _override(name: str, value: Any, rows: Sequence[PlannedRow]) -> str:
    """A file is given by its name, since the tables get shared."""
    shown = Path(str(value)).name if name.endswith("_file") else str(value)
    own = [each.row.name for each in rows if each.sets(name)]
    return f"{shown} (but for {'; '.join(own)})" if own else shown


def _scaled(value: float | None, metric: Metric) -> float | None:
    return 100 * value if metric.in_percent and value is not None else value


def _over_seeds(estimates: Sequence[Estimate], metric: Metric) -> dict[str, Any] | None:
    """The mean and sample standard deviation, or for one seed its 95% interval. None if undefined."""
    if not (defined := [each for each in estimates if each.value is not None]):
        return None
    values: list[Any] = [_scaled(each.value, metric) for each in defined]
    summary = {"mean": statistics.fmean(values), "sd": None, "low": None, "high": None, "values": values}
    if len(values) > 1:
        return summary | {"sd": statistics.stdev(values)}
    return summary | {"low": _scaled(defined[0].low, metric), "high": _scaled(defined[0].high, metric)}


def _difference(mean: Estimate, by_seed: Sequence[float], count: int, metric: Metric) -> dict[str, Any]:
    return {
        "difference": _scaled(mean.value, metric),
        "low": _scaled(mean.low, metric),
        "high": _scaled(mean.high, metric),
        "values": [_scaled(value, metric) for value in by_seed],
        "scored": count,
        "note": mean.note,
    }


def _training_curves(run: PlannedRun) -> dict[str, Any]:
    rocs: dict[str, Any] = {}
    for request in run.requests[1:3]:
        table, rocs[request.split] = next_visits(load_predictions(run.file(request))), None
        if table.label.nunique() == 2:
            false, true, _ = roc_curve(table.label, table.risk)
            auc = float(roc_auc_score(table.label, table.risk))
            rocs[request.split] = {"false": false.tolist(), "true": true.tolist(), "auc": auc}
    return {"roc": rocs, "history": Run.open(run.folder).history}


def _changes_in_risk(run: PlannedRun) -> dict[str, Any]:
    """Figure 6: the mean risk at each step, less that at the fifth visit's date."""
    changes = {}
    for label, table in load_predictions(run.file(run.requests[1])).groupby("label"):
        risks = table.groupby("step").risk.mean().to_numpy()
        name = "positive" if label else "negative"
        changes[name] = {"clips": len(table) // len(risks), "change": (risks - risks[0]).tolist()}
    return {"changes": changes}


def _time_matrices(run: PlannedRun) -> dict[str, Any]:
    layers = load_predictions(run.file(run.requests[1]))
    start = run.settings.model_dump(include={"initial_a", "initial_b", "delta_months"})
    learned = layers[["layer", "A", "B"]].to_dict("records")
    return {"time_matrix": start | {"longest_months": float(layers.longest_months[0]), "layers": learned}}


def _example_captions(run: PlannedRun) -> dict[str, Any]:
    """Figure 3. It has the pictures themselves, since results outlive the data's place."""
    table = load_predictions(run.file(run.requests[0]))
    chosen = table.iloc[np.random.default_rng(0).permutation(len(table))[:_EXAMPLES]]
    pictures = [embed_image(read_photograph(Path(p), _EXAMPLE_PIXELS), _EXAMPLE_PIXELS) for p in chosen.path]
    texts = chosen[["keywords", "reference", "caption"]].fillna("")
    return {"examples": texts.assign(image=pictures).to_dict("records")}


_FIGURES = {
    "training-curves": _training_curves,
    "horizons": _changes_in_risk,
    "time-matrix": _time_matrices,
    "captions": _example_captions,
}


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def _notes(results: Mapping[str, Any], about: About, experiment: Experiment, task: str) -> list[str]:
    """What a sweep says of its results."""
    rows, presets = results["rows"], _listed(row["preset"] for row in results["rows"])
    notes = [f"Data: {about.data}. Preset: {presets}. Seeds: {_listed(results['seeds'])}."]
    if results["overrides"]:
        notes[0] += f" With {_listed(f'{name}={value}' for name, value in results['overrides'].items())}."
    if experiment.paper:
        if about.simulated and experiment.tumor_cifar is None:
            notes.append("The data is simulated, so these results can't be compared with the paper's.")
        whose = "The paper's figures are those of" if experiment.paper.rows else "It follows the paper's"
        notes.append(f"{whose} {experiment.paper.source}.")
        if presets != "paper":
            notes[-1] += " Our models are not at the paper's size: that is the paper preset."
    notes += _notes_on_scores(results, about, experiment, task) + _notes_on_differences(results, about)
    notes += experiment.notes
    for reason in dict.fromkeys(row["skipped"] for row in rows if row["skipped"]):
        names = [row["name"] for row in rows if row["skipped"] == reason]
        notes.append(f"{'; '.join(names)} {'were' if names[1:] else 'was'} skipped: {reason}.")
    for cause in dict.fromkeys(each["cause"] for each in results["failures"]):
        titles = "; ".join(each["title"] for each in results["failures"] if each["cause"] == cause)
        notes.append(f"{titles}, FAILED and is left out: {cause}")
    return [*notes, "Research software, not a medical device."]


def _notes_on_scores(
    results: Mapping[str, Any], about: About, experiment: Experiment, task: str
) -> list[str]:
    rows, several = results["rows"], len(results["seeds"]) > 1
    spread = "the mean ± standard deviation over seeds" if several else "one seed's, with 95% intervals"
    tested = "the test split"
    if experiment.folds:
        tested = f"{experiment.folds} folds by patient, pooled. The table's own split, if any, is not used"
    elif several and not about.own_split:
        tested += ", which each seed draws anew"
    notes = [f"Scores are {spread}, on {tested}."]
    totals = [
        sum(run["scored"] for run in row["runs"] if run["seed"] == s) for row in rows for s in row["seeds"]
    ]
    if totals:
        span = f"{min(totals):,} to {max(totals):,}" if len(set(totals)) > 1 else f"{totals[0]:,}"
        notes[0] += f" A row scores {span} {SCORERS[task].unit}."
    if rows[0]["threshold"]:
        chosen = "chosen on validation patients"
        if half := [row["name"] for row in rows if row["threshold"] == "half" and not row["control"]]:
            chosen = "0.5" if len(half) == len(rows) else f"{chosen}, but is 0.5 for {_listed(half)}"
        notes.append(f"{_PROTOCOLS[experiment.protocol]} The threshold is {chosen}.")
    if about.clips:
        whose = "the data set's own folders" if about.own_clips else "every run of six visits"
        notes.append(f"The clips are {whose}: {about.clips:,} in all splits. The paper has 1,146 of SIGF's.")
    if experiment.select:
        notes.append(f"Each row's point of the grid was chosen by {experiment.select}, for each split apart.")
    elif experiment.grid:
        notes.append("To choose a point of the grid, use the key select: the best test score is optimistic.")
    if any(row["control"] for row in rows):
        notes.append("A control that needs a model or image features uses those of the first row.")
    reasons = [(name, why) for row in rows for name, why in row["undefined"].items()]
    reasons += [(each["metric"], each["note"]) for each in results["differences"] if each["low"] is None]
    taken = {each["metric"] for each in results["differences"]}
    reasons += [
        (name, "no two rows made such predictions") for name in experiment.differences if name not in taken
    ]
    blanks = (f"{results['columns'][name]['heading']}: {why.rstrip('.')}." for name, why in reasons)
    return [*notes, *(f"Left blank in {blank}" for blank in dict.fromkeys(blanks))]


def _notes_on_differences(results: Mapping[str, Any], about: About) -> list[str]:
    """The verdicts go by the first metric. A lead is claimed only where its interval leaves out zero."""
    if not (differences := results["differences"]):
        return []
    note = (
        "A difference is paired by patient, on the predictions that both rows made. Its 95% interval covers "
    )
    if len(results["seeds"]) == 1:
        note += "the choice of patients, but with one seed not the luck of training."
    else:
        varying = "the first weights and the order of examples"
        varying = varying if results["folds"] or about.own_split else f"the split, {varying}"
        note += f"the choice of patients and of seeds. Between seeds, {varying} vary."
    metric = results["columns"][name := differences[0]["metric"]]
    verdicts = defaultdict(list)
    for each in differences:
        if each["metric"] == name and each["low"] is not None and metric["sign"]:
            side = "ahead of" if metric["sign"] * each["difference"] > 0 else "behind"
            verdicts["not clearly different from" if each["low"] <= 0 <= each["high"] else side].append(
                each["row"]
            )
    return [
        note,
        *(f"By {metric['heading']}, the first row is {v}: {'; '.join(own)}." for v, own in verdicts.items()),
    ]
