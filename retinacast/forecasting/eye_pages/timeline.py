"""The figure of an eye's course: photographs, risk and attention on one true time axis."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from matplotlib.ticker import PercentFormatter

from retinacast.forecasting.eye_pages.course import Course
from retinacast.forecasting.eye_pages.pictures import Pictures
from retinacast.measuring.section import when
from retinacast.reporting.pages import BLUE, GREEN, MUTED, ORANGE, RULE

MOST_PHOTOGRAPHS = 10
# In inches. The layout is fixed, since Matplotlib's own takes longer than all the drawing.
_WIDTH, _LEFT, _RIGHT, _THUMBNAIL, _RISK, _ATTENTION = 10.0, 0.75, 0.15, 0.86, 1.9, 0.6
_THUMBNAIL_PIXELS = 128
_TIME_AXIS = "Years since the first visit"
_LABELS = {0: ("Negative", "white", BLUE), 1: ("Positive", ORANGE, ORANGE), None: ("Ungraded", RULE, MUTED)}


def timeline(course: Course, pictures: Pictures, attention: np.ndarray | None, title: str = "") -> Figure:
    """Call it inside `page_style`. Of a long history it shows MOST_PHOTOGRAPHS, the first and last too."""
    shown = [visit for visit in course.visits if visit.photograph in pictures]
    if len(shown) > MOST_PHOTOGRAPHS:
        shown = [shown[round(place)] for place in np.linspace(0, len(shown) - 1, MOST_PHOTOGRAPHS)]
    drawn = [pictures[visit.photograph] for visit in shown if visit.photograph]
    rows = (1 + any(picture.has_close_up for picture in drawn)) if shown else 0
    risk_bottom = 0.75 if attention is None else 0.75 + _ATTENTION + 0.2
    photographs_bottom = risk_bottom + _RISK + 0.35 * bool(rows)
    height = photographs_bottom + rows * _THUMBNAIL + (0.55 if title else 0.2)
    figure = Figure(figsize=(_WIDTH, height))

    def axes_at(left: float, bottom: float, width: float, tall: float) -> Axes:
        return figure.add_axes((left / _WIDTH, bottom / height, width / _WIDTH, tall / height))

    span = _WIDTH - _LEFT - _RIGHT
    risk_axes = axes_at(_LEFT, risk_bottom, span, _RISK)
    _draw_risks(risk_axes, course)
    if attention is None:
        risk_axes.tick_params(labelbottom=True)
        risk_axes.set_xlabel(_TIME_AXIS)
    else:
        _draw_attention(axes_at(_LEFT, 0.75, span, _ATTENTION), course, attention, risk_axes.get_xlim())
    figure.legend(*risk_axes.get_legend_handles_labels(), loc="lower center", ncols=7, borderaxespad=0.1)
    if title:
        figure.suptitle(title, x=_LEFT / _WIDTH, y=1 - 0.08 / height, ha="left", fontweight="bold")

    start, end = risk_axes.get_xlim()
    wanted = [_LEFT + span * (visit.months / 12 - start) / (end - start) for visit in shown]
    middles = spread(wanted, _THUMBNAIL + 0.04, _LEFT, _LEFT + span)
    for visit, picture, middle in zip(shown, drawn, middles, strict=True):
        views = [picture.close_up(_THUMBNAIL_PIXELS), picture.whole(_THUMBNAIL_PIXELS)][-rows:]
        axes = axes_at(middle - _THUMBNAIL / 2, photographs_bottom, _THUMBNAIL, rows * _THUMBNAIL)
        axes.imshow(np.vstack(views[::-1]), interpolation="none")
        axes.set_axis_off()
        axes.text(0.5, 1.02, when(visit), transform=axes.transAxes, ha="center", va="bottom", fontsize=7.5)
        on_axis = (visit.months / 12, 1), risk_axes.get_xaxis_transform()
        figure.add_artist(
            ConnectionPatch((0.5, 0), on_axis[0], axes.transAxes, on_axis[1], color=MUTED, lw=0.6)
        )
    return figure


def spread(wanted: list[float], width: float, low: float, high: float) -> list[float]:
    """Centres near the rising `wanted` ones, for boxes of `width` that stay apart and within low..high."""
    centres, least = [], low + width / 2
    for centre in wanted:
        centres.append(max(centre, least))
        least = centres[-1] + width
    return [min(centre, high - width * (len(centres) - n - 0.5)) for n, centre in enumerate(centres)]


def _draw_risks(axes: Axes, course: Course) -> None:
    years = np.array([visit.months for visit in course.visits]) / 12
    axes.vlines(years, 0, 1.04, color=RULE, lw=0.6)
    axes.plot(years, course.risks, color=BLUE, lw=1.5, label=f"Risk {course.question}, at each visit")
    if course.bands.size:
        axes.vlines(years, *course.bands.T, color=BLUE, lw=5, alpha=0.2)
    heights = np.nan_to_num(course.risks, nan=1.0)  # A visit without a risk is marked at the top.
    for label, (name, face, edge) in _LABELS.items():
        chosen = np.array([visit.label == label for visit in course.visits])
        if chosen.any():
            axes.plot(years[chosen], heights[chosen], "o", mfc=face, mec=edge, label=name, clip_on=False)
    end = max(years[-1], years[0] + 1)  # On a shorter axis, the margin would show negative years.
    if len(course.future_months):
        future = years[-1] + course.future_months / 12
        end, trained_until = future[-1], years[-1] + course.longest_trained_months / 12
        axes.axvspan(years[-1], end, color=GREEN, alpha=0.07, lw=0)
        axes.plot(
            future,
            course.future_risks,
            color=GREEN,
            lw=2,
            label=f"Risk {'by' if course.survival else 'on'} later dates",
        )
        if course.future_bands.size:
            axes.fill_between(
                future, *course.future_bands.T, color=GREEN, alpha=0.22, lw=0, label="95% interval"
            )
        if trained_until < end:
            hatching = {"facecolor": "none", "edgecolor": MUTED, "hatch": "//", "lw": 0, "alpha": 0.5}
            axes.axvspan(trained_until, end, label="Beyond training", **hatching)  # type: ignore[arg-type]
    margin = max(0.02 * (end - years[0]), 0.05)
    axes.set(
        xlim=(years[0] - margin, end + margin),
        ylim=(0, 1.04),
        ylabel=f"Risk of {'converting' if course.survival else 'a positive label'}",
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelbottom=False)


def _draw_attention(axes: Axes, course: Course, attention: np.ndarray, limits: tuple[float, float]) -> None:
    years = [visit.months / 12 for visit in course.visits]
    axes.vlines(years, 0, attention, color=MUTED, lw=4)
    top = np.ceil(attention.max() * 10 - 1e-4) / 10
    axes.set(xlim=limits, ylim=(0, top), yticks=(0, top), ylabel="Attention")
    axes.set_xlabel(_TIME_AXIS)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
