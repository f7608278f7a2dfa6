"""The curves of a forecaster's report, drawn from the table of predictions."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from retinacast.forecasting.evaluate import SECTIONS, conversions_of, risk_groups
from retinacast.forecasting.metrics import net_benefit
from retinacast.reporting.bootstrap import Resampling, summarise_share
from retinacast.reporting.pages import (
    BLUE,
    GOLD,
    GREEN,
    GUIDE,
    INK,
    MUTED,
    ORANGE,
    PURPLE,
    FigureFiles,
    small_chart,
)

# Each line's risks, and its style.
_Lines = Sequence[tuple[pd.Series, dict[str, Any]]]

# Dashes tell the lines apart on a printer without colour.
_MODEL = {"label": "Model", "color": BLUE, "linewidth": 2.2, "zorder": 3}
_CONTROLS: dict[str, dict[str, Any]] = {
    "carried_forward": {"label": "Current label carried forward", "color": MUTED, "dashes": (5, 2)},
    "times": {"label": "Times and visit count", "color": GOLD, "dashes": (1, 1.2)},
    "photograph": {"label": "Latest photograph", "color": GREEN, "dashes": (4, 1.2, 1, 1.2)},
    "label_and_photograph": {"label": "Label and photograph", "color": PURPLE, "dashes": (2.5, 1.5)},
    "photograph_change": {"label": "Label, photograph and its change", "color": PURPLE},
    "covariates": {"label": "Covariates", "color": ORANGE},
    "decayed_means": {"label": "Covariates and their decayed means", "color": ORANGE, "dashes": (3, 1.5)},
    "measured_ratio": {"label": "Measured cup-to-disc ratio", "color": INK, "dashes": (6, 1.5, 2, 1.5)},
}
_THIRDS: tuple[dict[str, Any], ...] = (
    {"color": GREEN, "dashes": (1.5, 1.2)},
    {"color": BLUE, "dashes": (4, 1.5)},
    {"color": ORANGE},
)


def file_names(months: Sequence[float]) -> list[str]:
    """Those of every figure that an evaluation at these horizons may write."""
    by_date = [(kind, f"{ahead:g}", "months") for kind in ("calibration", "kaplan_meier") for ahead in months]
    return [
        _file_name(*parts) for parts in (*((c, section) for c in _CURVES for section in SECTIONS), *by_date)
    ]


def next_visit_curves(
    rows: pd.DataFrame, section: str, controls: Collection[str], files: FigureFiles
) -> dict[str, Any]:
    """Each curve's address for the page, and the `legend` that they share. There are none for one outcome."""
    if rows.label.nunique() < 2:
        return {}
    lines = [(rows.risk, _MODEL)] + [
        (risks, {"linewidth": 1.1} | _CONTROLS[name])
        for name in controls
        if (risks := rows[f"control_{name}"]).nunique() > 1
    ]
    drawn: dict[str, Any] = {"legend": [{"dashes": ()} | style for _, style in lines]}
    for name, draw in _CURVES.items():
        with small_chart() as (figure, axes):
            draw(axes, rows, lines)
            drawn[name] = files.keep(_file_name(name, section), figure)
    return drawn


def horizon_curves(
    rows: pd.DataFrame, months: float, groups: Sequence[Mapping[str, Any]], files: FigureFiles
) -> tuple[str, str]:
    """Calibration in the section's `groups`, and conversion over time by thirds of risk."""
    with small_chart() as (figure, axes):
        _calibration_points(axes, [(group["mean_risk"], group["observed_rate"]) for group in groups])
        axes.set(xlabel=f"Mean risk given, within {months:g} months", ylabel="Converted")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        calibration = files.keep(_file_name("calibration", f"{months:g}", "months"), figure)
    with small_chart() as (figure, axes):
        thirds = risk_groups(rows.risk.to_numpy(), len(_THIRDS))
        for third, style in reversed(list(zip(thirds, _THIRDS, strict=False))):
            _conversion_curve(axes, rows.iloc[third], months, style)
        axes.set(xlim=(0, months), ylim=(0, min(1.0, max(0.1, 1.4 * axes.get_ylim()[1]))))
        axes.set(xlabel="Months after the forecast", ylabel="Converted")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="upper left", borderaxespad=0.2, labelspacing=0.2)
        return calibration, files.keep(_file_name("kaplan_meier", f"{months:g}", "months"), figure)


def _file_name(*parts: str) -> str:
    return f"figures/{'-'.join(parts).replace('_', '-')}.svg"


def _roc(axes: Axes, rows: pd.DataFrame, lines: _Lines) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE)
    for risks, style in lines:
        axes.plot(*roc_curve(rows.label, risks)[:2], **style)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")


def _precision_recall(axes: Axes, rows: pd.DataFrame, lines: _Lines) -> None:
    axes.axhline(rows.label.mean(), **GUIDE)
    for risks, style in lines:
        precision, recall, _ = precision_recall_curve(rows.label, risks)
        precision[-1] = precision[-2]  # scikit-learn ends on a point that no threshold gives.
        axes.step(recall, precision, where="post", **style)
    axes.set(ylim=(-0.03, 1.03), xlabel="Sensitivity (recall)", ylabel="Positive predictive value")


def _calibration(axes: Axes, rows: pd.DataFrame, lines: _Lines) -> None:
    """Observed rate against mean risk, in groups that are smaller at high risks, where the events are."""
    risks, points = rows.risk.to_numpy(), []
    count = int(np.clip(min(len(rows) // 25, rows.label.sum() // 4), 2, 10))
    weights = risks + max(risks.mean(), 1e-6)
    cuts = np.quantile(risks, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    for _, group in rows.groupby(np.searchsorted(cuts, risks)):
        resampling = Resampling(group.patient_id)
        rate = summarise_share(resampling.means(group.label.to_numpy()), resampling.patients)
        points.append((group.risk.mean(), rate.as_json()))
    _calibration_points(axes, points)
    axes.set(xlabel="Mean risk given", ylabel="Share that were positive")


def _decision(axes: Axes, rows: pd.DataFrame, lines: _Lines) -> None:
    rate = rows.label.mean()
    thresholds = np.linspace(0.005, min(0.9, max(0.3, 4 * rate)), 90)
    axes.axhline(0, **GUIDE)
    for risks, style in ((np.ones(len(rows)), {"color": "black", "linewidth": 0.8}), *lines):
        axes.plot(thresholds, net_benefit(rows.label, risks, thresholds), **style)
    axes.set(xlim=(0, thresholds[-1]), ylim=(-0.25 * rate, 1.05 * rate))
    axes.set(xlabel="Risk at which one would act", ylabel="Net benefit")


_CURVES = {
    "roc": _roc,
    "precision_recall": _precision_recall,
    "calibration": _calibration,
    "decision": _decision,
}


def _calibration_points(axes: Axes, points: Sequence[tuple[float, Mapping[str, Any]]]) -> None:
    """Each point is a mean risk, and the observed rate with its interval."""
    for mean, observed in points:
        axes.plot([mean], [observed["value"]], "o", color=BLUE, markersize=5, clip_on=False)
        if observed["low"] is not None:
            axes.vlines(mean, observed["low"], observed["high"], color=BLUE, linewidth=1)
    highest = max(max(mean, observed["high"] or observed["value"]) for mean, observed in points)
    top = float(np.clip(1.05 * highest, 0.05, 1))
    axes.plot([0, top], [0, top], **GUIDE)
    axes.set(xlim=(0, top), ylim=(0, top))


def _conversion_curve(axes: Axes, rows: pd.DataFrame, months: float, style: Mapping[str, Any]) -> None:
    """For as long as any of the rows was followed, with a 95% band by patient."""
    times = conversions_of(rows)
    grid = np.linspace(0, min(months, np.where(times.converted, times.high, times.low).max()), 121)
    curves = Resampling(rows.patient_id, 200).apply(lambda weights: times.observed_risk(grid, weights))
    label = f"Risk {rows.risk.min():.0%} to {rows.risk.max():.0%} ({len(rows):,} forecasts)"
    axes.plot(grid, curves[0], label=label, linewidth=1.6, **style)
    low, high = np.quantile(curves, [0.025, 0.975], axis=0)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.15, linewidth=0)
