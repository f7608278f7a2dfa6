"""One eye's discs over time, for any page, and the pages of `retinacast measure`.

Those are numbered, so that no patient id becomes a file name.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from retinacast.console import track
from retinacast.data.photograph_lists import short_name
from retinacast.data.photographs.preparation import STEREO_PAIR
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.measuring.photographs import CLOSE_UP_SIZE, Measured, matched_to_first
from retinacast.measuring.results import Measurement
from retinacast.reporting.pages import (
    BLUE,
    MUTED,
    ORANGE,
    ResultSource,
    embed_figure,
    embed_image,
    page_style,
    render,
)

# About 95% of the differences between two photographs of one eye are smaller. See docs/results.md.
NOISE = 0.1

INDEX = "index.html"
_TITLE = "Disc and cup"
_ON_A_SHEET, _THUMBNAIL_SIZE, _MOST_SHOWN_LARGE = 300, 200, 12
SIDES = {"OD": "right eye (OD)", "OS": "left eye (OS)"}


@dataclass(frozen=True)
class Shown:
    """A picture as a data address, and its outlines as the points of SVG polygons in a square of side 100."""

    measurement: Measurement
    picture: str
    outlines: Mapping[str, str]
    when: str = ""

    @property
    def name(self) -> str:
        return short_name(self.measurement.image)

    @classmethod
    def of(cls, measured: Measured, size: int, when: str = "") -> "Shown":
        """With `when`, it is one of an eye's series, and is moved onto the first if their vessels match."""
        pixels, found = measured.close_up(), measured.measurement
        to_picture = measured.window.to_square(CLOSE_UP_SIZE)
        if when and measured.onto_first is not None:
            pixels = cv2.warpAffine(pixels, measured.onto_first, pixels.shape[:2], flags=cv2.INTER_CUBIC)
            to_picture = measured.onto_first @ np.vstack([to_picture, (0, 0, 1)])
        outlines = {}
        for name, ellipse in (("disc", found.disc), ("cup", found.cup)):
            if ellipse:
                points = (cv2.transform(ellipse.outline(40)[None], to_picture)[0] + 0.5) * 100 / CLOSE_UP_SIZE
                outlines[name] = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        return cls(found, embed_image(pixels, size), outlines, when)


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
    def doubts(self) -> list[str]:
        """The flags that forbid comparing the first ratio with the latest."""
        ends = self.measured[:1] + self.measured[-1:]
        return sorted({flag for each in ends for flag in each.measurement.flags} - {STEREO_PAIR})

    @property
    def change(self) -> float | None:
        """The latest ratio minus the first, as the page shows them. None if they can't be compared."""
        ratios = [round(each.measurement.vcdr or 0.0, 2) for each in self.measured]
        return round(ratios[-1] - ratios[0], 2) if len(ratios) > 1 and not self.doubts else None

    @property
    def verdict(self) -> str:
        if self.change is None:
            return "Too few measurements to compare" if len(self.measured) < 2 else "No comparison"
        return "Within the noise" if abs(self.change) <= self.noise else "Beyond the noise"


def section_of(
    visits: Sequence[Visit], measured: Mapping[Photograph, Measured], timed: bool = True
) -> Section:
    """Without `timed`, only the order of the visits is known."""
    visits = [visit for visit in visits if visit.photograph]
    series = matched_to_first([measured[visit.photograph] for visit in visits if visit.photograph])
    shown = [
        Shown.of(each, CLOSE_UP_SIZE, when(visit) if timed else f"photograph {number}")
        for number, (visit, each) in enumerate(zip(visits, series, strict=True), start=1)
    ]
    times = [visit.months / 12 if timed else number for number, visit in enumerate(visits, start=1)]
    points = [(at, each.measurement) for at, each in zip(times, series, strict=True) if each.measurement.disc]
    return Section(shown, _chart(points, timed) if len(points) > 1 else None)


def when(visit: Visit) -> str:
    return visit.date.isoformat() if visit.date else f"month {visit.months:.1f}"


def _chart(points: Sequence[tuple[float, Measurement]], timed: bool) -> str:
    times, ratios = np.array([(time, found.vcdr) for time, found in points]).T
    flagged = np.array([bool(found.flags) for _, found in points])
    with page_style():
        axes = (figure := Figure(figsize=(4.6, 4.2))).subplots()
        figure.subplots_adjust(left=0.13, right=0.97, bottom=0.11, top=0.92)
        band = ratios[0] - NOISE, ratios[0] + NOISE
        axes.axhspan(*band, color=MUTED, alpha=0.15, lw=0, label="Noise around the first")
        axes.plot(times[~flagged], ratios[~flagged], "o", color=BLUE, label="Measured")
        if flagged.any():
            axes.plot(times[flagged], ratios[flagged], "o", mfc="white", mec=ORANGE, label="Flagged")
        axes.set(ylim=(0, 1), ylabel="Vertical cup-to-disc ratio")
        axes.set_xlabel("Years since the first visit" if timed else "Photograph")
        if not timed:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="upper right", ncols=3, borderaxespad=0.2)
        return embed_figure(figure)


def pages(
    measured: Mapping[Photograph, Measured], eyes: Sequence[EyeHistory], data: str, simulated: bool
) -> Iterator[tuple[str, str]]:
    """Each page's name and text. An eye without a patient id has photographs in order, but no times."""
    source = ResultSource(data, "disc and cup outliner", "", "dinov2-small", simulated)
    listed = []
    for page, eye in track(zip(eye_names(len(eyes)), eyes, strict=True), "Drawing each eye", len(eyes)):
        name = f"patient {eye.patient_id}, {SIDES[eye.eye]}" if eye.patient_id else "one eye"
        discs = section_of(eye.visits, measured, timed=bool(eye.patient_id))
        yield page, render("measuring/eye.html", title=f"{_TITLE}: {name}", provenance=source, discs=discs)
        listed.append(
            {
                "page": page,
                "name": name[0].upper() + name[1:],
                "photographs": len(discs.shown),
                "flagged": sum(bool(each.measurement.flags) for each in discs.shown),
                "ratios": [each.measurement.vcdr for each in discs.measured],
                "verdict": discs.verdict,
            }
        )
    every, sheets = list(measured.values()), sheet_names(len(measured))
    size = CLOSE_UP_SIZE if len(every) <= _MOST_SHOWN_LARGE else _THUMBNAIL_SIZE
    for number, sheet in enumerate(sheets):
        shown = [Shown.of(each, size) for each in every[number * _ON_A_SHEET :][:_ON_A_SHEET]]
        contents = {"eyes": [] if number else listed, "photographs": shown, "sheets": sheets, "sheet": sheet}
        yield sheet, render("measuring/index.html", title=_TITLE, provenance=source, size=size, **contents)


def sheet_names(photographs: int) -> list[str]:
    return [INDEX, *(f"photographs-{n}.html" for n in range(2, math.ceil(photographs / _ON_A_SHEET) + 1))]


def eye_names(eyes: int) -> list[str]:
    return [f"discs-{number:04d}.html" for number in range(1, eyes + 1)]
