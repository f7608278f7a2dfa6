"""A sweep's picture, drawn from its results: one of the papers' figures, or scores against a swept number."""

import base64
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from retinacast.data.photographs.reading import decode
from retinacast.experiments.sweeps.experiment import swept_number
from retinacast.experiments.sweeps.tables import Results
from retinacast.files import replacing
from retinacast.reporting.pages import BLUE, MUTED, ORANGE, RULE, page_style

_WIDTH_INCHES, _NOTE_CHARACTERS, _NOTE_INCHES = 9.0, 150, 0.15


def draw(results: Results, path: Path) -> bool:
    """Write the picture, if these results have one. The papers' figures show the first row."""
    figures: dict[str | None, tuple[Callable[[SubFigure, Results], None], float]] = {
        "training-curves": (_training_curves, 6.4),
        "horizons": (_horizons, 4.0),
        "captions": (_captions, 7.0),
    }
    results = {**results, "rows": [row for row in results["rows"] if not row["control"]]}
    if results["figure"] and results["rows"][0]["runs"]:
        plot, height = figures[results["figure"]]
    elif not results["figure"] and _swept(results) and any(row["runs"] for row in results["rows"]):
        plot, height = _against_number, 3.6
    else:
        return False
    notes = textwrap.wrap(" ".join(results["notes"]), _NOTE_CHARACTERS)
    foot = _NOTE_INCHES * (len(notes) + 1)
    with page_style(), replacing(path) as temporary:
        figure = Figure(figsize=(_WIDTH_INCHES, height + foot), layout="constrained")
        above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(height, foot)).ravel()
        above.suptitle(textwrap.fill(results["title"], 100), x=0.01, ha="left", fontweight="bold")
        plot(above, results)
        below.text(0.01, 0.95, "\n".join(notes), va="top", fontsize=7.5, color=MUTED)
        figure.savefig(temporary, dpi=130)
    return True


def _swept(results: Results) -> str | None:
    return swept_number([row["point"] for row in results["rows"]])


def _against_number(figure: SubFigure, results: Results) -> None:
    swept = _swept(results)
    lines: dict[str, list[Any]] = {}
    for row in results["rows"]:
        others = [f"{name} = {value}" for name, value in row["point"].items() if name != swept]
        lines.setdefault(", ".join(filter(None, [row["group"], *others])) or "Ours", []).append(row)
    scored = [m for m in results["metrics"] if any(row["scores"][m] for row in results["rows"])]
    # With more than two, the last are the ones that need no threshold.
    metrics = [m for m in scored if any(m in row["paper"] for row in results["rows"])] + scored[::-1]
    metrics = list(dict.fromkeys(metrics))[:2]
    values = sorted({row["point"][swept] for row in results["rows"]})
    for axes, metric in zip(
        figure.subplots(1, max(len(metrics), 1), squeeze=False)[0], metrics, strict=False
    ):
        for label, rows in lines.items():
            rows = sorted(rows, key=lambda row: row["point"][swept])
            ours = [
                (row["point"][swept], *_with_spread(row["scores"][metric]))
                for row in rows
                if row["scores"][metric]
            ]
            _errorbars(axes, ours, label=label, **({"color": BLUE} if len(lines) == 1 else {}))
            paper = [
                (row["point"][swept], p[0], *[sum(p[1:])] * 2)
                for row in rows
                if (p := row["paper"].get(metric))
            ]
            _errorbars(
                axes, paper, label=f"The paper's: {results['paper']}", color=MUTED, ls="--", mfc="white"
            )
        if values[0] > 0 and values[-1] / values[0] >= 30:
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(values) <= 10:
            axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.set(xlabel=swept, ylabel=results["metrics"][metric] + " (%)" * (results["decimals"] == 1))
        axes.legend()


def _with_spread(score: Mapping[str, Any]) -> tuple[float, float, float]:
    if score["low"] is not None:
        return score["mean"], score["mean"] - score["low"], score["high"] - score["mean"]
    return score["mean"], score["sd"] or 0.0, score["sd"] or 0.0


def _errorbars(axes: Axes, points: list[tuple], **style: Any) -> None:
    if points:
        x, y, below, above = np.array(points).T
        axes.errorbar(x, y, np.maximum([below, above], 0), marker="o", capsize=3, **style)


def _training_curves(figure: SubFigure, results: Results) -> None:
    """Figure 5, for the first seed."""
    run, (rocs, curves) = results["rows"][0]["runs"][0], figure.subplots(2, 2)
    for axes, letter, split, colour in zip(rocs, "ab", ("train", "validation"), (BLUE, ORANGE), strict=True):
        axes.plot((0, 1), (0, 1), color=RULE)
        if roc := run["roc"][split]:
            axes.plot(roc["false"], roc["true"], color=colour, label=f"AUC {roc['auc']:.3f}", clip_on=False)
            axes.legend(loc="lower right")
        name = "training" if split == "train" else split
        title = f"({letter}) ROC on the {name} patients" + ": undefined" * (roc is None)
        axes.set(title=title, xlabel="1 - specificity", ylabel="Sensitivity", xlim=(0, 1), ylim=(0, 1))
    epochs, best = (
        [entry["epoch"] for entry in run["history"]],
        next(e["epoch"] for e in run["history"] if e["best"]),
    )
    for axes, key, title in zip(
        curves, ("loss", "accuracy"), ("(c) Loss", "(d) Accuracy at a risk of 0.5"), strict=True
    ):
        for prefix, label, colour in (("", "Training, as it goes", BLUE), ("val_", "Validation", ORANGE)):
            axes.plot(
                epochs, [entry[prefix + key] for entry in run["history"]], ".-", color=colour, label=label
            )
        axes.axvline(best, color=MUTED, ls=":", label="The epoch kept")
        axes.set(title=title, xlabel=f"Epoch (seed {run['seed']})")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()


def _horizons(figure: SubFigure, results: Results) -> None:
    """Figure 6: the mean over seeds, in a band from the lowest seed to the highest."""
    axes, runs = figure.subplots(), results["rows"][0]["runs"]
    for name, colour in (("positive", BLUE), ("negative", ORANGE)):
        if own := [run["changes"][name] for run in runs if name in run["changes"]]:
            changes = 100 * np.array([each["change"] for each in own])
            steps = np.linspace(0, 1, changes.shape[1])
            label = (
                f"{name.capitalize()} at the sixth visit ({own[0]['clips']} clips); the band spans the seeds"
            )
            axes.plot(steps, changes.mean(axis=0), "o-", color=colour, label=label)
            axes.fill_between(steps, changes.min(axis=0), changes.max(axis=0), color=colour, alpha=0.15, lw=0)
            axes.legend()
    axes.axhline(0, color=RULE, zorder=0)
    axes.set_xlabel("The date forecast, from the fifth visit's (0) to the sixth's (1)")
    axes.set_ylabel("Mean change in risk (percentage points)")


def _captions(figure: SubFigure, results: Results) -> None:
    """Figure 3: test rows drawn at random."""
    examples = results["rows"][0]["runs"][0]["examples"]
    grid = figure.subplots(len(examples), 4, squeeze=False, width_ratios=(1, 0.9, 1.6, 1.6))
    for (picture, *texts), example in zip(grid, examples, strict=True):
        picture.imshow(decode(base64.b64decode(example["image"].partition(",")[2])).pixels)
        for axes, key, width in zip(texts, ("keywords", "reference", "caption"), (22, 42, 42), strict=True):
            text = textwrap.fill(example[key], width, max_lines=11)
            axes.text(0, 0.95, text, va="top", fontsize=8).set_in_layout(False)
    for axes in grid.ravel():
        axes.set_axis_off()
    for axes, title in zip(
        grid[0], ("Photograph", "Keywords", "Reference", "The model's draft"), strict=True
    ):
        axes.set_title(title, loc="left", fontsize=9)
