"""The learning curves that every report has, the style of its small charts, and those as files."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from retinacast.reporting.pages import (
    BLUE,
    MUTED,
    ORANGE,
    ResultSource,
    chart,
    embed_figure,
)

GUIDE: dict[str, Any] = {"color": "#aab4be", "linewidth": 0.8, "zorder": 1}


class FigureFiles:
    """Keeps a page's figures as SVG files too, each with a legend and a line that names its data."""

    def __init__(self, source: ResultSource) -> None:
        self.contents: dict[str, str] = {}
        marks = (
            " (simulated)" * source.simulated + ", trained on simulated data" * source.trained_on_simulated
        )
        self.source = (
            f"{source.data}{marks}\n{source.model}{' (sees the future)' * source.sees_future}, "
            f"{source.preset} preset, image encoder {source.encoder}"
        )

    def keep(self, name: str, figure: Figure) -> str:
        """Keep a figure under this name, and return its address for the page."""
        address, (axes,), file = embed_figure(figure), figure.axes, io.StringIO()
        handles, labels = ([], []) if axes.get_legend() else axes.get_legend_handles_labels()
        if labels:
            figure.legend(handles, labels, loc="upper left", bbox_to_anchor=(0.13, 0), borderaxespad=0)
        figure.text(0.15, 1, self.source, va="bottom", fontsize=7, color=MUTED)
        (width, height), below = figure.get_size_inches(), 0.17 * len(labels) + 0.05
        box = Bbox.from_extents(0, -below, width, height + 0.3)
        figure.savefig(file, format="svg", bbox_inches=box, metadata={"Date": None})
        self.contents[name] = file.getvalue()
        return address


def learning_curves(
    histories: Sequence[Sequence[Mapping[str, Any]]], keys: Mapping[str, str], title: str
) -> str | None:
    """A line for each key (to its legend entry) and each history, or None if there is nothing to draw."""
    if all(entry.get(key) is None for history in histories for entry in history for key in keys):
        return None
    with small_chart() as (figure, axes):
        for history in histories:
            epochs = [entry["epoch"] for entry in history]
            for key, label in keys.items():
                values = np.array([entry.get(key) for entry in history], dtype=float)
                style: Any = {"color": BLUE} if key.startswith("val") else {"color": MUTED, "dashes": (4, 2)}
                axes.plot(epochs, values, label=label, linewidth=1.8 if len(histories) == 1 else 1, **style)
                if key.startswith("val"):
                    kept = [index for index, entry in enumerate(history) if entry.get("best")][-1:]
                    axes.plot(
                        [epochs[i] for i in kept],
                        values[kept],
                        "o",
                        color=ORANGE,
                        label="Epoch kept",
                        zorder=4,
                    )
        longest = max(histories, key=len)
        starts = [after for before, after in pairwise(longest) if after.get("stage") != before.get("stage")]
        for number, entry in enumerate(starts, start=2):
            axes.axvline(entry["epoch"] - 0.5, label="New stage", **GUIDE)
            if len(longest) <= 15 * len(starts):
                at = (entry["epoch"] - 0.5, 1)
                axes.annotate(f" {number}", at, xycoords=("data", "axes fraction"), va="top", color=MUTED)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="Epoch", ylabel=title)
        handles, labels = axes.get_legend_handles_labels()
        once = dict(zip(labels, handles, strict=True))
        figure.subplots_adjust(top=0.89)
        figure.legend(once.values(), once, loc="upper right", ncols=4, columnspacing=1, borderaxespad=0)
        return embed_figure(figure)


@contextmanager
def small_chart() -> Iterator[tuple[Figure, Axes]]:
    """Fixed margins line the axes up across figures, and spare each a second drawing."""
    with chart(4.6, 2.8) as (figure, axes):
        figure.set_layout_engine(None)
        figure.subplots_adjust(left=0.15, right=0.97, bottom=0.165, top=0.97)
        axes.locator_params(nbins=5)
        yield figure, axes
