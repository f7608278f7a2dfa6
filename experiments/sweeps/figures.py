"""A sweep's figures, drawn from its results. Each function draws one figure, and returns its caption."""

import base64
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from retinacast.data.photographs.reading import decode
from retinacast.experiments.sweeps.experiment import point_name, swept_number
from retinacast.experiments.sweeps.tables import Results, heading
from retinacast.reporting.pages import BLUE, GREEN, MUTED, ORANGE, RULE, page_style

_WIDTH_INCHES = 7.2  # Two columns of a journal.
_BETTER_SIDE = {1: "← the row is better", -1: "the row is better →", 0: ""}
_ATTENTIONS = {
    ("encoder", "self_attention"): ("Encoder", BLUE),
    ("decoder", "self_attention"): ("Decoder, over labels", GREEN),
    ("decoder", "cross_attention"): ("Decoder, over visits", ORANGE),
}


def draw(results: Results, folder: Path) -> dict[str, str]:
    """Write each figure as PDF and PNG, and return the captions by name. The first is called "figure"."""
    named = {
        "training-curves": _training_curves,
        "horizons": _horizons,
        "time-matrix": _time_matrix,
        "captions": _captions,
    }
    plots: dict[str, Callable[[Figure, Results], str]] = {}
    if results["figure"] and results["rows"][0]["runs"]:
        plots["figure"] = named[results["figure"]]
    if any(any(row["scores"].values()) for row in results["validation"]) and _swept(results):
        plots["grid" if plots else "figure"] = _against_number
    if any(each["difference"] is not None for each in results["differences"]):
        plots["differences" if plots else "figure"] = _forest
    captions = {}
    for name, plot in plots.items():
        with page_style(), matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse Type 3 fonts.
            figure = Figure(figsize=(_WIDTH_INCHES, 3.2), layout="constrained")
            captions[name] = f"{plot(figure, results)} Data: {results['data']}."
            figure.savefig(folder / f"{name}.png", dpi=200)
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    return captions


def _forest(figure: Figure, results: Results) -> str:
    shown = [each for each in results["differences"] if each["difference"] is not None]
    names, metrics = (list(dict.fromkeys(each[key] for each in shown)) for key in ("row", "metric"))
    figure.set_size_inches(max(_WIDTH_INCHES, 2.4 + 1.5 * len(metrics)), 1.3 + 0.32 * len(names))
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for each in shown:
        axes, place = panels[metrics.index(each["metric"])], names.index(each["row"])
        if each["low"] is not None:
            axes.hlines(place, each["low"], each["high"], color=BLUE, lw=1.5)
        if len(each["values"]) > 1:
            axes.plot(each["values"], [place] * len(each["values"]), "|", color=MUTED, ms=9)
        # A dot can cover its whole interval.
        is_clear = each["low"] is not None and not each["low"] <= 0 <= each["high"]
        axes.plot(each["difference"], place, "o", color=BLUE, mfc=BLUE if is_clear else "white", ms=5)
    for axes, metric in zip(panels, metrics, strict=True):
        axes.axvline(0, color=MUTED, lw=0.8, zorder=0)
        axes.set_title(textwrap.fill(heading(results, metric), max(64 // len(metrics), 24)), fontsize=9)
        axes.set_xlabel(_BETTER_SIDE[results["columns"][metric]["sign"]], fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        sizes = [abs(each["difference"]) for each in shown if each["metric"] == metric]
        if 0 < 30 * (usual := np.median(sizes)) < max(sizes):  # A far-off control would hide the others.
            axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(usual)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.autoscale(axis="x")
    panels[0].set_yticks(range(len(names)), [textwrap.fill(name, 34) for name in names], fontsize=8)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    first = results["rows"][0]["name"]
    figure.supxlabel(f"{first}, minus the row", fontsize=9)
    seeds = " A tick is one seed's difference." if len(results["seeds"]) > 1 else ""
    return (
        f"{first}, minus each other row, on test patients, with paired 95% intervals. A dot is filled where "
        f"its interval leaves out zero.{seeds}"
    )


def _swept(results: Results) -> str | None:
    return swept_number([row["point"] for row in results["validation"]])


def _against_number(figure: Figure, results: Results) -> str:
    """With `select`, only the chosen point has a test score, so the line is that of validation patients."""
    swept, points = _swept(results), results["validation"]
    rows = points if results["select"] else [row for row in results["rows"] if not row["control"]]
    lines: dict[str, list[tuple[Any, Any]]] = {}
    for row, point in sorted(zip(rows, points, strict=True), key=lambda pair: pair[0]["point"][swept]):
        others = point_name({name: value for name, value in row["point"].items() if name != swept})
        lines.setdefault(", ".join(filter(None, [row["group"], others])) or "Ours", []).append((row, point))
    scored = [metric for metric in rows[0]["scores"] if any(row["scores"][metric] for row in rows)]
    # First come those that chose or were published. Of the rest, the last need no threshold.
    first = [m for m in scored if f"val_{m}" == results["select"] or any(m in row["paper"] for row in rows)]
    metrics = list(dict.fromkeys(first + scored[::-1]))[:2]
    values = sorted({row["point"][swept] for row in rows})
    panels = figure.subplots(1, max(len(metrics), 1), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=False):
        for number, (label, pairs) in enumerate(lines.items()):
            colour = f"C{number}" if len(lines) > 1 else BLUE
            own, validated = zip(*pairs, strict=True)
            _errorbars(axes, _along(own, swept, metric), label=label, color=colour)
            if not results["select"] and (line := _along(validated, swept, metric)):
                axes.plot(*np.array(line).T[:2], ":", color=colour, label=f"{label}, validation")
            paper = [
                (r["point"][swept], p[0], *[sum(p[1:])] * 2) for r in own if (p := r["paper"].get(metric))
            ]
            _errorbars(
                axes, paper, label=f"The paper's {results['paper']}", color=MUTED, ls="--", mfc="white"
            )
        if values[0] > 0 and values[-1] / values[0] >= 30:
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(values) <= 10:
            axes.set_xticks(values, [f"{value:g}" for value in values])
        patients = "\non validation patients" if results["select"] else ""
        axes.set(xlabel=swept, ylabel=heading(results, metric) + patients)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    bars = "standard deviations over seeds" if len(results["seeds"]) > 1 else "95% intervals"
    return f"Scores on {'validation' if results['select'] else 'test'} patients. Bars are {bars}."


def _along(rows: Sequence[Mapping[str, Any]], swept: str | None, metric: str) -> list[tuple]:
    return [(row["point"][swept], *_with_spread(score)) for row in rows if (score := row["scores"][metric])]


def _with_spread(score: Mapping[str, Any]) -> tuple[float, float, float]:
    if score["low"] is not None:
        return score["mean"], score["mean"] - score["low"], score["high"] - score["mean"]
    return score["mean"], score["sd"] or 0.0, score["sd"] or 0.0


def _errorbars(axes: Axes, points: list[tuple], **style: Any) -> None:
    if points:
        x, y, below, above = np.array(points).T
        axes.errorbar(x, y, np.maximum([below, above], 0), marker="o", capsize=3, **style)


def _training_curves(figure: Figure, results: Results) -> str:
    """Figure 5, for the first seed."""
    figure.set_figheight(5.6)
    run, (rocs, curves) = results["rows"][0]["runs"][0], figure.subplots(2, 2)
    for axes, letter, split, colour in zip(rocs, "ab", ("train", "validation"), (BLUE, ORANGE), strict=True):
        axes.plot((0, 1), (0, 1), color=RULE)
        if roc := run["roc"][split]:
            axes.plot(roc["false"], roc["true"], color=colour, label=f"AUC {roc['auc']:.3f}", clip_on=False)
            axes.legend(loc="lower right")
        name = "training" if split == "train" else split
        title = f"({letter}) ROC on the {name} patients{'' if roc else ': undefined'}"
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
    return f"The training of {results['rows'][0]['name']}, with seed {run['seed']}. It shows no test patient."


def _horizons(figure: Figure, results: Results) -> str:
    """Figure 6."""
    axes, runs = figure.subplots(), results["rows"][0]["runs"]
    for name, colour in (("positive", BLUE), ("negative", ORANGE)):
        if own := [run["changes"][name] for run in runs if name in run["changes"]]:
            changes = 100 * np.array([each["change"] for each in own])
            steps = np.linspace(0, 1, changes.shape[1])
            label = f"{name.capitalize()} at the sixth visit"
            axes.plot(steps, changes.mean(axis=0), "o-", color=colour, label=label)
            axes.fill_between(steps, changes.min(axis=0), changes.max(axis=0), color=colour, alpha=0.15, lw=0)
            axes.legend()
    axes.axhline(0, color=RULE, zorder=0)
    axes.set_xlabel("The date forecast, from the fifth visit's (0) to the sixth's (1)")
    axes.set_ylabel("Mean change in risk (percentage points)")
    clips = sum(
        own["clips"] for run in runs if run["seed"] == runs[0]["seed"] for own in run["changes"].values()
    )
    return f"The risk forecast for {clips:,} test clips: the mean over runs, in a band that spans them."


def time_matrix(a: float, b: float, delta_months: float, gap_months: np.ndarray) -> np.ndarray:
    """Eqs. 6 and 7."""
    return np.exp(-(a * np.minimum(gap_months, delta_months) / delta_months + b))


def _time_matrix(figure: Figure, results: Results) -> str:
    axes, lines = figure.subplots(), {}
    for own in (run["time_matrix"] for run in results["rows"][0]["runs"]):
        gaps, delta = np.linspace(0, own["longest_months"], 100), own["delta_months"]
        start = time_matrix(own["initial_a"], own["initial_b"], delta, gaps)
        (lines["Before training"],) = axes.plot(gaps, start, "--", color=MUTED)
        for layer in own["layers"]:
            block, _, kind = re.sub(r"^member_\d+/", "", layer["layer"]).partition("/")
            label, colour = _ATTENTIONS.get((block.partition("_")[0], kind), ("Other layers", MUTED))
            learned = time_matrix(layer["A"], layer["B"], delta, gaps)
            (lines[label],) = axes.plot(gaps, learned, color=colour, alpha=0.7, lw=1.2)
    axes.set(xlabel="Gap between two visits (months)", ylabel="T, which multiplies a score", ylim=(0, None))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return "The learned time matrix. Each line is one attention layer of one run."


def _captions(figure: Figure, results: Results) -> str:
    """Figure 3: test rows drawn at random."""
    examples = results["rows"][0]["runs"][0]["examples"]
    figure.set_figheight(1.3 * len(examples) + 0.3)
    grid = figure.subplots(len(examples), 4, squeeze=False, width_ratios=(1, 0.9, 1.6, 1.6))
    for (picture, *texts), example in zip(grid, examples, strict=True):
        picture.imshow(decode(base64.b64decode(example["image"].partition(",")[2])).pixels)
        for axes, key, width in zip(texts, ("keywords", "reference", "caption"), (17, 33, 33), strict=True):
            text = textwrap.fill(example[key], width, max_lines=9)
            axes.text(0, 0.95, text, va="top", fontsize=7.5).set_in_layout(False)
    for axes in grid.ravel():
        axes.set_axis_off()
    for axes, title in zip(
        grid[0], ("Photograph", "Keywords", "Reference", "The model's draft"), strict=True
    ):
        axes.set_title(title, loc="left", fontsize=9)
    return f"Drafts of {results['rows'][0]['name']}, for test photographs drawn at random."
