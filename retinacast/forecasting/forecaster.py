"""A trained forecaster, applied to eye histories. Each photograph is embedded once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from retinacast.data.clips import Clip, clips_with_targets, cut
from retinacast.data.forecast_examples import padded_inputs
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import EyeHistory, Photograph
from retinacast.forecasting.calibration import calibrated_by_label
from retinacast.forecasting.results import Forecast, Outcome
from retinacast.forecasting.visuals import Visuals, visuals_of
from retinacast.measuring.covariate import as_in_training
from retinacast.models.glim import for_last_visits, from_features
from retinacast.models.registry import objective_of
from retinacast.runs import Run
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings

PAPER_CLIP_VISITS = 6
_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH = 8192, 2**21


class Forecaster:
    """A model with the `facts` of its training: calibration, thresholds and the horizons that it saw."""

    def __init__(
        self, model: Any, settings: ForecasterSettings, facts: ForecasterFacts, visuals: Visuals | None = None
    ) -> None:
        self.model, self.settings, self.facts = model, settings, facts
        self.sequence_model = from_features(model)
        self._last_visits_model = for_last_visits(self.sequence_model)
        self.visuals, self.objective = visuals or visuals_of(model, settings), objective_of(settings)
        self.images = self.visuals.as_features(self.sequence_model.input["features"].shape[2:])

    @classmethod
    def from_run(cls, run: Run) -> Self:
        if not isinstance(run.settings, ForecasterSettings):
            raise TypeError(f"{run.folder} holds a {run.settings.model}, not a forecaster.")
        return cls(run.model, run.settings, run.facts)

    def prepared(self, eyes: Iterable[EyeHistory]) -> dict[Photograph, Prepared]:
        return self.visuals.prepared(list(eyes))

    def features(self, eyes: Iterable[EyeHistory]) -> dict[Photograph, np.ndarray]:
        return self.visuals.features(list(eyes))

    def inputs(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """One padded batch for `sequence_model`. The arguments are those of `risks`."""
        self.visuals.embed(clips)
        return self._inputs(clips, horizons)

    def _inputs(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return padded_inputs(clips, self.images, self.settings) | self.objective.inputs(_padded(horizons))

    def risks(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Calibrated risks for each clip's (shown visits, k) months ahead, in the same shape.

        A negative horizon is not asked for, and its risk means nothing. Only C-GLIM-Net reads more of a
        horizon than its sign; the other models take k = 1.
        """
        self.visuals.embed(clips)
        results: dict[int, np.ndarray] = {}
        for batch in self._batches(clips, horizons):
            asked = [horizons[n] for n in batch]
            inputs = self._inputs([clips[n] for n in batch], asked)
            earlier = any((own[:-1] >= 0).any() for own in asked)
            output = (self.sequence_model if earlier else self._last_visits_model)(inputs, training=False)
            raw = self.objective.risks(output.numpy(), _padded(asked))
            risks = calibrated_by_label(raw, inputs["labels"][..., None], self.facts.calibration)
            results.update({n: risks[row, : len(clips[n].shown)] for row, n in enumerate(batch)})
        return [results[n] for n in range(len(clips))]

    def backtest(
        self, eyes: Iterable[EyeHistory], *, paper_protocol: bool = False, graded: bool = True
    ) -> list[Outcome]:
        """A forecast at each photographed visit whose next visit is labelled, beside that label.

        `paper_protocol` pools them over overlapping clips of six; `graded=False` withholds the labels.
        """
        eyes = as_in_training(list(eyes), self.facts)
        clips = clips_with_targets(eyes, self.settings, PAPER_CLIP_VISITS if paper_protocol else 0)
        clips = [replace(clip, graded=clip.graded and graded) for clip in clips]
        horizons = [np.array([[_months_to_target(clip, visit)] for visit in clip.shown]) for clip in clips]
        outcomes = []
        for clip, gaps, risks in zip(clips, horizons, self.risks(clips, horizons), strict=True):
            for index, (gap,), (risk,) in zip(clip.shown, gaps.tolist(), risks.tolist(), strict=True):
                visit, target = clip.eye.visits[index], clip.target(index)
                if visit.photograph and target and target.label is not None:
                    flags = self.visuals.view(clip.eye, index).flags
                    outcomes.append(
                        Outcome(clip.eye, index, index + 1, gap, target.label, visit.label, risk, flags)
                    )
        return outcomes

    def forecast(self, eyes: Sequence[EyeHistory], months: Sequence[float] = ()) -> list[Forecast]:
        """Each eye's risk from all its visits: at the next one, or for C-GLIM-Net at each of `months`."""
        ahead: Sequence[float | None] = months if self.settings.conditional else [None]
        clips = [cut(eye, self.settings) for eye in eyes]
        usable = [clip for clip in clips if clip.shown]
        risks = iter(self.risks(usable, [from_latest(clip, ahead) for clip in usable]))
        forecasts = []
        for clip in clips:
            latest = next(risks)[-1].tolist() if clip.shown else [None] * len(ahead)
            for horizon, risk in zip(ahead, latest, strict=True):
                forecasts.append(Forecast.of(clip, horizon, risk, self._flags(clip, horizon)))
        return forecasts

    def _flags(self, clip: Clip, horizon: float | None) -> tuple[str, ...]:
        settings, visits = self.settings, [clip.eye.visits[index] for index in clip.shown]
        if not visits:
            return ("no forecast: this eye has no photograph or other input",)
        flags = [
            f"{visit.photograph.path.name}: {flag}"
            for index, visit in zip(clip.shown, visits, strict=True)
            if visit.photograph
            for flag in self.visuals.view(clip.eye, index).flags
        ]
        if not any(visit.photograph for visit in visits):
            flags.append("this eye has no photograph")
        if horizon is not None:
            shortest, longest = self.facts.horizon_months
            if horizon > longest:
                flags.append(f"{horizon:g} months is beyond the longest horizon trained on ({longest:.1f})")
            if horizon < shortest:
                flags.append(f"{horizon:g} months is below the shortest horizon trained on ({shortest:.1f})")
        if settings.use_labels and not settings.hide_labels and visits[-1].label is None:
            flags.append("the latest visit is ungraded, and this model was trained with its labels shown")
        if settings.sees_future:
            flags.append("this model sees the future: it was trained on the photographs that it forecast")
        return tuple(flags)

    def _batches(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> Iterator[list[int]]:
        """Indices of clips, shortest first, in batches of bounded memory."""
        batch: list[int] = []
        passes, most = 0, min(_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH // self.images.shape[0])
        for n in sorted(range(len(clips)), key=lambda n: len(clips[n].shown)):
            own = int((horizons[n] >= 0).sum()) if self.settings.conditional else 1
            if batch and (passes + own) * len(clips[n].shown) > most:
                yield batch
                batch, passes = [], 0
            batch.append(n)
            passes += own
        if batch:
            yield batch


def from_latest(clip: Clip, months: Sequence[float | None]) -> np.ndarray:
    """Horizons that ask for these months ahead of a clip's latest visit, and for nothing else."""
    horizons = np.full((len(clip.shown), len(months)), -1.0)
    horizons[-1] = [ahead or 0.0 for ahead in months]
    return horizons


def _padded(horizons: Sequence[np.ndarray]) -> np.ndarray:
    padded = np.full((len(horizons), max(map(len, horizons)), horizons[0].shape[1]), -1, "float32")
    for row, own in zip(padded, horizons, strict=True):
        row[: len(own)] = own
    return padded


def _months_to_target(clip: Clip, visit: int) -> float:
    target = clip.target(visit)
    return target.months - clip.eye.visits[visit].months if target else -1.0
