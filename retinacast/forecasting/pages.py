"""A page for each eye, and their index."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from retinacast.console import remark, track
from retinacast.data.clips import cut
from retinacast.data.objectives import NextVisit
from retinacast.data.records import EyeHistory, Frame, Photograph
from retinacast.data.sources import Source
from retinacast.errors import DownloadError
from retinacast.files import write_text
from retinacast.forecasting.explanation import Course, Explainer, courses, leading_horizon
from retinacast.forecasting.flags import NO_FORECAST, SEES_FUTURE, SIMULATED
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import INDEX, Forecast, page_name
from retinacast.forecasting.timeline import MOST_PHOTOGRAPHS, close_up, timeline
from retinacast.measuring.pages import SIDES, section_of, when
from retinacast.measuring.photographs import Measured, measure_photographs
from retinacast.outputs import Outputs
from retinacast.reporting.held_out import table_name
from retinacast.reporting.pages import ResultSource, embed_image, render
from retinacast.runs import Run
from retinacast.runs.provenance import is_simulated

_MAP_PIXELS = 360
_GROUPS = ("Never positive so far", "Has been positive", "Dates that have passed", "No forecast")


class _Listed(NamedTuple):
    """An eye with its rows, one for each horizon. An eye that gives the model nothing has no `page`."""

    eye: EyeHistory
    forecasts: list[Forecast]
    page: str | None

    @property
    def with_risk(self) -> list[Forecast]:
        return [row for row in self.forecasts if row.risk is not None]

    @property
    def group(self) -> str:
        if not self.with_risk:
            return _GROUPS[3]
        if self.with_risk[0].date_passed:
            return _GROUPS[2]
        return _GROUPS[any(visit.label for visit in self.eye.visits)]

    @property
    def flags(self) -> list[str]:
        """Without those that the head of every page gives."""
        every = (flag for row in self.forecasts for flag in row.flags if flag not in (SIMULATED, SEES_FUTURE))
        return list(dict.fromkeys(every))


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
    rows = defaultdict(list)
    for row in forecasts:
        rows[row.patient_id, row.eye].append(row)
    horizons = list(dict.fromkeys(row.months_ahead for row in forecasts))
    months = [each for each in horizons if each]
    clips = [clip for eye in eyes if (clip := cut(eye, forecaster.settings)).shown]
    names = {(clip.eye.patient_id, clip.eye.eye): page_name(n) for n, clip in enumerate(clips, start=1)}
    listed = {
        key: _Listed(eye, rows[key], names.get(key)) for eye in eyes for key in [(eye.patient_id, eye.eye)]
    }
    measured, not_measured = _measured(eyes) if measure else ({}, "")
    ahead = leading_horizon(forecaster, months)
    shared = {
        "provenance": ResultSource.of_run(run, table_name(table), is_simulated(eyes)),
        "outcome": outcome_of(run),
        "trust": trust_in(run, ahead),
        "question": time_ahead(ahead, forecaster.objective),
        "questions": [time_ahead(each, forecaster.objective) for each in horizons],
        "verdicts": run.facts.verdicts,
        "settings": forecaster.settings,
        "objective": forecaster.objective,
        "plotted": _plotted(forecaster),
        "percent": percent,
        "no_forecast": NO_FORECAST,
    }
    explainer = Explainer(forecaster, ahead)
    with outputs.writing(last=INDEX) as staging:  # So an index never links to a stale page.
        for course in track(courses(forecaster, clips, months), "Writing each eye's page"):
            eye = course.clip.eye
            page = render(
                "eyes/eye.html",
                title=f"Patient {eye.patient_id}, {SIDES[eye.eye]}",
                own=listed[eye.patient_id, eye.eye],
                fellow=listed.get((eye.patient_id, "OS" if eye.eye == "OD" else "OD")),
                sides=SIDES,
                index=INDEX,
                not_measured=not_measured,
                **_contents(course, explainer, measured),
                **shared,
            )
            write_text(staging / names[eye.patient_id, eye.eye], page)
        ranked = sorted(
            listed.values(), key=lambda each: [row.risk for row in each.with_risk[:1]], reverse=True
        )
        groups = {name: [each for each in ranked if each.group == name] for name in _GROUPS}
        write_text(staging / INDEX, render("eyes/index.html", title="Eyes by risk", groups=groups, **shared))


def outcome_of(run: Run) -> str:
    """What a positive label means, in the user's words: the setting, or else the label's column."""
    if words := getattr(run.settings, "outcome", ""):
        return words
    column = run.manifest.data.label_column
    return "a positive label" if column.casefold() in ("", "label") else f"a positive “{column}”"


def trust_in(run: Run, months: float | None) -> str:
    """One sentence on how the model did on its test patients, at the tested horizon nearest to `months`."""
    ranking = "" if run.facts.calibration else "; its risks are not calibrated, so use them only to rank eyes"
    judged = [verdict for verdict in run.facts.verdicts if verdict.outcome != "undefined"]
    if not judged:
        return f"This model has not been tested on enough patients to say how far it can be trusted{ranking}."
    verdict = min(judged, key=lambda each: abs((each.months or 0) - (months or 0)))
    period = f"over {verdict.months:g} months" if verdict.months else "at their next visits"
    comparison = verdict.outcome if verdict.outcome in ("better", "worse") else "not clearly better"
    result = f"was {comparison} than a simple rule"
    if verdict.auc is not None:
        result = (
            f"gave the higher risk to the eye that turned positive in {100 * verdict.auc:.0f} of 100 pairs "
            f"(guessing gets 50), which is {comparison} than a simple rule"
        )
    level = f", and its risks were {verdict.miscalibration}" if verdict.miscalibration else ""
    return f"Tested on other patients of {run.data_name} {period}, this model {result}{level}{ranking}."


def time_ahead(months: float | None, objective: NextVisit) -> str:
    if months is None:
        return "at the next visit"
    return f"{'within' if objective.cumulative else 'in'} {months:g} months"


def percent(risk: float | None) -> str:
    """A risk in whole percent, and never as a certainty."""
    if risk is None or math.isnan(risk):
        return "not given"
    return "under 1%" if risk < 0.01 else "over 99%" if risk > 0.99 else f"{risk:.0%}"


def _plotted(forecaster: Forecaster) -> list[str]:
    """The covariates, without those of two values, such as sex."""
    binary = {name for name, seen in forecaster.facts.training_ranges.covariates.items() if seen.is_binary}
    return [name for name in forecaster.settings.covariates if name not in binary]


def timeline_of(course: Course, forecaster: Forecaster, whose: str = "") -> str:
    """The course as an SVG picture. One that stands outside a page should say `whose` it is."""
    title = f"Risk {time_ahead(course.months_ahead, forecaster.objective)}, as it stood at each visit"
    title += f" of {whose}" if whose else ""
    return timeline(course, forecaster.prepared([course.clip.eye]), _plotted(forecaster), title)


def _measured(eyes: Sequence[EyeHistory]) -> tuple[dict[Photograph, Measured], str]:
    """The measurements, or why there are none: a forecast's page does not depend on a download."""
    photographs = list({p: None for eye in eyes for p in eye.photographs if not isinstance(p, Frame)})
    try:
        return dict(zip(photographs, measure_photographs(photographs), strict=True)), ""
    except DownloadError as problem:
        remark(f"Note: the pages show no measured discs. {problem}")
        return {}, "The model that measures discs could not be downloaded."


def _contents(
    course: Course, explainer: Explainer, measured: Mapping[Photograph, Measured]
) -> dict[str, Any]:
    eye, views = course.clip.eye, explainer.forecaster.prepared([course.clip.eye])
    has_risk = not math.isnan(course.risks[-1, 0])
    contents = {
        "course": course,
        "all_risks": not any(map(math.isnan, course.risks[:, 0])),
        "timeline": timeline_of(course, explainer.forecaster),
        "photographs_left_out": max(len(views) - MOST_PHOTOGRAPHS, 0),
        "discs": section_of(eye.visits, measured) if measured and eye.photographs else None,
        "attention": explainer.attention(course.clip) if has_risk else None,
        "when": when,
        "map": None,
    }
    if has_risk and (heat := explainer.grad_cam(course.clip)) is not None:
        visit, view = next((v, views[v.photograph]) for v in course.visits[::-1] if v.photograph)
        images = [embed_image(close_up(view, _MAP_PIXELS, each), _MAP_PIXELS) for each in (None, heat)]
        contents["map"] = {"when": when(visit), "images": images, "empty": not heat.any(), "cells": len(heat)}
    return contents
