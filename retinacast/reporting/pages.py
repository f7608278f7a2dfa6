"""The shell of every page: one HTML file that needs no network, with users' text escaped.

A template extends `base.html`, and is given `title` and a `ResultSource` as `provenance`.
"""

import base64
import functools
import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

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
        return cls(data, settings.model, settings.preset, encoder, simulated, sees_future, **more)

    @classmethod
    def of_run(cls, run: "Run", data: str | None = None, simulated: bool = False) -> "ResultSource":
        """For a run on its own table, or else on the table named `data`, which may be `simulated`."""
        if data is None and not run.recalibrated:
            return cls.of(run.settings, run.data_name, run.simulated)
        if data is None:
            data, simulated = run.data_name, run.manifest.data.simulated
        trained_on = run.trained_on + f", and recalibrated on {run.data_name}" * run.recalibrated
        return cls.of(
            run.settings, data, simulated, trained_on=trained_on, trained_on_simulated=run.simulated
        )


def render(template: str, **values: Any) -> str:
    """Fill in a template, named by its path under `templates/`."""
    return _environment().get_template(template).render(version=__version__, **values)


def page_style() -> AbstractContextManager[None]:
    """The pages' style, for a figure that is laid out by hand."""
    return matplotlib.rc_context(_STYLE)


@contextmanager
def chart(width_inches: float = 4.2, height_inches: float = 3.3) -> Iterator[tuple[Figure, Axes]]:
    """A figure in the pages' style. Draw and call `embed_figure` inside the block."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
        yield figure, figure.subplots()


def embed_figure(figure: Figure, *, photographs: bool = False) -> str:
    """An SVG data address, for the `src` of an <img>. `photographs` in it are kept as JPEG, not PNG."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(buffer, format="svg", metadata={"Date": None}, transparent=True)
    if photographs:
        buffer = io.BytesIO(
            re.sub(r'data:image/png;base64,([^"]+)', _as_jpeg, buffer.getvalue().decode()).encode()
        )
    return _data_address("image/svg+xml", buffer)


def _as_jpeg(png: re.Match[str]) -> str:
    image = Image.open(io.BytesIO(base64.b64decode(png[1])))
    return embed_image(np.asarray(image), max(image.size))


def embed_image(pixels: np.ndarray, max_side: int = 320) -> str:
    """A JPEG data address of RGB bytes (height, width, 3), reduced to at most `max_side`."""
    image = Image.fromarray(np.asarray(pixels, dtype=np.uint8))
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=85)
    return _data_address("image/jpeg", buffer)


def _data_address(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("retinacast.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
