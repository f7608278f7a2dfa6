"""Why an eye gets no risk, and what is worth knowing about one that it gets. docs/clinic.md lists both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from retinacast.data.clips import Clip
from retinacast.data.photographs.preparation import DOUBTFUL_KIND, NO_CLEAR_DISC, prepare_photographs
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.tables.reading import SkippedRow
from retinacast.data.tables.table import counted, some
from retinacast.data.training_ranges import describe_gap, gaps_in, why_no_risk
from retinacast.runs import Run
from retinacast.runs.seen import seen_in_training
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

NO_FORECAST = "no forecast: "
CONVERTED = "this eye has been positive"
SIMULATED = "the model was trained on simulated data"
SEES_FUTURE = "this model sees the future: it was trained on the photographs that it forecast"
SEEN = "this patient was seen in training, so the risk is no test of the model"
# With these flags the view is a guess, which the table's own column would replace.
_GUESSED_VIEWS = {NO_CLEAR_DISC: "disc_x and disc_y", DOUBTFUL_KIND: "image_kind"}


def without_guessed_views(eyes: Sequence[EyeHistory], settings: ForecasterSettings) -> Sequence[EyeHistory]:
    """The eyes without the photographs in which the model might be shown something other than the disc."""
    if not settings.reads_photographs:
        return eyes
    photographs = [photograph for eye in eyes for photograph in eye.photographs]
    guessed = {
        view.photograph: f"{flag} (the table can give {_GUESSED_VIEWS[flag]})"
        for view in prepare_photographs(photographs, settings.view, settings.image_size)
        for flag in view.flags
        if flag in _GUESSED_VIEWS
    }

    def checked(visit: Visit) -> Visit:
        if visit.photograph is None or visit.photograph not in guessed:
            return visit
        unusable = replace(visit.photograph, flags=(guessed[visit.photograph],))
        return replace(visit, photograph=None, unusable_photograph=unusable)

    return [replace(eye, visits=tuple(map(checked, eye.visits))) for eye in eyes]


def why_no_forecast(visits: Sequence[Visit], shown: Sequence[int], forecaster: "Forecaster") -> str:
    """Why the visits known so far give no risk at the last one `shown` to the model, or ""."""
    settings = forecaster.settings
    if not forecaster.objective.covers(visits):
        return CONVERTED
    read = visits[: shown[-1] + 1] if shown else visits
    return why_no_risk(read, settings, forecaster.facts.training_ranges) or (
        "" if shown else "no visit gives the model anything"
    )


def eye_flags(
    run: Run, forecaster: "Forecaster", clips: Sequence[Clip], skipped: Sequence[SkippedRow]
) -> Iterator[list[str]]:
    """For each clip, the flags that hold at every horizon. The first may say why it has no risk."""
    settings, seen = forecaster.settings, seen_in_training(run, [clip.eye for clip in clips])
    by_patient = defaultdict(list)
    for row in skipped:
        by_patient[row.patient_id].append(row)
    for clip in clips:
        eye, flags = clip.eye, []
        # A row whose side can't be read counts for both of its patient's eyes.
        rows = [row for row in by_patient[eye.patient_id] if row.eye in ("", eye.eye)]
        reason = why_no_forecast(eye.visits, clip.shown, forecaster)
        if not reason and forecaster.objective.cumulative and any(row.may_be_positive for row in rows):
            reason = "this eye may have been positive, in a row that was left out"
        if reason:
            flags.append(NO_FORECAST + reason)
        if rows:
            flags.append(
                f"{counted(len(rows), 'row')} of this eye left out ({some((row.origin for row in rows), 3)})"
            )
        for visit in eye.visits if settings.reads_photographs else ():
            if photograph := visit.unusable_photograph:
                flags.append(f"{photograph.path.name} left out: {', '.join(photograph.flags)}")
        if not reason:
            flags += _input_flags(clip, forecaster)
            facts = {
                SEEN: eye.patient_id in seen,
                SEES_FUTURE: settings.sees_future,
                SIMULATED: run.simulated,
            }
            flags += [flag for flag, holds in facts.items() if holds]
        yield flags


def _input_flags(clip: Clip, forecaster: "Forecaster") -> Iterator[str]:
    visits = clip.eye.visits[: clip.shown[-1] + 1]
    yield from map(describe_gap, gaps_in(visits, forecaster.settings))
    if forecaster.objective.cumulative and visits[-1].label is None:
        yield "the risk is for an eye that is negative at its latest visit, which is ungraded"
    for index in clip.shown:
        if photograph := visits[index].photograph:
            yield from (
                f"{photograph.path.name}: {flag}" for flag in forecaster.visuals.flags(clip.eye, index)
            )
