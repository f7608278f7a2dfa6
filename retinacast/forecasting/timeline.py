"""The figure of an eye's course: photographs, risk and each covariate on one true time axis.

It is laid out here and drawn by `templates/eyes/timeline.svg.jinja`, since Matplotlib is too slow to draw
one for each of a clinic's thousands of eyes.
"""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import stdtrit

from retinacast.data.photographs.preparation import Prepared, PreparedFrame
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.photographs.views import draw_square
from retinacast.data.records import Photograph, Visit
from retinacast.forecasting.explanation import Course
from retinacast.measuring.pages import when
from retinacast.reporting.pages import embed_image, render, under_heat

MOST_PHOTOGRAPHS = 10
# In the figure's own pixels.
_WIDTH, _LEFT, _RIGHT, _THUMBNAIL, _TITLE, _RISK, _COVARIATE = 900, 48, 890, 80, 36, 130, 62
_READ_SIDE = 640


class Slope(NamedTuple):
    """A least-squares line. `margin` is half the width of the slope's 95% interval, where there is one."""

    per_year: float
    intercept: float
    margin: float | None

    def __str__(self) -> str:
        low, high = (f"{self.per_year + side * (self.margin or 0):+.2g}" for side in (-1, 1))
        interval = "" if low == high else f" (95% interval {low} to {high})"
        return f"{self.per_year:+.2g} a year{interval}"


def slope_of(years: np.ndarray, values: np.ndarray) -> Slope | None:
    """None for values that span under a year, whose slope would be mostly noise."""
    if np.ptp(years) < 1:
        return None
    offsets, freedom = years - years.mean(), len(years) - 2
    per_year = offsets @ (values - values.mean()) / (offsets @ offsets)
    residuals = values - values.mean() - per_year * offsets
    margin = None
    if freedom:
        margin = stdtrit(freedom, 0.975) * np.sqrt(residuals @ residuals / freedom / (offsets @ offsets))
    return Slope(per_year, values.mean() - per_year * years.mean(), margin)


@dataclass
class _Panel:
    """Values from `low` to `high` fill the `height` below `top`. The other fields are in pixels."""

    title: str
    top: float
    height: float
    low: float
    high: float
    note: str = ""
    ticks: list[tuple[float, str]] = field(default_factory=list)
    dots: list[tuple[float, float, int | None, bool]] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)

    def y(self, value: float) -> float:
        return round(self.top + self.height * (self.high - value) / (self.high - self.low), 1)

    def add_line(self, kind: str, xs: Sequence[float], values: Sequence[float] | np.ndarray) -> None:
        points = (f"{x},{self.y(value)}" for x, value in zip(xs, values, strict=True) if not np.isnan(value))
        self.lines.append((kind, " ".join(points)))


class _TimeAxis:
    """In calendar years for an eye with dates, and else in years since its first visit."""

    def __init__(self, course: Course) -> None:
        first, last = course.visits[0], course.visits[-1]
        self.origin = _year(first.date) - first.months / 12 if first.date else 0.0
        start = self.origin + first.months / 12
        end = max(self.origin + (last.months + max(course.future_months, default=0)) / 12, start + 1)
        self.start, self.end = start - 0.02 * (end - start), end + 0.02 * (end - start)
        years = MaxNLocator(12, integer=True, min_n_ticks=1).tick_values(self.start, self.end)
        self.ticks = [(self.at(year), f"{abs(year):g}") for year in years if self.start <= year <= self.end]
        today = _year(datetime.date.today())
        self.today = self.at(today) if first.date and self.start < today < self.end else None

    def at(self, year: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (year - self.start) / (self.end - self.start), 1)

    def x(self, months: float) -> float:
        return self.at(self.origin + months / 12)


def _year(date: datetime.date) -> float:
    return date.year + (date.timetuple().tm_yday - 1) / 365.25


def timeline(
    course: Course, views: Mapping[Photograph, Prepared], covariates: Sequence[str], risk_title: str
) -> str:
    """An SVG picture. Of a long history it shows MOST_PHOTOGRAPHS, the first and the last among them."""
    axis = _TimeAxis(course)
    shown = [(v, views[v.photograph]) for v in course.visits if v.photograph and v.photograph in views]
    if len(shown) > MOST_PHOTOGRAPHS:
        shown = [shown[round(place)] for place in np.linspace(0, len(shown) - 1, MOST_PHOTOGRAPHS)]
    wanted = [axis.x(visit.months) for visit, _ in shown]
    middles = spread(wanted, _THUMBNAIL + 4, _LEFT, _RIGHT)
    photographs = [
        (x, middle, when(visit), embed_image(close_up(view, 2 * _THUMBNAIL)))
        for (visit, view), x, middle in zip(shown, wanted, middles, strict=True)
    ]
    panels = [_risk_panel(course, axis, risk_title, _TITLE + (_THUMBNAIL + 22 if shown else -14))]
    for name in covariates:
        if visits := [visit for visit in course.visits if name in visit.covariates]:
            panels.append(_covariate_panel(name, visits, axis, panels[-1].top + panels[-1].height + _TITLE))
    return render(
        "eyes/timeline.svg.jinja",
        width=_WIDTH,
        left=_LEFT,
        right=_RIGHT,
        bottom=panels[-1].top + panels[-1].height,
        side=_THUMBNAIL,
        axis=axis,
        latest=axis.x(course.visits[-1].months) if len(course.future_months) else None,
        photographs=photographs,
        panels=panels,
        labels={visit.label for visit in course.visits},
    )


def spread(wanted: list[float], width: float, low: float, high: float) -> list[float]:
    """Centres near the rising `wanted` ones, for boxes of `width` that stay apart and within low..high."""
    centres, least = [], low + width / 2
    for centre in wanted:
        centres.append(max(centre, least))
        least = centres[-1] + width
    return [min(centre, high - width * (len(centres) - n - 0.5)) for n, centre in enumerate(centres)]


def _risk_panel(course: Course, axis: _TimeAxis, title: str, top: float) -> _Panel:
    panel = _Panel(title, top, _RISK, 0, 1)
    panel.ticks = [(panel.y(risk), f"{risk:.0%}") for risk in (0, 0.25, 0.5, 0.75, 1)]
    xs = [axis.x(visit.months) for visit in course.visits]
    for x, visit, (risk, low, high) in zip(xs, course.visits, course.risks, strict=True):
        if not np.isnan(low):
            panel.add_line("interval", [x, x], [low, high])
        panel.dots.append((x, panel.y(1 if np.isnan(risk) else risk), visit.label, np.isnan(risk)))
    panel.add_line("past", xs, course.risks[:, 0])
    if len(course.future_months):
        later = [axis.x(course.visits[-1].months + months) for months in course.future_months]
        risks, low, high = course.future_risks.T
        panel.add_line("band", [*later, *later[::-1]], [*low, *high[::-1]])
        panel.add_line("future", later, risks)
    return panel


def _covariate_panel(name: str, visits: Sequence[Visit], axis: _TimeAxis, top: float) -> _Panel:
    months, values = np.array([(visit.months, visit.covariates[name]) for visit in visits]).T
    room = 0.05 * np.ptp(values) or 0.05 * abs(values[0]) or 1
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(values.min() - room, values.max() + room)
    panel = _Panel(name, top, _COVARIATE, ticks[0], ticks[-1], note=f"latest {values[-1]:g}")
    panel.ticks = [(panel.y(tick), f"{tick:g}") for tick in ticks]
    panel.dots = [
        (axis.x(visit.months), panel.y(value), visit.label, False)
        for visit, value in zip(visits, values, strict=True)
    ]
    if slope := slope_of(months / 12, values):
        ends = months[[0, -1]]
        panel.add_line("slope", [axis.x(end) for end in ends], slope.intercept + slope.per_year * ends / 12)
        panel.note += f"; slope {slope}"
    return panel


def close_up(view: Prepared, size: int, heat: np.ndarray | None = None) -> np.ndarray:
    """The part of a photograph that the model sees, perhaps under a map of its view."""
    stacked = isinstance(view, PreparedFrame)
    pixels = view.pixels() if stacked else read_photograph(view.photograph.path, _READ_SIDE)
    window = view.window.scaled(pixels.shape[1] / view.width, pixels.shape[0] / view.height)
    return draw_square(pixels if heat is None else under_heat(pixels, heat, view), window, size)
