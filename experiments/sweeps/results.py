"""A sweep's scores, gathered over seeds into what results.json holds."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retinacast.experiments.sweeps.experiment import Experiment
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.metrics import (
    CAPTION_METRICS,
    FORECAST_METRICS,
    USUAL_CAPTION_METRICS,
    USUAL_FORECAST_METRICS,
)
from retinacast.experiments.sweeps.notes import DataFacts, notes_on
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.reporting.bootstrap import summarise
from retinacast.settings import Settings
from retinacast.version import __version__

Saved = Mapping[str, Any]  # The content of a job's file of scores.
_RUN_KEYS = ("roc", "history", "changes", "examples", "distinct_captions", "notes")


def results_of(
    name: str,
    experiment: Experiment,
    source: DataFacts,
    planned: Sequence[PlannedRow],
    jobs: Mapping[Settings, Job],
    failures: Mapping[Job, str],
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    captions = planned[0].scoring.of_captions
    headings, scale = (CAPTION_METRICS, 1) if captions else (FORECAST_METRICS, 100)
    metrics = experiment.metrics or (USUAL_CAPTION_METRICS if captions else USUAL_FORECAST_METRICS)
    published = experiment.paper.rows if experiment.paper else {}
    rows: list[dict[str, Any]] = []
    failed, first = [], {}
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
        if not rows:
            first = saved
        for title, its in _lines(each, saved).items():
            scores = {m: _over_seeds((s["scores"].get(m) for s in its.values()), scale) for m in metrics}
            for metric in experiment.differences:
                paired = (_difference(first[seed], its[seed], metric) for seed in its if seed in first)
                scores[f"{metric}_difference"] = _over_seeds(paired, scale) if rows else None
            runs = [
                {"seed": seed, "run": own[seed].name, "scored": s["scored"], "positive": s.get("positive")}
                | {key: s[key] for key in _RUN_KEYS if key in s}
                for seed, s in its.items()
            ]
            outcome = {"seeds": list(its), "scores": scores, "paper": published.get(title, {}), "runs": runs}
            rows.append({"name": title, **_described(each), **outcome})
    results = {
        "name": name,
        "title": experiment.title or name,
        "retinacast": __version__,
        "data": source.name,
        "simulated": source.simulated,
        "seeds": [settings.seed for settings in planned[0].settings],
        "overrides": {key: _override(key, value, planned) for key, value in overrides.items()},
        "metrics": {metric: headings[metric] for metric in metrics},
        "differences": {f"{m}_difference": headings[m] for m in experiment.differences},
        "decimals": 3 if captions else 1,
        "figure": experiment.figure,
        "paper": experiment.paper and experiment.paper.source,
        "rows": rows,
        "failures": failed,
    }
    return results | {"notes": notes_on(results, experiment, source, planned[0].scoring.protocol)}


def _lines(planned: PlannedRow, saved: Mapping[int, Saved]) -> dict[str, Mapping[int, Saved]]:
    """Each seed's scores under the row's name or, for the controls, under each control's."""
    controls: dict[str, Any] = {}
    for seed, its in saved.items():
        for title, scores in its.get("controls", {}).items():
            controls.setdefault(f"Control: {title[0].lower()}{title[1:]}", {})[seed] = scores
    return controls or {planned.row.name: saved}


def _described(planned: PlannedRow) -> dict[str, Any]:
    settings, control = planned.settings[0], planned.scoring.protocol == "controls"
    threshold = "validation" if getattr(settings, "calibrate", False) else "half"
    return {
        "group": planned.row.group,
        "point": dict(planned.row.point),
        "model": settings.model,
        "preset": settings.preset,
        "encoder": "" if control else str(getattr(settings, "image_encoder", "")),
        "control": control,
        "sees_future": bool(getattr(settings, "sees_future", False)),
        "threshold": None if planned.scoring.of_captions else threshold,
        "skipped": planned.skipped,
    }


def _override(name: str, value: Any, planned: Sequence[PlannedRow]) -> str:
    """A file is given by its name, since the tables get shared."""
    own = [each.row.name for each in planned if each.sets(name) and each.scoring.protocol != "controls"]
    shown = Path(str(value)).name if name.endswith("_file") else str(value)
    return shown + f" (but for {'; '.join(own)})" * bool(own)


def _difference(first: Saved, other: Saved, metric: str) -> dict[str, Any] | None:
    """The paired difference, which exists only where both were scored on the same test rows."""
    if "draws" not in first or first["test_digest"] != other.get("test_digest"):
        return None
    ours, theirs = (np.array(each["draws"][metric], dtype=float) for each in (first, other))
    return summarise(ours - theirs).as_json()


def _over_seeds(given: Iterable[Mapping[str, Any] | None], scale: int) -> dict[str, Any] | None:
    """The mean and sample standard deviation, or for one seed its 95% interval. None if undefined."""
    estimates = [estimate for estimate in given if estimate and estimate["value"] is not None]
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
