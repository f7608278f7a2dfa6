"""One eye's discs over time, as `templates/measuring/discs.html` shows them on any page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib.ticker import MaxNLocator

from retinacast.data.photographs.alignment import register
from retinacast.data.records import Photograph, Visit
from retinacast.measuring.photographs import CLOSE_UP_SIZE, Measured
from retinacast.measuring.results import Measurement, short_name
from retinacast.reporting.pages import BLUE, MUTED, ORANGE, chart, embed_figure, embed_image

# Over 95% of the differences between two photographs of one eye are smaller. See docs/measure.md.
NOISE = 0.1


@dataclass(frozen=True)
class Shown:
    """A picture as a data address, and its outlines as the points of SVG polygons in a square of side 100."""

    measurement: Measurement
    picture: str
    outlines: Mapping[str, str]
    when: str = ""
    aligned: bool = True

    @property
    def name(self) -> str:
        return short_name(self.measurement.image)

    @classmethod
    def of(cls, measured: Measured, size: int, when: str = "", first: Measured | None = None) -> "Shown":
        """With `first`, the picture is moved onto that one, if their vessels can be matched."""
        pixels, found = measured.close_up(), measured.measurement
        to_picture, aligned = measured.window.to_square(CLOSE_UP_SIZE), True
        if first and found.disc and measured is not first:
            matrix = register(pixels, first.close_up())
            if aligned := matrix is not None:
                onto_first = cv2.invertAffineTransform(matrix)
                pixels = cv2.warpAffine(pixels, onto_first, pixels.shape[:2], flags=cv2.INTER_CUBIC)
                to_picture = onto_first @ np.vstack([to_picture, (0, 0, 1)])
        outlines = {}
        for name, ellipse in (("disc", found.disc), ("cup", found.cup)):
            if ellipse:
                points = (cv2.transform(ellipse.outline(40)[None], to_picture)[0] + 0.5) * 100 / CLOSE_UP_SIZE
                outlines[name] = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        return cls(found, embed_image(pixels, size), outlines, when, aligned)


@dataclass(frozen=True)
class Section:
    """`shown` has every photograph, earliest first, and `chart` is None with fewer than two ratios."""

    shown: Sequence[Shown]
    chart: str | None
    noise: float = NOISE

    @property
    def measured(self) -> list[Shown]:
        return [each for each in self.shown if each.measurement.disc]

    @property
    def change(self) -> float | None:
        """The latest ratio minus the first, as the page shows them."""
        ratios = [round(each.measurement.vcdr or 0.0, 2) for each in self.measured]
        return round(ratios[-1] - ratios[0], 2) if len(ratios) > 1 else None

    @property
    def verdict(self) -> str:
        if self.change is None:
            return "Too few measurements to compare"
        if abs(self.change) <= self.noise:
            return "Within the noise"
        if self.measured[0].measurement.flags or self.measured[-1].measurement.flags:
            return "Unsure, since a photograph is flagged"
        return "Beyond the noise"


def section_of(
    visits: Sequence[Visit], measured: Mapping[Photograph, Measured], timed: bool = True
) -> Section:
    """Without `timed`, only the order of the visits is known."""
    own = [(visit, measured[visit.photograph]) for visit in visits if visit.photograph]
    first = next((each for _, each in own if each.measurement.disc), None)
    shown = [
        Shown.of(each, CLOSE_UP_SIZE, when(visit) if timed else f"photograph {number}", first)
        for number, (visit, each) in enumerate(own, start=1)
    ]
    times = [visit.months / 12 if timed else number for number, (visit, _) in enumerate(own, start=1)]
    points = [
        (time, each.measurement) for time, each in zip(times, shown, strict=True) if each.measurement.disc
    ]
    return Section(shown, _chart(points, timed) if len(points) > 1 else None)


def when(visit: Visit) -> str:
    return visit.date.isoformat() if visit.date else f"month {visit.months:.1f}"


def _chart(points: Sequence[tuple[float, Measurement]], timed: bool) -> str:
    times, ratios = np.array([(time, found.vcdr) for time, found in points]).T
    flagged = np.array([bool(found.flags) for _, found in points])
    with chart(4.6, 4.2) as (figure, axes):
        figure.set_layout_engine(None)
        figure.subplots_adjust(left=0.13, right=0.97, bottom=0.11, top=0.92)
        band = ratios[0] - NOISE, ratios[0] + NOISE
        axes.axhspan(*band, color=MUTED, alpha=0.15, lw=0, label="Noise about the first")
        axes.plot(times[~flagged], ratios[~flagged], "o", color=BLUE, label="Measured")
        if flagged.any():
            axes.plot(times[flagged], ratios[flagged], "o", mfc="white", mec=ORANGE, label="Flagged")
        axes.set(ylim=(0, 1), ylabel="Vertical cup-to-disc ratio")
        axes.set_xlabel("Years since the first visit" if timed else "Photograph")
        if not timed:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="upper right", ncols=3, borderaxespad=0.2)
        return embed_figure(figure)
