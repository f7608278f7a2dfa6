"""The pages of `retinacast measure`. They are numbered, so that no patient id becomes a file name."""

import math
from collections.abc import Iterator, Mapping, Sequence

from retinacast.console import track
from retinacast.data.records import EyeHistory, Photograph
from retinacast.measuring.photographs import CLOSE_UP_SIZE, Measured
from retinacast.measuring.section import Shown, section_of
from retinacast.outputs import Outputs
from retinacast.reporting.pages import ResultSource, render

INDEX = "index.html"
_TITLE = "Disc and cup"
_ON_A_SHEET, _THUMBNAIL_SIZE, _MOST_SHOWN_LARGE = 300, 200, 12
_SIDES = {"OD": "right eye (OD)", "OS": "left eye (OS)"}


def declare_pages(outputs: Outputs, photographs: int, eyes: int) -> None:
    outputs.add(*_sheet_names(photographs), *_eye_names(eyes))


def pages(
    measured: Mapping[Photograph, Measured], eyes: Sequence[EyeHistory], data: str, simulated: bool
) -> Iterator[tuple[str, str]]:
    """Each page's name and text. An eye without a patient id has photographs in order, but no times."""
    source = ResultSource(data, "disc and cup outliner", "", "dinov2-small", simulated)
    listed = []
    for page, eye in track(zip(_eye_names(len(eyes)), eyes, strict=True), "Drawing each eye", len(eyes)):
        name = f"patient {eye.patient_id}, {_SIDES[eye.eye]}" if eye.patient_id else "one eye"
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
    every, sheets = list(measured.values()), _sheet_names(len(measured))
    size = CLOSE_UP_SIZE if len(every) <= _MOST_SHOWN_LARGE else _THUMBNAIL_SIZE
    for number, sheet in enumerate(sheets):
        shown = [Shown.of(each, size) for each in every[number * _ON_A_SHEET :][:_ON_A_SHEET]]
        contents = {"eyes": [] if number else listed, "photographs": shown, "sheets": sheets, "sheet": sheet}
        yield sheet, render("measuring/index.html", title=_TITLE, provenance=source, size=size, **contents)


def _sheet_names(photographs: int) -> list[str]:
    return [INDEX, *(f"photographs-{n}.html" for n in range(2, math.ceil(photographs / _ON_A_SHEET) + 1))]


def _eye_names(eyes: int) -> list[str]:
    return [f"discs-{number:04d}.html" for number in range(1, eyes + 1)]
