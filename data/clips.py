"""Cutting eye histories into what a forecaster is shown and what it is asked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory, Visit
from retinacast.settings import ForecasterSettings

PAPER_CLIP_VISITS = 6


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


def windows(eye: EyeHistory, length: int) -> list[tuple[int, int]]:
    """The start and end of every run of `length` visits, as in Section IV-B of the paper.

    An eye with fewer visits is one clip, and `length` 0 means its whole history. The authors use only a
    selection of the runs of six, so where the data set brings its clips, those are taken.
    """
    if eye.clips and length == PAPER_CLIP_VISITS:
        return [(clip[0], clip[-1] + 1) for clip in eye.clips]
    span = min(length or len(eye.visits), len(eye.visits))
    return [(start, start + span) for start in range(len(eye.visits) - span + 1)]


def clips_with_targets(
    eyes: Iterable[EyeHistory], settings: ForecasterSettings, length: int, target_visit: int = 0
) -> list[Clip]:
    """Each of the `windows` that has something to forecast.

    With `target_visit`, counted from 1, only that visit of each clip is forecast.
    """
    clips, objective = [], objective_of(settings)
    for eye in eyes:
        for start, end in windows(eye, length):
            clip = cut(eye, settings, start, end)
            if target_visit:
                clip = replace(clip, begin=start + target_visit - 1, end=min(clip.end, start + target_visit))
            last = next((v for v in reversed(clip.shown) if any(objective.targets(clip, v))), None)
            if last is not None:
                clips.append(replace(clip, shown=tuple(visit for visit in clip.shown if visit <= last)))
    return clips
