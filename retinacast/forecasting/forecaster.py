"""A trained forecaster, applied to eye histories. Each photograph is embedded once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from retinacast.data.clips import Clip, Question, clips_with_targets, cut, next_label
from retinacast.data.follow_up import at_risk
from retinacast.data.forecast_examples import UNKNOWN, padded_inputs
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.forecasting.calibration import calibrated_by_label, interval, pooled
from retinacast.forecasting.results import Forecast, Outcome
from retinacast.forecasting.visuals import Visuals, visuals_of
from retinacast.measuring.covariate import as_in_training
from retinacast.models.glim import for_last_visits, from_features
from retinacast.models.registry import objective_of
from retinacast.runs import Run
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings

PAPER_CLIP_VISITS = 6
CONVERTED = "no forecast: this eye is positive already"
_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH, _PAIRS_OF_VISITS_IN_A_BATCH = 8192, 2**21, 2**20
_RISKS_IN_A_GROUP = 2**20


class AtVisit(NamedTuple):
    """Forecasts made at `clip.eye.visits[index]`: raw `members` (horizons, members), and the `risks`."""

    clip: Clip
    index: int  # type: ignore[assignment]
    months: Sequence[float]
    members: np.ndarray
    risks: np.ndarray

    @property
    def visit(self) -> Visit:
        return self.clip.eye.visits[self.index]


class _Asked(NamedTuple):
    """A clip's questions: their `numbers`, and the `places` and `turns` that they have in `horizons`.

    `horizons` is (shown visits, k), and negative where nothing is asked.
    """

    clip: Clip
    numbers: list[int]
    places: list[int]
    turns: list[int]
    horizons: np.ndarray

    @classmethod
    def of(cls, questions: Sequence[Question], numbers: list[int], dated: bool) -> Self:
        clip, counters = questions[numbers[0]].clip, defaultdict[int, count](count)
        places = [clip.shown.index(questions[number].visit) for number in numbers]
        turns = [next(counters[place]) if dated else 0 for place in places]
        horizons = np.full((len(clip.shown), max(turns) + 1), -1, "float32")
        horizons[places, turns] = [questions[number].months_ahead if dated else 0 for number in numbers]
        return cls(clip, numbers, places, turns, horizons)


class Forecaster:
    """A model with the `facts` of its training: calibration, thresholds and the horizons that it saw."""

    def __init__(
        self, model: Any, settings: ForecasterSettings, facts: ForecasterFacts, visuals: Visuals | None = None
    ) -> None:
        self.model, self.settings, self.facts = model, settings, facts
        self.sequence_model = from_features(model)
        self._last_visits_model = for_last_visits(self.sequence_model)
        self.visuals, self.objective = visuals or visuals_of(model, settings), objective_of(settings)
        self.images = self.visuals.input_for(self.sequence_model)

    @classmethod
    def from_run(cls, run: Run) -> Self:
        if not isinstance(run.settings, ForecasterSettings):
            raise TypeError(f"{run.folder} holds a {run.settings.model}, not a forecaster.")
        return cls(run.model, run.settings, run.facts)

    def as_read(self, eyes: Sequence[EyeHistory]) -> Sequence[EyeHistory]:
        """The eyes with any covariate that the model measures for itself."""
        return as_in_training(eyes, self.facts)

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

    def predict(self, questions: Sequence[Question]) -> pd.DataFrame:
        """A row for each question: the calibrated `risk` and, for an ensemble, `risk_low` and `risk_high`."""
        raw = self.raw_risks(questions)
        graded = (q.clip.eye.visits[q.visit].label if q.clip.graded else None for q in questions)
        labels = np.array([UNKNOWN if label is None else label for label in graded])
        low, high = interval(raw, labels, self.facts) if self.settings.members > 1 else (np.nan, np.nan)
        risks = calibrated_by_label(pooled(raw), labels, self.facts.calibration)
        return pd.DataFrame({"risk": risks, "risk_low": low, "risk_high": high})

    def raw_risks(self, questions: Sequence[Question]) -> np.ndarray:
        """(questions, members), before calibration. A clip's questions share a pass through the model."""
        by_clip: dict[int, list[int]] = defaultdict(list)
        for number, question in enumerate(questions):
            by_clip[id(question.clip)].append(number)
        asked = [_Asked.of(questions, numbers, self.settings.conditional) for numbers in by_clip.values()]
        self.visuals.embed([each.clip for each in asked])
        raw = np.empty((len(questions), self.settings.members), "float32")
        for batch in self._batches_of(asked):
            months = _padded([each.horizons for each in batch])
            inputs = padded_inputs([each.clip for each in batch], self.images, self.settings)
            parts = self._few_passes_each(inputs | self.objective.inputs(months))
            output = np.sum([self.sequence_model(part, training=False) for part in parts], axis=0)
            output = output.reshape(*months.shape, self.settings.members)
            for own, each in zip(output, batch, strict=True):
                raw[each.numbers] = own[each.places, each.turns]
        return raw

    def _batches_of(self, asked: Sequence["_Asked"]) -> Iterator[list["_Asked"]]:
        """Shortest clips first, in batches of bounded memory."""
        batch: list[_Asked] = []
        passes = widest = 0
        tokens = min(_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH // (self.images.shape[0] if self.images else 1))
        for each in sorted(asked, key=lambda each: len(each.horizons)):
            (visits, k), own = each.horizons.shape, len(each.numbers) if self.settings.embeds_horizon else 1
            risks = _RISKS_IN_A_GROUP // (max(widest, k) * self.settings.members)
            if batch and (passes + own) * visits > min(tokens, risks, _PAIRS_OF_VISITS_IN_A_BATCH // visits):
                yield batch
                batch, passes, widest = [], 0, 0
            batch.append(each)
            passes, widest = passes + own, max(widest, k)
        if batch:
            yield batch

    def risks(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Calibrated risks for each clip's (shown visits, k) months ahead, in the same shape.

        A negative horizon is not asked for, and its risk means nothing. A model that is not told the date
        reads only a horizon's sign, and takes k = 1.
        """
        return [own[..., 0] for own in self.risks_with_intervals(clips, horizons)]

    def risks_with_intervals(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`risks` with a last axis, which has the risk and, for an ensemble, the two ends of its interval."""
        return [self._calibrated(*pair) for pair in zip(clips, self._raw(clips, horizons), strict=True)]

    def latest_risks(self, clips: Sequence[Clip], months: Sequence[float | None]) -> Iterator[np.ndarray]:
        """Each clip's `risks_with_intervals` from its latest visit alone: (months, 1 or 3).

        Clips go in groups, since until it is dropped, each earlier visit has a place for every horizon.
        """
        self.visuals.embed(clips)
        sizes = np.cumsum([len(clip.shown) * len(months) * self.settings.members for clip in clips])
        for _, numbers in groupby(range(len(clips)), lambda n: sizes[n] // _RISKS_IN_A_GROUP):
            group = [clips[n] for n in numbers]
            risks = self.risks_with_intervals(group, [from_latest(clip, months) for clip in group])
            yield from (own[-1].copy() for own in risks)

    def at_visits(
        self, clips: Sequence[Clip], ask: Callable[[Clip, int], Sequence[float] | None], k: int = 1
    ) -> list[AtVisit]:
        """Forecasts at each shown visit for which `ask` gives months ahead. With k = 1, for the longest."""
        asked = [[ask(clip, index) for index in clip.shown] for clip in clips]
        wanted = [(clip, own) for clip, own in zip(clips, asked, strict=True) if any(own)]
        horizons = [
            np.array([([max(months)] if k == 1 else months) if months else [-1] * k for months in own], float)
            for _, own in wanted
        ]
        return [
            AtVisit(clip, index, months, members, risks[..., 0])
            for (clip, own), raw in zip(
                wanted, self._raw([clip for clip, _ in wanted], horizons), strict=True
            )
            for index, months, members, risks in zip(
                clip.shown, own, raw, self._calibrated(clip, raw), strict=True
            )
            if months
        ]

    def backtest(
        self, eyes: Iterable[EyeHistory], *, paper_protocol: bool = False, graded: bool = True
    ) -> list[Outcome]:
        """A forecast at each visit that has a `next_label`, beside that label.

        `paper_protocol` pools them over overlapping clips of six; `graded=False` withholds the labels.
        """
        clips = clips_with_targets(
            self.as_read(list(eyes)), self.settings, PAPER_CLIP_VISITS if paper_protocol else 0
        )
        clips = [replace(clip, graded=clip.graded and graded) for clip in clips]

        def gap(clip: Clip, index: int) -> list[float] | None:
            scored, visits = next_label(clip, index, self.settings) is not None, clip.eye.visits
            return [visits[index + 1].months - visits[index].months] if scored else None

        outcomes = []
        for clip, index, (months,), _, (risk,) in self.at_visits(clips, gap):
            labels = next_label(clip, index, self.settings) or 0, clip.eye.visits[index].label
            flags = self.visuals.flags(clip.eye, index)
            outcomes.append(Outcome(clip.eye, index, index + 1, months, *labels, float(risk), flags))
        return outcomes

    def forecast(self, eyes: Sequence[EyeHistory], months: Sequence[float] = ()) -> list[Forecast]:
        """Each eye's risk from all its visits: at each of `months`, or else at the next visit."""
        ahead: Sequence[float | None] = months if self.settings.conditional else [None]
        clips = [cut(eye, self.settings) for eye in eyes]
        usable = [clip for clip in clips if self._can_forecast(clip)]
        risks = self.latest_risks(usable, ahead)
        forecasts = []
        for clip in clips:
            latest = next(risks).tolist() if self._can_forecast(clip) else [()] * len(ahead)
            for horizon, risk in zip(ahead, latest, strict=True):
                forecasts.append(Forecast.of(clip, horizon, risk, self._flags(clip, horizon)))
        return forecasts

    def _can_forecast(self, clip: Clip) -> bool:
        return bool(clip.shown) and not (
            self.settings.survival and not at_risk(clip.eye.visits, self.settings.confirm_conversion)
        )

    def _raw(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip's (shown visits, k, members), before calibration."""
        self.visuals.embed(clips)
        results: dict[int, np.ndarray] = {}
        for batch in self._batches(clips, horizons):
            asked = [horizons[n] for n in batch]
            inputs = self._inputs([clips[n] for n in batch], asked)
            earlier = any((own[:-1] >= 0).any() for own in asked)
            model = self.sequence_model if earlier else self._last_visits_model
            output = np.sum([model(part, training=False) for part in self._few_passes_each(inputs)], axis=0)
            members = np.moveaxis(output, -1, 0) if self.settings.members > 1 else [output]
            raw = np.stack([self.objective.risks(each, _padded(asked)) for each in members], axis=-1)
            results.update({n: raw[row, : len(clips[n].shown)] for row, n in enumerate(batch)})
        return [results[n] for n in range(len(clips))]

    def _few_passes_each(self, inputs: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """C-GLIM-Net makes a pass for each horizon and gives 0 for the rest, so its outputs add up."""
        if not self.settings.embeds_horizon:
            yield inputs
            return
        months = inputs["horizon_months"]
        turn = np.cumsum(months >= 0).reshape(months.shape) - 1
        turn //= max(1, _PAIRS_OF_VISITS_IN_A_BATCH // months.shape[1] ** 2)
        for number in range(max(turn.max(), 0) + 1):
            yield inputs | {"horizon_months": np.where(turn == number, months, -1)}

    def _calibrated(self, clip: Clip, raw: np.ndarray) -> np.ndarray:
        graded = [clip.eye.visits[index].label if clip.graded else None for index in clip.shown]
        labels = np.array([[UNKNOWN if label is None else label] for label in graded])
        risks = calibrated_by_label(pooled(raw), labels, self.facts.calibration)
        return np.stack([risks, *(interval(raw, labels, self.facts) if raw.shape[-1] > 1 else ())], axis=-1)

    def _flags(self, clip: Clip, horizon: float | None) -> tuple[str, ...]:
        settings, visits = self.settings, [clip.eye.visits[index] for index in clip.shown]
        if not visits:
            return ("no forecast: this eye has no photograph or other input",)
        if not self._can_forecast(clip):
            graded = [visit.label for visit in clip.eye.visits if visit.label is not None]
            unconfirmed = settings.confirm_conversion and graded[-2:] != [1, 1]
            return (CONVERTED, *["that positive awaits confirmation by the next graded visit"] * unconfirmed)
        flags = [
            f"{visit.photograph.path.name}: {flag}"
            for index, visit in zip(clip.shown, visits, strict=True)
            if visit.photograph
            for flag in self.visuals.flags(clip.eye, index)
        ]
        if settings.reads_photographs and not any(visit.photograph for visit in visits):
            flags.append("this eye has no photograph")
        if horizon is not None:
            shortest, longest = self.facts.horizon_months
            if horizon > longest:
                flags.append(f"{horizon:g} months is beyond the longest horizon trained on ({longest:.1f})")
            if horizon < shortest:
                flags.append(f"{horizon:g} months is below the shortest horizon trained on ({shortest:.1f})")
        if settings.use_labels and not settings.hide_labels and visits[-1].label is None:
            flags.append("the latest visit is ungraded, and this model was trained with its labels shown")
        if settings.survival and visits[-1].label is None:
            flags.append("the latest visit is ungraded, and the risk takes it to be negative")
        if settings.sees_future:
            flags.append("this model sees the future: it was trained on the photographs that it forecast")
        return tuple(flags)

    def _batches(self, clips: Sequence[Clip], horizons: Sequence[np.ndarray]) -> Iterator[list[int]]:
        """Indices of clips, shortest first, in batches of bounded memory."""
        batch: list[int] = []
        passes, most = (
            0,
            min(_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH // (self.images.shape[0] if self.images else 1)),
        )
        for n in sorted(range(len(clips)), key=lambda n: len(clips[n].shown)):
            own = int((horizons[n] >= 0).sum()) if self.settings.embeds_horizon else 1
            visits = len(clips[n].shown)
            if batch and (passes + own) * visits > min(most, _PAIRS_OF_VISITS_IN_A_BATCH // visits):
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
    padded = np.full(
        (len(horizons), max(map(len, horizons)), max(own.shape[1] for own in horizons)), -1, "float32"
    )
    for row, own in zip(padded, horizons, strict=True):
        row[: len(own), : own.shape[1]] = own
    return padded
