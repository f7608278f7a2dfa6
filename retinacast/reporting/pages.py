"""The shell of every page, and its charts: one HTML file that needs no network, with users' text escaped.

A template extends `base.html`, and is given `title` and a `ResultSource` as `provenance`.
"""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import cv2
import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from PIL import Image

from retinacast.data.photographs.preparation import Prepared, to_original
from retinacast.settings import Settings
from retinacast.version import __version__

if TYPE_CHECKING:
    from retinacast.runs import Run

INK, MUTED, RULE = "#1c2733", "#5b6875", "#d9dfe5"
BLUE, ORANGE, GREEN, PURPLE, GOLD = "#0b5c9e", "#c8551b", "#1b8a6b", "#9b5ba5", "#b38600"

_STYLE: Any = {
    "font.size": 9,
    "font.family": "sans-serif",
    "text.color": INK,
    "text.parse_math": False,  # A user's "$" stays text.
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "retinacast",  # The same results give the same bytes.
}
GUIDE: dict[str, Any] = {"color": "#aab4be", "linewidth": 0.8, "zorder": 1}
_MOST_OPAQUE = 0.6
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("retinacast.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class ResultSource:
    """What a page's figures rest on. `trained_on` is blank where that is `data` itself."""

    data: str
    model: str
    preset: str
    encoder: str
    simulated: bool = False
    sees_future: bool = False
    trained_on: str = ""
    trained_on_simulated: bool = False

    @classmethod
    def of(cls, settings: Settings, data: str, simulated: bool, **more: Any) -> "ResultSource":
        encoder = str(getattr(settings, "image_encoder", "none"))
        sees_future = bool(getattr(settings, "sees_future", False))
        return cls(data, settings.full_name, settings.preset, encoder, simulated, sees_future, **more)

    @classmethod
    def of_run(cls, run: "Run", data: str | None = None, simulated: bool = False) -> "ResultSource":
        """For a run on its own table, or else on the table named `data`, which may be `simulated`."""
        settings = run.settings
        if run.built_by_script:
            settings = settings.model_copy(update={"model": "a script's own model"})
        if data is None and not run.recalibrated:
            return cls.of(settings, run.data_name, run.simulated)
        if data is None:
            data, simulated = run.data_name, run.manifest.data.simulated
        trained_on = run.trained_on + (f", and recalibrated on {run.data_name}" if run.recalibrated else "")
        return cls.of(settings, data, simulated, trained_on=trained_on, trained_on_simulated=run.simulated)


def render(template: str, **values: Any) -> str:
    """Fill in a template, named by its path under `templates/`."""
    return _TEMPLATES.get_template(template).render(version=__version__, **values)


def page_style() -> AbstractContextManager[None]:
    """The pages' style, for a figure that is laid out by hand."""
    return matplotlib.rc_context(_STYLE)


def embed_figure(figure: Figure) -> str:
    """An SVG data address, for the `src` of an <img>."""
    buffer = io.BytesIO()
    with page_style():
        figure.savefig(buffer, format="svg", metadata={"Date": None}, transparent=True)
    return _data_address("image/svg+xml", buffer)


def embed_image(pixels: np.ndarray, max_side: int = 320) -> str:
    """A JPEG data address of RGB bytes (height, width, 3), reduced to at most `max_side`."""
    image = Image.fromarray(np.asarray(pixels, dtype=np.uint8))
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=85)
    return _data_address("image/jpeg", buffer)


def under_heat(pixels: np.ndarray, heat: np.ndarray, view: Prepared) -> np.ndarray:
    """A photograph under a map (rows, columns) of its view, in 0..1."""
    carried = to_original(heat, view, pixels.shape).clip(0, 1)
    # Blue to yellow-green, and a grey photograph beneath: a fundus is itself red and yellow.
    colours = matplotlib.colormaps["viridis"](carried)[..., :3] * 255
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    opacity = _MOST_OPAQUE * np.sqrt(carried)[..., None]
    return np.rint((1 - opacity) * grey + opacity * colours).astype(np.uint8)


def _data_address(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


class FigureFiles:
    """Keeps a page's figures as SVG files too, each with a legend and a line that names its data."""

    def __init__(self, source: ResultSource) -> None:
        self.contents: dict[str, str] = {}
        marks = " (simulated)" if source.simulated else ""
        marks += ", trained on simulated data" if source.trained_on_simulated else ""
        self.source = (
            f"{source.data}{marks}\n{source.model}{' (sees the future)' if source.sees_future else ''}, "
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
            epochs = np.array([entry["epoch"] for entry in history])
            for key, label in keys.items():
                values = np.array([entry.get(key) for entry in history], dtype=float)
                style: Any = {"color": BLUE} if key.startswith("val") else {"color": MUTED, "dashes": (4, 2)}
                axes.plot(epochs, values, label=label, linewidth=1.8 if len(histories) == 1 else 1, **style)
                if key.startswith("val"):
                    kept = np.flatnonzero([bool(entry.get("best")) for entry in history])[-1:]
                    axes.plot(epochs[kept], values[kept], "o", color=ORANGE, label="Epoch kept", zorder=4)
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
    """A figure in the pages' style. Draw and call `embed_figure` inside the block.

    Fixed margins line the axes up across figures, and spare each a second drawing.
    """
    with page_style():
        figure = Figure(figsize=(4.6, 2.8))
        axes = figure.subplots()
        figure.subplots_adjust(left=0.15, right=0.97, bottom=0.165, top=0.97)
        axes.locator_params(nbins=5)
        yield figure, axes
