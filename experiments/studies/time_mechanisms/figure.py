"""The learned time matrix against the gap, drawn from saved results."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from retinacast.reporting.pages import BLUE, GREEN, MUTED, ORANGE, page_style

TITLE = "The learned time matrix"
_KINDS = {
    ("encoder", "self_attention"): ("Encoder", BLUE),
    ("decoder", "self_attention"): ("Decoder, over labels", GREEN),
    ("decoder", "cross_attention"): ("Decoder, over visits", ORANGE),
}


def time_matrix(a: float, b: float, delta_months: float, gap_months: np.ndarray) -> np.ndarray:
    """Eqs. 6 and 7."""
    return np.exp(-(a * np.minimum(gap_months, delta_months) / delta_months + b))


def draw(studies: Sequence[Mapping[str, Any]], path: Path) -> None:
    """A panel for each study, with a line for each attention layer of each of its first row's models."""
    with page_style():
        figure = Figure(figsize=(max(2.7 * len(studies), 7), 3.4), layout="constrained")
        for axes, study in zip(figure.subplots(1, len(studies), squeeze=False)[0], studies, strict=True):
            gaps, settings = np.linspace(0, study["longest_months"], 100), study["settings"]
            start = time_matrix(settings["initial_a"], settings["initial_b"], settings["delta_months"], gaps)
            lines = {"Before training": axes.plot(gaps, start, "--", color=MUTED)[0]}
            for name, own in (layer for model in study["learned"] for layer in model.items()):
                label, colour = _KINDS[name.partition("_")[0], name.partition("/")[2]]
                learned = time_matrix(own["A"], own["B"], settings["delta_months"], gaps)
                (lines[label],) = axes.plot(gaps, learned, color=colour, alpha=0.7, lw=1.2)
            axes.set_title(textwrap.fill(study["title"], 32), fontsize=9)
            axes.set(xlabel="Gap between two visits (months)", ylim=(0, None))
        figure.supylabel("T, which multiplies a score", fontsize=9)
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
        figure.savefig(path, dpi=110, metadata={"Title": TITLE})
