"""Cutting eye histories into what a forecaster is shown and what it is asked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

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


def informative(visit: Visit, settings: ForecasterSettings) -> bool:
    """Whether a visit gives the model anything: a photograph, a label that it may use, or a covariate."""
    return (
        visit.photograph is not None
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
            asked = [v for v in clip.shown if any(clip.target(v, k) for k in settings.visits_ahead)]
            if asked and settings.sees_future:
                clips.append(clip)
            elif asked:
                shown = tuple(visit for visit in clip.shown if visit <= asked[-1])
                clips.append(replace(clip, shown=shown))
    return clips
