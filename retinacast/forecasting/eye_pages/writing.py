"""Filling in the page of each eye, and their index."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from retinacast.console import remark, track
from retinacast.data.clips import cut
from retinacast.data.records import EyeHistory, Frame, Photograph
from retinacast.data.sources import Source
from retinacast.errors import DownloadError
from retinacast.forecasting.explanation import Explainer
from retinacast.forecasting.eye_pages.course import Course, courses, question
from retinacast.forecasting.eye_pages.folder import INDEX, page_name, write_pages
from retinacast.forecasting.eye_pages.pictures import pictures_of
from retinacast.forecasting.eye_pages.timeline import MOST_PHOTOGRAPHS, timeline
from retinacast.forecasting.flags import SIMULATED
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import Forecast
from retinacast.measuring.photographs import Measured, measure_photographs
from retinacast.measuring.section import section_of, when
from retinacast.outputs import Outputs
from retinacast.reporting.held_out import table_name
from retinacast.reporting.pages import ResultSource, embed_figure, embed_image, page_style, render
from retinacast.runs import Run
from retinacast.runs.provenance import is_simulated

_MAP_PIXELS = 360
_SIDES = {"OD": "right eye (OD)", "OS": "left eye (OS)"}


def write_eye_pages(
    run: Run,
    forecaster: Forecaster,
    table: Source,
    eyes: Sequence[EyeHistory],
    forecasts: Sequence[Forecast],
    outputs: Outputs,
    measure: bool = True,
) -> None:
    """Write index.html, which lists the eyes by risk, and a page for each eye that the model can read."""
    rows: dict[tuple[str, str], list[Forecast]] = defaultdict(list)
    for row in forecasts:
        rows[row.patient_id, row.eye].append(row)
    horizons = list(dict.fromkeys(row.months_ahead for row in forecasts))
    clips = [clip for eye in eyes if (clip := cut(eye, forecaster.settings)).shown]
    names = {(c.eye.patient_id, c.eye.eye): page_name(number) for number, c in enumerate(clips, start=1)}
    measured, not_measured = _measured([clip.eye for clip in clips]) if measure else ({}, "")
    shared = {
        "provenance": ResultSource.of_run(run, table_name(table), is_simulated(eyes)),
        "questions": [question(months, forecaster.objective.cumulative) for months in horizons],
        "calibrated": bool(run.facts.calibration),
        "verdicts": run.facts.verdicts,
        "survival": forecaster.objective.cumulative,
        "members": forecaster.settings.members,
        "percent": percent,
        "flags_of": _flags_of,
        "index": INDEX,
        "not_measured": not_measured,
    }

    def pages() -> Iterator[tuple[str, str]]:
        explainer = Explainer(forecaster, horizons[0])
        for course in track(courses(forecaster, clips, list(filter(None, horizons))), "Drawing each eye"):
            key = course.clip.eye.patient_id, course.clip.eye.eye
            title, contents = f"Patient {key[0]}, {_SIDES[key[1]]}", _contents(course, explainer)
            eye = course.clip.eye
            contents["discs"] = section_of(eye.visits, measured) if measured and eye.photographs else None
            yield names[key], render("eyes/eye.html", title=title, forecasts=rows[key], **contents, **shared)

    listed = []
    for key, own in rows.items():
        first = next((row for row in own if row.risk is not None), own[0])
        group = "No forecast" if first.risk is None else "Dates that have passed" if first.date_passed else ""
        group = group or ("Already positive" if first.last_label == 1 else "Negative or ungraded")
        listed.append({"page": names.get(key), "forecasts": own, "group": group, "risk": first.risk or 0})
    listed.sort(key=lambda eye: -eye["risk"])
    write_pages(outputs, pages(), render("eyes/index.html", title="Eyes by risk", eyes=listed, **shared))


def _measured(eyes: Sequence[EyeHistory]) -> tuple[dict[Photograph, Measured], str]:
    """The measurements, or why there are none: a forecast's page does not depend on a download."""
    photographs = list({p: None for eye in eyes for p in eye.photographs if not isinstance(p, Frame)})
    try:
        return dict(zip(photographs, measure_photographs(photographs), strict=True)), ""
    except DownloadError as problem:
        remark(f"Note: the pages show no measured discs. {problem}")
        return {}, "The model that measures discs could not be downloaded."


def percent(risk: float) -> str:
    """A risk in whole percent, and never as a certainty."""
    if math.isnan(risk):
        return "none"
    return "under 1%" if risk < 0.01 else "over 99%" if risk > 0.99 else f"{risk:.0%}"


def _flags_of(forecasts: Sequence[Forecast]) -> list[str]:
    """An eye's flags, without those that its page says in other words."""
    return list(dict.fromkeys(flag for row in forecasts for flag in row.flags if flag != SIMULATED))


def _contents(course: Course, explainer: Explainer) -> dict[str, Any]:
    settings = explainer.forecaster.settings
    pictures = pictures_of(explainer.forecaster.prepared([course.clip.eye]))
    attention, heat = explainer.attention(course.clip), explainer.grad_cam(course.clip)
    with page_style():
        figure = embed_figure(timeline(course, pictures, attention), photographs=True)
    contents = {
        "timeline": figure,
        "photographs_left_out": max(len(pictures) - MOST_PHOTOGRAPHS, 0),
        "visits": list(zip_longest(course.visits, course.risks, () if attention is None else attention)),
        "photographs": settings.reads_photographs,
        "attends": attention is not None,
        "covariates": settings.covariates,
        "uses_labels": settings.use_labels,
        "when": when,
        "map": None,
    }
    if heat is not None:
        visit, picture = next((v, pictures[v.photograph]) for v in course.visits[::-1] if v.photograph)
        pair = (picture, picture.under(heat))
        views = [each.whole(_MAP_PIXELS) for each in pair]
        views += [each.close_up(_MAP_PIXELS) for each in pair if picture.has_close_up]
        images = [embed_image(view, _MAP_PIXELS) for view in views]
        contents["map"] = {"when": when(visit), "images": images, "empty": not heat.any(), "cells": len(heat)}
    return contents
