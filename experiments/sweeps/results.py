"""A sweep's scores, gathered over seeds into what results.json holds."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from retinacast.experiments.sweeps.experiment import Experiment
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.metrics import CAPTION_METRICS, FORECAST_METRICS, USUAL_FORECAST_METRICS
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.settings import Settings
from retinacast.version import __version__

_PROTOCOLS = {
    "visits": "Each forecast of the next visit is scored once.",
    "clips": "Forecasts are pooled over overlapping clips of six visits, as in the paper.",
    "fourth-visit": "In each clip of six visits, the first four forecast the fifth or the sixth.",
    "captions": "Each test row is scored against its own description.",
}
_FIGURE_KEYS = ("roc", "history", "changes", "examples")


class Source(NamedTuple):
    """The data, and whether it brings its own split."""

    name: str
    simulated: bool
    own_split: bool


def results_of(
    name: str,
    experiment: Experiment,
    source: Source,
    planned: Sequence[PlannedRow],
    jobs: Mapping[Settings, Job],
    failures: Mapping[Job, str],
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    captions = planned[0].scoring.protocol == "captions"
    headings, scale = (CAPTION_METRICS, 1) if captions else (FORECAST_METRICS, 100)
    metrics = experiment.metrics or list(CAPTION_METRICS if captions else USUAL_FORECAST_METRICS)
    published = experiment.paper.rows if experiment.paper else {}
    rows, failed = [], []
    for each in planned:
        own = {settings.seed: jobs[settings] for settings in each.settings if not each.skipped}
        saved = {seed: scores for seed, job in own.items() if (scores := job.scores(each.scoring))}
        failed += [
            {
                "row": each.row.name,
                "seed": seed,
                "cause": failures.get(job, "It left no scores."),
                "log": str(job.log),
            }
            for seed, job in own.items()
            if seed not in saved
        ]
        first = each.settings[0]
        rows.append(
            {
                "name": each.row.name,
                "group": each.row.group,
                "point": dict(each.row.point),
                "model": first.model,
                "preset": first.preset,
                "encoder": str(getattr(first, "image_encoder", "")),
                "sees_future": bool(getattr(first, "sees_future", False)),
                "threshold": None
                if captions
                else "validation"
                if getattr(first, "calibrate", False)
                else "half",
                "seeds": list(saved),
                "skipped": each.skipped,
                "scores": {metric: _over_seeds(list(saved.values()), metric, scale) for metric in metrics},
                "paper": published.get(each.row.name, {}),
                "runs": [
                    {
                        "seed": seed,
                        "run": own[seed].name,
                        "scored": its["scored"],
                        "positive": its.get("positive"),
                    }
                    | {key: its[key] for key in (*_FIGURE_KEYS, "notes") if key in its}
                    for seed, its in saved.items()
                ],
            }
        )
    results = {
        "name": name,
        "title": experiment.title or name,
        "retinacast": __version__,
        "data": source.name,
        "simulated": source.simulated,
        "seeds": [settings.seed for settings in planned[0].settings],
        "overrides": {key: _override(key, value, planned) for key, value in overrides.items()},
        "metrics": {metric: headings[metric] for metric in metrics},
        "decimals": 3 if captions else 1,
        "figure": experiment.figure,
        "paper": experiment.paper and experiment.paper.source,
        "rows": rows,
        "failures": failed,
    }
    return results | {"notes": _notes(results, experiment, source, planned[0].scoring.protocol)}


def _override(name: str, value: Any, planned: Sequence[PlannedRow]) -> str:
    """A file is given by its name, since the tables get shared."""
    own = [each.row.name for each in planned if each.sets(name)]
    shown = Path(str(value)).name if name.endswith("_file") else str(value)
    return shown + f" (but for {'; '.join(own)})" * bool(own)


def _over_seeds(saved: Sequence[Mapping[str, Any]], metric: str, scale: int) -> dict[str, Any] | None:
    """The mean and sample standard deviation, or for one seed its 95% interval. None if undefined."""
    estimates = [e for each in saved if (e := each["scores"].get(metric)) and e["value"] is not None]
    if not estimates:
        return None
    values, alone = [scale * estimate["value"] for estimate in estimates], len(estimates) == 1
    ends = {
        end: scale * e if alone and (e := estimates[0][end]) is not None else None for end in ("low", "high")
    }
    return {
        "mean": statistics.fmean(values),
        "sd": None if alone else statistics.stdev(values),
        **ends,
        "values": values,
    }


def _notes(results: Mapping[str, Any], experiment: Experiment, source: Source, protocol: str) -> list[str]:
    """What every output says of itself."""
    rows, seeds = results["rows"], results["seeds"]
    runs = [run for row in rows for run in row["runs"]]

    def listed(values: Any) -> str:
        return ", ".join(map(str, dict.fromkeys(values)))

    simulated = " (simulated)" if source.simulated and "simulated" not in source.name.split() else ""
    changed = (
        f" With {listed(f'{k}={v}' for k, v in results['overrides'].items())}."
        if results["overrides"]
        else ""
    )
    notes = [
        f"Data: {source.name}{simulated}. Preset: {listed(row['preset'] for row in rows)}. "
        f"Seeds: {listed(seeds)}.{changed}"
    ]
    if source.simulated and experiment.paper and experiment.tumor_cifar is None:
        notes.append("The data is simulated, so these results can't be compared with the paper's.")
    if experiment.paper:
        whose = "The paper's figures are those of" if experiment.paper.rows else "It follows the paper's"
        notes.append(f"{whose} {experiment.paper.source}.")
        if any(row["preset"] != "paper" for row in rows):
            notes[-1] += " Our models are not at the paper's size: that is the paper preset."
    spread = (
        "the mean ± standard deviation over seeds"
        if len(seeds) > 1
        else "one seed's, with 95% intervals over patients"
    )
    dealt = ", which each seed deals anew" if not source.own_split and len(seeds) > 1 else ""
    notes.append(
        f"Scores are {spread}{', in percent' * (protocol != 'captions')}, on the test split{dealt}. "
        f"{_PROTOCOLS[protocol]}"
    )
    if counts := sorted({run["scored"] for run in runs}):
        span = f"{counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1)
        notes[-1] += f" A run scores {span} {'captions' if protocol == 'captions' else 'forecasts'}."
    if protocol != "captions":
        half = [row["name"] for row in rows if row["threshold"] == "half"]
        chosen = "Thresholds are chosen on validation patients" + f", but are 0.5 for {listed(half)}" * bool(
            half
        )
        notes.append(f"{'The threshold is 0.5' if len(half) == len(rows) else chosen}.")
    notes += experiment.notes
    notes += dict.fromkeys(note for run in runs for note in run.get("notes", ()))
    notes += [
        f"{row['name']} SEES THE FUTURE: its scores are no forecast's." for row in rows if row["sees_future"]
    ]
    notes += [f"{row['name']} was skipped: {row['skipped']}." for row in rows if row["skipped"]]
    notes += [
        f"{f['row']}, seed {f['seed']}, FAILED and is left out: {f['cause']}" for f in results["failures"]
    ]
    return [*notes, "Research software, not a medical device."]
