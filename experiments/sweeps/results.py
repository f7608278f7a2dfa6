"""A sweep's scores over seeds, with the numbers of its figure and its notes: what results.json holds."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

from retinacast.data.photographs.reading import read_photograph
from retinacast.experiments.sweeps.experiment import TASKS, Experiment
from retinacast.experiments.sweeps.plan import PlannedRow, PlannedRun
from retinacast.experiments.sweeps.scores import SCORERS, load_predictions, paired_difference, scores_of
from retinacast.forecasting.evaluate import next_visits
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.pages import embed_image
from retinacast.runs import Run
from retinacast.version import __version__

_EXAMPLES, _EXAMPLE_PIXELS = 4, 256
_PROTOCOLS = {
    "visits": "Each forecast of the next visit is scored once.",
    "clips": "Forecasts are pooled over overlapping clips of six visits, as in the paper.",
    "fourth-visit": "In each clip of six visits, the first four forecast the fifth or the sixth.",
}


class About(NamedTuple):
    """What a sweep was given, besides its file. `own_split` says whether the data brings its split."""

    name: str
    data: str
    simulated: bool
    own_split: bool
    overrides: Mapping[str, Any]


class Line(NamedTuple):
    """A line of the table: a `column` of a row's predictions, which `tables` has for each seed."""

    name: str
    row: PlannedRow
    column: str
    tables: Mapping[int, pd.DataFrame]


def results_of(
    about: About, experiment: Experiment, rows: Sequence[PlannedRow], failures: Mapping[str, str]
) -> dict[str, Any]:
    task = rows[0].settings[0].task
    metrics, scale = experiment.metrics or TASKS[task].usual_metrics, 100 if TASKS[task].in_percent else 1
    lines = [Line(row.row.name, row, SCORERS[task].column, _predictions(row)) for row in rows]
    lines += _controls(lines[0], task) if experiment.controls else []
    wanted = [*metrics, *experiment.differences]
    scored = [{s: scores_of(t, line.column, task, wanted) for s, t in line.tables.items()} for line in lines]
    published = experiment.paper.rows if experiment.paper else {}
    entries: list[dict[str, Any]] = []
    for line, own in zip(lines, scored, strict=True):
        scores = {m: _over_seeds((s[m].estimate for s in own.values() if m in s), scale) for m in metrics}
        for m in experiment.differences:
            paired = (
                paired_difference((table, scored[0][s].get(m)), (line.tables[s], own[s].get(m)), task)
                for s, table in lines[0].tables.items()
                if s in own and entries
            )
            scores[f"{m}_difference"] = _over_seeds(filter(None, paired), scale)
        entries.append(_entry(line, task) | {"scores": scores, "paper": published.get(line.name, {})})
    if experiment.figure:
        for entry, run in zip(entries[0]["runs"], _finished(rows[0]), strict=True):
            entry |= _FIGURES[experiment.figure](run, rows[0])
    results = {
        "name": about.name,
        "title": experiment.title or about.name,
        "retinacast": __version__,
        "data": about.data,
        "simulated": about.simulated,
        "seeds": [settings.seed for settings in rows[0].settings],
        "overrides": {name: _override(name, value, rows) for name, value in about.overrides.items()},
        "metrics": {m: TASKS[task].metrics[m].heading for m in metrics},
        "differences": {f"{m}_difference": TASKS[task].metrics[m].heading for m in experiment.differences},
        "decimals": 1 if TASKS[task].in_percent else 3,
        "figure": experiment.figure,
        "paper": experiment.paper and experiment.paper.source,
        "rows": entries,
        "failures": [
            {
                "row": row.row.name,
                "seed": run.settings.seed,
                "cause": failures.get(run.name, "It left no predictions."),
                "log": str(run.log),
            }
            for row in rows
            for run in row.runs
            if not run.has(row.requests)
        ],
    }
    undefined = {
        f"{TASKS[task].metrics[metric].heading} is undefined: {score.estimate.note.rstrip('.')}.": None
        for by_seed in scored
        for scores in by_seed.values()
        for metric, score in scores.items()
        if score.estimate.value is None
    }
    return results | {"notes": _notes(results, about, experiment, task, list(undefined))}


def _finished(row: PlannedRow) -> list[PlannedRun]:
    return [run for run in row.runs if run.has(row.requests)]


def _predictions(row: PlannedRow) -> dict[int, pd.DataFrame]:
    return {run.settings.seed: load_predictions(run.file(row.requests[0])) for run in _finished(row)}


def _controls(first: Line, task: str) -> list[Line]:
    return [
        first._replace(name=f"Control: {title[0].lower()}{title[1:]}", column=f"control_{name}")
        for name, title in SCORERS[task].control_titles().items()
        if any(f"control_{name}" in table for table in first.tables.values())
    ]


def _entry(line: Line, task: str) -> dict[str, Any]:
    settings, is_control = line.row.settings[0], line.column != SCORERS[task].column
    runs, sees_future = [], getattr(settings, "sees_future", False) and not is_control
    for run in _finished(line.row):
        scored = SCORERS[task].rows(line.tables[run.settings.seed], "all")
        positive = int(scored.label.sum()) if "label" in scored else None
        runs.append({"seed": run.settings.seed, "run": run.name, "scored": len(scored), "positive": positive})
    return {
        "name": f"{line.name} (SEES THE FUTURE)" if sees_future else line.name,
        "group": line.row.row.group,
        "point": dict(line.row.row.point),
        "model": settings.model,
        "preset": settings.preset,
        "encoder": "" if is_control else settings.image_encoder,
        "control": is_control,
        "sees_future": sees_future,
        "threshold": {True: "validation", False: "half", None: None}[getattr(settings, "calibrate", None)],
        "skipped": line.row.skipped,
        "seeds": list(line.tables),
        "runs": runs,
    }


def _override(name: str, value: Any, rows: Sequence[PlannedRow]) -> str:
    """A file is given by its name, since the tables get shared."""
    shown = Path(str(value)).name if name.endswith("_file") else str(value)
    own = [each.row.name for each in rows if each.sets(name)]
    return f"{shown} (but for {'; '.join(own)})" if own else shown


def _over_seeds(given: Iterable[Estimate], scale: int) -> dict[str, Any] | None:
    """The mean and sample standard deviation, or for one seed its 95% interval. None if undefined."""
    estimates = list(given)
    if not (values := [scale * each.value for each in estimates if each.value is not None]):
        return None
    summary = {"mean": statistics.fmean(values), "sd": None, "low": None, "high": None, "values": values}
    if len(values) > 1:
        return summary | {"sd": statistics.stdev(values)}
    only = next(each for each in estimates if each.value is not None)
    if only.low is None or only.high is None:
        return summary
    return summary | {"low": scale * only.low, "high": scale * only.high}


def _training_curves(run: PlannedRun, row: PlannedRow) -> dict[str, Any]:
    rocs: dict[str, Any] = {}
    for request in row.requests[1:]:
        table, rocs[request.split] = next_visits(load_predictions(run.file(request))), None
        if table.label.nunique() == 2:
            false, true, _ = roc_curve(table.label, table.risk)
            auc = float(roc_auc_score(table.label, table.risk))
            rocs[request.split] = {"false": false.tolist(), "true": true.tolist(), "auc": auc}
    return {"roc": rocs, "history": Run.open(run.folder).history}


def _changes_in_risk(run: PlannedRun, row: PlannedRow) -> dict[str, Any]:
    """Figure 6: the mean risk at each step, less that at the fifth visit's date."""
    changes = {}
    for label, table in load_predictions(run.file(row.requests[1])).groupby("label"):
        risks = table.groupby("step").risk.mean().to_numpy()
        name = "positive" if label else "negative"
        changes[name] = {"clips": len(table) // len(risks), "change": (risks - risks[0]).tolist()}
    return {"changes": changes}


def _example_captions(run: PlannedRun, row: PlannedRow) -> dict[str, Any]:
    """Figure 3. It has the pictures themselves, since results outlive the data's place."""
    table = load_predictions(run.file(row.requests[0])).fillna({"keywords": "", "caption": ""})
    chosen = table.iloc[np.random.default_rng(0).permutation(len(table))[:_EXAMPLES]]
    pictures = [embed_image(read_photograph(Path(p), _EXAMPLE_PIXELS), _EXAMPLE_PIXELS) for p in chosen.path]
    return {
        "examples": chosen[["keywords", "reference", "caption"]].assign(image=pictures).to_dict("records")
    }


_FIGURES = {"training-curves": _training_curves, "horizons": _changes_in_risk, "captions": _example_captions}


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def _notes(
    results: Mapping[str, Any], about: About, experiment: Experiment, task: str, undefined: list[str]
) -> list[str]:
    """What every output of a sweep says of itself."""
    rows, data = results["rows"], about.data
    if about.simulated and "simulated" not in data.split():
        data += " (simulated)"
    notes = [
        f"Data: {data}. Preset: {_listed(r['preset'] for r in rows)}. Seeds: {_listed(results['seeds'])}."
    ]
    if results["overrides"]:
        notes[0] += f" With {_listed(f'{name}={value}' for name, value in results['overrides'].items())}."
    if experiment.paper:
        if about.simulated and experiment.tumor_cifar is None:
            notes.append("The data is simulated, so these results can't be compared with the paper's.")
        whose = "The paper's figures are those of" if experiment.paper.rows else "It follows the paper's"
        notes.append(f"{whose} {experiment.paper.source}.")
        if any(row["preset"] != "paper" for row in rows):
            notes[-1] += " Our models are not at the paper's size: that is the paper preset."
    notes += _notes_on_scores(results, about, experiment, task) + _notes_on_differences(results)
    notes += undefined + experiment.notes
    for reason in dict.fromkeys(row["skipped"] for row in rows if row["skipped"]):
        names = [row["name"] for row in rows if row["skipped"] == reason]
        notes.append(f"{'; '.join(names)} {'were' if names[1:] else 'was'} skipped: {reason}.")
    notes += [
        f"{f['row']}, seed {f['seed']}, FAILED and is left out: {f['cause']}" for f in results["failures"]
    ]
    return [*notes, "Research software, not a medical device."]


def _notes_on_scores(
    results: Mapping[str, Any], about: About, experiment: Experiment, task: str
) -> list[str]:
    rows, several = results["rows"], len(results["seeds"]) > 1
    spread = "the mean ± standard deviation over seeds" if several else "one seed's, with 95% intervals"
    split = (
        "the test split, which each seed draws anew" if several and not about.own_split else "the test split"
    )
    notes = [f"Scores are {spread}{', in percent' if TASKS[task].in_percent else ''}, on {split}."]
    if counts := sorted({run["scored"] for row in rows for run in row["runs"]}):
        span = f"{counts[0]:,} to {counts[-1]:,}" if len(counts) > 1 else f"{counts[0]:,}"
        notes[0] += f" A run scores {span} {SCORERS[task].unit}."
    if rows[0]["threshold"]:
        half, chosen = (
            [row["name"] for row in rows if row["threshold"] == "half"],
            "chosen on validation patients",
        )
        if half:
            chosen = "0.5" if len(half) == len(rows) else f"{chosen}, but is 0.5 for {_listed(half)}"
        notes.append(f"{_PROTOCOLS[experiment.protocol]} The threshold is {chosen}.")
    if any(row["control"] for row in rows):
        notes.append("A control that needs a model or image features uses those of the first row.")
    return notes


def _notes_on_differences(results: Mapping[str, Any]) -> list[str]:
    """By the first metric of `differences`. A lead is claimed only where its interval leaves out zero."""
    if not results["differences"]:
        return []
    metric, heading = next(iter(results["differences"].items()))
    verdicts: dict[str, list[str]] = {"ahead of": [], "behind": [], "not clearly different from": []}
    for row in results["rows"]:
        if (lead := row["scores"][metric]) and lead["low"] is not None:
            verdict = "ahead of" if lead["low"] > 0 else "behind" if lead["high"] < 0 else None
            verdicts[verdict or "not clearly different from"].append(row["name"])
    return [
        "A difference is paired: it is given only between rows with the same seed and test rows.",
        *(f"By {heading}, the first row is {v}: {'; '.join(own)}." for v, own in verdicts.items() if own),
    ]
