"""The figures of a horizon: calibration against Kaplan-Meier's estimate, and its curves by risk group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from retinacast.forecasting.evaluation.horizons import HorizonForecast, conversions_of, risk_groups
from retinacast.forecasting.evaluation.metrics import MODEL
from retinacast.reporting.bootstrap import Resampling
from retinacast.reporting.figures import GUIDE, Finish, small_chart
from retinacast.reporting.pages import BLUE, GREEN, ORANGE

_GROUPS: tuple[dict[str, Any], ...] = (
    {"color": GREEN, "dashes": (1.5, 1.2)},
    {"color": BLUE, "dashes": (4, 1.5)},
    {"color": ORANGE},
)


def calibration(groups: Sequence[Mapping[str, Any]], months: float, finish: Finish) -> str:
    """`groups` are the `calibration` of the horizon's results."""
    with small_chart() as (figure, axes):
        top = 0.05
        for group in groups:
            mean, observed = group["mean_risk"], group["observed_rate"]
            axes.plot([mean], [observed["value"]], "o", color=BLUE, markersize=5, clip_on=False)
            if observed["low"] is not None:
                axes.vlines(mean, observed["low"], observed["high"], color=BLUE, linewidth=1)
            top = max(top, mean, observed["high"] or observed["value"])
        top = min(1.0, 1.05 * top)
        axes.plot([0, top], [0, top], **GUIDE)
        axes.set(xlim=(0, top), ylim=(0, top))
        axes.set(xlabel=f"Mean risk given, within {months:g} months", ylabel="Converted")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        return finish(figure)


def kaplan_meier(rows: Sequence[HorizonForecast], place: int, months: float, finish: Finish) -> str:
    """Up to the horizon, for the thirds of the risk given for it, each with a 95% band by patient."""
    times, risks = conversions_of(rows), np.array([row.risks[MODEL][place] for row in rows])
    grid = np.linspace(0, months, 121)
    with small_chart() as (figure, axes):
        for some, style in reversed(list(zip(risk_groups(risks, len(_GROUPS)), _GROUPS, strict=False))):
            own, resampling = times.part(some), Resampling([rows[row].eye.patient_id for row in some], 200)
            curves = resampling.apply(lambda weights, own=own: own.observed_risk(grid, weights))  # type: ignore[misc]
            followed = grid <= own.months.max()
            label = f"Risk {risks[some].min():.0%} to {risks[some].max():.0%} ({len(some):,} forecasts)"
            axes.plot(grid[followed], curves[0, followed], label=label, linewidth=1.6, **style)
            low, high = np.quantile(curves[:, followed], [0.025, 0.975], axis=0)
            axes.fill_between(grid[followed], low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.set(xlim=(0, months), ylim=(0, min(1.0, max(0.1, 1.4 * axes.get_ylim()[1]))))
        axes.set(xlabel="Months after the forecast", ylabel="Converted")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="upper left", borderaxespad=0.2, labelspacing=0.2)
        return finish(figure)
