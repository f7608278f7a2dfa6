"""Cutting eye histories into what a forecaster is shown and what it is asked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from retinacast.data.follow_up import at_risk, follow_up
from retinacast.data.records import EyeHistory, Visit
from retinacast.settings import ForecasterSettings


@dataclass(frozen=True)
class Clip:
    """The visits of an eye that are shown to the model, by index. Targets lie from `begin` up to `end`."""

    eye: EyeHistory
    shown: tuple[int, ...]
    end: int
    graded: bool = True
    begin: int = 0

    def target(self, visit: int, ahead: int = 1) -> Visit | None:
        """The visit `ahead` places after `visit`, if the clip has it and it is labelled."""
        if self.begin <= visit + ahead < self.end and self.eye.visits[visit + ahead].label is not None:
            return self.eye.visits[visit + ahead]
        return None


class Question(NamedTuple):
    """The risk `months_ahead` after `clip.eye.visits[visit]`. None for a model not told the date."""

    clip: Clip
    visit: int
    months_ahead: float | None = None


def targets_of(clip: Clip, visit: int, settings: ForecasterSettings) -> list[Visit | None]:
    """The later visits that training holds a forecast to, or None for each that is lacking.

    For a hazard head they are the last negative visit, if that is a later one, and the first positive one.
    """
    if not settings.survival:
        return [clip.target(visit, ahead) for ahead in settings.visits_ahead]
    if not (later := follow_up(clip.eye.visits[: clip.end], visit, settings.confirm_conversion)):
        return [None, None]
    return [None if later.last_negative is later.start else later.last_negative, later.first_positive]


def next_label(clip: Clip, visit: int, settings: ForecasterSettings) -> int | None:
    """What a forecast for the next visit is scored against, or None if there is no such forecast."""
    target = clip.target(visit)
    if not (target and is_scored(clip.eye.visits[visit], settings)):
        return None
    if not settings.survival:
        return target.label
    later = follow_up(clip.eye.visits, visit, settings.confirm_conversion)
    return later and int(later.first_positive is target)


def never_positive(eye: EyeHistory, visit: int, settings: ForecasterSettings) -> bool:
    """Whether an eye is graded negative at this visit, and is still at risk."""
    return eye.visits[visit].label == 0 and at_risk(eye.visits[: visit + 1], settings.confirm_conversion)


def is_scored(visit: Visit, settings: ForecasterSettings) -> bool:
    """Whether forecasts made at a visit count: it has a photograph or, where none is read, a measurement."""
    if settings.reads_photographs:
        return visit.photograph is not None
    to_measure = visit.photograph is not None and "vcdr" in map(str.casefold, settings.covariates)
    return to_measure or any(name in visit.covariates for name in settings.covariates)


def informative(visit: Visit, settings: ForecasterSettings) -> bool:
    """Whether a visit gives the model anything: a photograph, a label that it may use, or a covariate."""
    return (
        is_scored(visit, settings)
        or (settings.use_labels and visit.label is not None)
        or any(name in visit.covariates for name in settings.covariates)
    )


def cut(eye: EyeHistory, settings: ForecasterSettings, start: int = 0, end: int | None = None) -> Clip:
    """The clip of visits `start` to `end`; by default the whole history."""
    end = len(eye.visits) if end is None else end
    shown = tuple(index for index in range(start, end) if informative(eye.visits[index], settings))
    return Clip(eye, shown, end, graded=settings.use_labels)


def clips_with_targets(
    eyes: Iterable[EyeHistory], settings: ForecasterSettings, length: int, target_visit: int = 0
) -> list[Clip]:
    """Every run of `length` visits that has something to forecast, as in Section IV-B of the paper.

    An eye with fewer visits is one clip, and `length` 0 means whole histories. With `target_visit`, counted
    from 1, only that visit of each run is forecast.
    """
    clips = []
    for eye in eyes:
        span = min(length or len(eye.visits), len(eye.visits))
        for start in range(len(eye.visits) - span + 1):
            clip = cut(eye, settings, start, start + span)
            if target_visit:
                clip = replace(clip, begin=start + target_visit - 1, end=min(clip.end, start + target_visit))
            asked = [v for v in clip.shown if any(targets_of(clip, v, settings))]
            if asked:
                shown = tuple(visit for visit in clip.shown if visit <= asked[-1])
                clips.append(replace(clip, shown=shown))
    return clips
