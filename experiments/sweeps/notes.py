"""What every output of a sweep says of itself."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from retinacast.experiments.sweeps.experiment import Experiment

_PROTOCOLS = {
    "visits": "Each forecast of the next visit is scored once.",
    "clips": "Forecasts are pooled over overlapping clips of six visits, as in the paper.",
    "fourth-visit": "In each clip of six visits, the first four forecast the fifth or the sixth.",
    "captions": "Each test row is scored against its own description.",
}


class DataFacts(NamedTuple):
    """The data, and whether it brings its own split."""

    name: str
    simulated: bool
    own_split: bool


def notes_on(
    results: Mapping[str, Any], experiment: Experiment, source: DataFacts, protocol: str
) -> list[str]:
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
    if any(row["control"] and row["seeds"] for row in rows):
        notes.append("A control that needs a model or image features uses those of the first row.")
    notes += _on_differences(results) + experiment.notes
    notes += dict.fromkeys(note for run in runs for note in run.get("notes", ()))
    notes += [
        f"{row['name']} SEES THE FUTURE: its scores are no forecast's." for row in rows if row["sees_future"]
    ]
    for reason in dict.fromkeys(row["skipped"] for row in rows if row["skipped"]):
        names = [row["name"] for row in rows if row["skipped"] == reason]
        notes.append(f"{'; '.join(names)} {'were' if names[1:] else 'was'} skipped: {reason}.")
    notes += [
        f"{f['row']}, seed {f['seed']}, FAILED and is left out: {f['cause']}" for f in results["failures"]
    ]
    return [*notes, "Research software, not a medical device."]


def _on_differences(results: Mapping[str, Any]) -> list[str]:
    """By the first metric of `differences`. A lead is claimed only where its interval leaves out zero."""
    if not results["differences"]:
        return []
    metric, heading = next(iter(results["differences"].items()))
    verdicts: dict[str, list[str]] = {"ahead of": [], "behind": [], "not clearly different from": []}
    for row in results["rows"]:
        if (lead := row["scores"][metric]) and lead["low"] is not None:
            verdict = (
                "ahead of"
                if lead["low"] > 0
                else "behind"
                if lead["high"] < 0
                else "not clearly different from"
            )
            verdicts[verdict].append(row["name"])
    return [
        "A difference is paired: it is given only between rows with the same seed and test rows.",
        *(
            f"By {heading}, the first row is {v}: {'; '.join(names)}."
            for v, names in verdicts.items()
            if names
        ),
    ]
