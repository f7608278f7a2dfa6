"""The curves of a forecaster's report. Each function returns what `finish` makes of its figure."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from retinacast.forecasting.evaluation.metrics import net_benefit
from retinacast.reporting.bootstrap import Resampling, summarise_share
from retinacast.reporting.figures import GUIDE, Finish, small_chart
from retinacast.reporting.pages import (
    BLUE,
    GOLD,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PURPLE,
)

# Dashes tell the lines apart on a printer without colour.
_LINES: dict[str, dict[str, Any]] = {
    "model": {"label": "Model", "color": BLUE, "linewidth": 2.2, "zorder": 3},
    "carried_forward": {"label": "Current label carried forward", "color": MUTED, "dashes": (5, 2)},
    "times": {"label": "Times and visit count", "color": GOLD, "dashes": (1, 1.2)},
    "photograph": {"label": "Latest photograph", "color": GREEN, "dashes": (4, 1.2, 1, 1.2)},
    "label_and_photograph": {"label": "Label and photograph", "color": PURPLE, "dashes": (2.5, 1.5)},
    "covariates": {"label": "Covariates", "color": ORANGE},
    "decayed_means": {"label": "Covariates and their decayed means", "color": ORANGE, "dashes": (3, 1.5)},
    "measured_ratio": {"label": "Measured cup-to-disc ratio", "color": INK, "dashes": (6, 1.5, 2, 1.5)},
}


class Risks(NamedTuple):
    """Outcomes, and the risks that the model and each control gave them."""

    labels: np.ndarray
    by_name: Mapping[str, np.ndarray]
    patients: Sequence[str]


def legend(risks: Risks) -> list[dict[str, Any]]:
    """The lines that the curves share, for the page to name once."""
    return [{"dashes": ()} | _line(name) for name in _varying(risks)]


def roc(risks: Risks, finish: Finish) -> str:
    with small_chart() as (figure, axes):
        axes.plot([0, 1], [0, 1], **GUIDE)
        for name, values in _varying(risks).items():
            axes.plot(*roc_curve(risks.labels, values)[:2], **_line(name))
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        return finish(figure)


def precision_recall(risks: Risks, finish: Finish) -> str:
    with small_chart() as (figure, axes):
        axes.axhline(risks.labels.mean(), **GUIDE)
        for name, values in _varying(risks).items():
            precision, recall, _ = precision_recall_curve(risks.labels, values)
            precision[-1] = precision[-2]  # scikit-learn ends on a point that no threshold gives.
            axes.step(recall, precision, where="post", **_line(name))
        axes.set_ylim(-0.03, 1.03)
        axes.set(xlabel="Sensitivity (recall)", ylabel="Positive predictive value")
        return finish(figure)


def calibration(risks: Risks, finish: Finish) -> str:
    """Observed rate against mean risk, in groups that are smaller at high risks, where the events are."""
    risk, labels = risks.by_name["model"], risks.labels
    count = int(np.clip(min(len(risk) // 25, labels.sum() // 4), 2, 10))
    weights = risk + max(risk.mean(), 1e-6)
    cuts = np.quantile(risk, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    group = np.searchsorted(cuts, risk)
    with small_chart() as (figure, axes):
        top = 0.0
        for rows in (np.flatnonzero(group == number) for number in np.unique(group)):
            resampling = Resampling([risks.patients[row] for row in rows.tolist()])
            rate = summarise_share(resampling.means(labels[rows]), resampling.patients)
            mean = float(risk[rows].mean())
            axes.plot([mean], [rate.value or 0], "o", color=BLUE, markersize=5, clip_on=False)
            if rate.low is not None and rate.high is not None:
                axes.vlines(mean, rate.low, rate.high, color=BLUE, linewidth=1)
            top = max(top, mean, rate.high or rate.value or 0)
        top = min(1.0, max(0.05, 1.05 * top))
        axes.plot([0, top], [0, top], **GUIDE)
        axes.set(xlim=(0, top), ylim=(0, top), xlabel="Mean risk given", ylabel="Share that were positive")
        return finish(figure)


def decision(risks: Risks, finish: Finish) -> str:
    rate = float(risks.labels.mean())
    thresholds = np.linspace(0.005, min(0.9, max(0.3, 4 * rate)), 90)
    with small_chart() as (figure, axes):
        axes.axhline(0, **GUIDE)
        everyone = net_benefit(risks.labels, np.ones(len(risks.labels)), thresholds)
        axes.plot(thresholds, everyone, color="black", linewidth=0.8)
        for name, values in _varying(risks).items():
            axes.plot(thresholds, net_benefit(risks.labels, values, thresholds), **_line(name))
        axes.set(xlim=(0, thresholds[-1]), ylim=(-0.25 * rate, 1.05 * rate))
        axes.set(xlabel="Risk at which one would act", ylabel="Net benefit")
        return finish(figure)


def _line(name: str) -> dict[str, Any]:
    return {"linewidth": 1.1} | _LINES[name]


def _varying(risks: Risks) -> dict[str, np.ndarray]:
    """A control that gives every eye the same risk has no curve."""
    return {name: values for name, values in risks.by_name.items() if name == "model" or np.ptp(values) > 0}
