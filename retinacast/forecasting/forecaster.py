"""A trained forecaster, applied to eye histories. Each photograph is embedded once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from retinacast.data.clips import Clip, Question
from retinacast.data.forecast_examples import UNKNOWN, padded_inputs
from retinacast.data.objectives import objective_of
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import EyeHistory, Photograph
from retinacast.forecasting.calibration import calibrated_by_label, interval, pooled
from retinacast.forecasting.flags import without_guessed_views
from retinacast.forecasting.visuals import Visuals, visuals_of
from retinacast.measuring.covariate import as_in_training
from retinacast.models.visits import from_features
from retinacast.runs import Run
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings

_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH = 8192, 2**21
_PAIRS_OF_VISITS_IN_A_BATCH = _RISKS_IN_A_BATCH = 2**20


class _Asked(NamedTuple):
    """A clip's questions: their `numbers`, and the row and column that each has in `horizons`.

    `horizons` is (shown visits, k), and negative where nothing is asked.
    """

    clip: Clip
    numbers: list[int]
    cells: tuple[list[int], list[int]]
    horizons: np.ndarray


class Forecaster:
    """A model with the `facts` of its training: calibration, thresholds and the horizons that it saw."""

    def __init__(
        self, model: Any, settings: ForecasterSettings, facts: ForecasterFacts, visuals: Visuals | None = None
    ) -> None:
        self.model, self.settings, self.facts = model, settings, facts
        self.sequence_model = from_features(model)
        self.visuals, self.objective = visuals or visuals_of(model, settings), objective_of(settings)
        self.images = self.visuals.input_for(self.sequence_model)

    @classmethod
    def from_run(cls, run: Run) -> Self:
        if not isinstance(run.settings, ForecasterSettings):
            raise TypeError(f"{run.folder} holds a {run.settings.model}, not a forecaster.")
        return cls(run.model, run.settings, run.facts)

    def as_read(self, eyes: Sequence[EyeHistory]) -> Sequence[EyeHistory]:
        """The eyes with any covariate that the model measures, and only the photographs that it can use."""
        return without_guessed_views(as_in_training(eyes, self.facts), self.settings)

    def prepared(self, eyes: Iterable[EyeHistory]) -> dict[Photograph, Prepared]:
        return self.visuals.prepared(list(eyes))

    def features(self, eyes: Iterable[EyeHistory]) -> dict[Photograph, np.ndarray]:
        return self.visuals.features(list(eyes))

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
        asked = self._by_clip(questions)
        self.visuals.embed([each.clip for each in asked])
        raw = np.empty((len(questions), self.settings.members), "float32")
        for batch in self._batches(asked):
            parts = self._few_passes_each(self._inputs(batch))
            output = np.sum([self.sequence_model(part, training=False) for part in parts], axis=0)
            for own, each in zip(output.reshape(*output.shape[:2], -1, raw.shape[1]), batch, strict=True):
                raw[each.numbers] = own[each.cells]
        return raw

    def inputs(self, questions: Sequence[Question]) -> dict[str, np.ndarray]:
        """One padded batch for `sequence_model`, with a row for each clip that is asked about."""
        asked = self._by_clip(questions)
        self.visuals.embed([each.clip for each in asked])
        return self._inputs(asked)

    def _by_clip(self, questions: Sequence[Question]) -> list[_Asked]:
        by_clip, asked, dated = defaultdict(list), [], self.objective.dated
        for number, question in enumerate(questions):
            by_clip[id(question.clip)].append(number)
        for numbers in by_clip.values():
            clip, counters = questions[numbers[0]].clip, defaultdict[int, count](count)
            rows = [clip.shown.index(questions[number].visit) for number in numbers]
            columns = [next(counters[row]) if dated else 0 for row in rows]
            horizons = np.full((len(clip.shown), max(columns) + 1), -1, "float32")
            horizons[rows, columns] = [questions[number].months_ahead if dated else 0 for number in numbers]
            asked.append(_Asked(clip, numbers, (rows, columns), horizons))
        return asked

    def _batches(self, asked: Sequence[_Asked]) -> Iterator[list[_Asked]]:
        """Shortest clips first, in batches of bounded memory."""
        batch: list[_Asked] = []
        passes = widest = 0
        tokens = min(_TOKENS_IN_A_BATCH, _FEATURES_IN_A_BATCH // (self.images.shape[0] if self.images else 1))
        for each in sorted(asked, key=lambda each: len(each.horizons)):
            (visits, k), own = each.horizons.shape, len(each.numbers) if self.settings.embeds_horizon else 1
            risks = _RISKS_IN_A_BATCH // (max(widest, k) * self.settings.members)
            if batch and (passes + own) * visits > min(tokens, risks, _PAIRS_OF_VISITS_IN_A_BATCH // visits):
                yield batch
                batch, passes, widest = [], 0, 0
            batch.append(each)
            passes, widest = passes + own, max(widest, k)
        if batch:
            yield batch

    def _inputs(self, batch: Sequence[_Asked]) -> dict[str, np.ndarray]:
        months = np.full(
            (len(batch), *np.max([each.horizons.shape for each in batch], axis=0)), -1, "float32"
        )
        for row, each in zip(months, batch, strict=True):
            row[each.cells] = each.horizons[each.cells]
        clips = [each.clip for each in batch]
        return padded_inputs(clips, self.images, self.settings) | self.objective.inputs(months)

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
