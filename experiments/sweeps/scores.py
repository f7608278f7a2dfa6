"""Scoring saved predictions with `evaluate`'s own functions, and comparing two rows on the same patients."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from retinacast.experiments.sweeps.experiment import TASKS
from retinacast.files import make_private, replacing
from retinacast.forecasting import evaluate as forecasts
from retinacast.forecasting.controls import HORIZON_TITLES, NEXT_VISIT_TITLES
from retinacast.forecasting.predictions import at_horizon, next_visits
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise

_SMALLEST_CHANCE = 1e-7  # Keras's cross-entropy has the same limit.


def save_predictions(table: pd.DataFrame, path: Path) -> None:
    """As JSON, from which every id, text and number comes back exactly."""
    columns = table.astype(object).where(table.notna(), np.nan).to_dict("list")
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(columns, default=str))
        make_private(temporary)


def load_predictions(path: Path) -> pd.DataFrame:
    return pd.DataFrame(json.loads(path.read_bytes()))


class Score(NamedTuple):
    """`draws` has the score on the data, and then on each resample of the patients."""

    estimate: Estimate
    draws: np.ndarray


def _undefined(reason: str) -> Score:
    return Score(Estimate(None, note=reason), np.full(1, np.nan))


class Scorer(NamedTuple):
    """How one task's predictions are scored.

    `column` has the model's answers. The `keys` say what a prediction is for, and `outcomes` what it is
    scored against. `rows` selects those of a `Metric.rows`, and `score` gives a column's named scores.
    """

    column: str
    keys: list[str]
    outcomes: list[str]
    unit: str
    control_titles: Callable[[], Mapping[str, str]]
    patients: Callable[[pd.DataFrame], pd.Series]
    rows: Callable[[pd.DataFrame, str], pd.DataFrame]
    score: Callable[[pd.DataFrame, str, str, Collection[str], Resampling], dict[str, Score]]


def _forecast_rows(table: pd.DataFrame, rows: str) -> pd.DataFrame:
    if rows == "labels_withheld":
        withheld = next_visits(table if "risk_labels_withheld" in table else table[:0])
        return withheld.assign(risk=withheld.get("risk_labels_withheld"))
    if rows == "all_negative":
        return next_visits(table[table.current_label == 0])
    return at_horizon(table, int(rows)) if rows.isdigit() else forecasts.SECTIONS[rows][0](table)


def _score_forecasts(
    table: pd.DataFrame, column: str, rows: str, wanted: Collection[str], resampling: Resampling
) -> dict[str, Score]:
    threshold = forecasts.SECTIONS.get(rows, forecasts.SECTIONS["all"])[1]
    if (found := forecasts.score(table, column, resampling, threshold)) is None:
        return dict.fromkeys(wanted, _undefined(forecasts.why_unscored(table)))
    scores = {name: Score(found[name], draws) for name, draws in found.draws.items()}
    if "loss" in wanted:
        chances = np.where(table.label == 1, table[column], 1 - table[column])
        draws = resampling.means(-np.log(np.maximum(chances, _SMALLEST_CHANCE)))
        scores["loss"] = Score(summarise(draws), draws)
    return scores


def _score_captions(
    table: pd.DataFrame, column: str, rows: str, wanted: Collection[str], resampling: Resampling
) -> dict[str, Score]:
    from retinacast.captioning.evaluate import score  # NLTK is slow to import.

    found = score(table, column, meteor="meteor" in wanted, resampling=resampling)
    return {name: Score(found.estimates[name], found.draws[name]) for name in wanted}


def _caption_control_titles() -> Mapping[str, str]:
    from retinacast.captioning.controls import CONTROLS

    return CONTROLS


SCORERS = {
    "forecasting": Scorer(
        "risk",
        ["patient_id", "eye", "date", "months", "months_ahead"],  # A skipped row would shift `visit`.
        ["label", "at_risk", "negative_until", "positive_by"],
        "forecasts",
        lambda: HORIZON_TITLES | NEXT_VISIT_TITLES,
        lambda table: table.patient_id,
        _forecast_rows,
        _score_forecasts,
    ),
    "captioning": Scorer(
        "caption",
        ["path", "keywords"],
        ["reference", "letters_only"],
        "captions",
        _caption_control_titles,
        lambda table: table.patient_id.astype(object).fillna(table.path),
        lambda table, rows: table,
        _score_captions,
    ),
}


class Predictions:
    """The model's or a control's `column` in each seed's table, to be scored by some `metrics`."""

    def __init__(
        self, tables: Mapping[int, pd.DataFrame], column: str, task: str, metrics: Sequence[str]
    ) -> None:
        self.tables, self.column, self.scorer = tables, column, SCORERS[task]
        self._metrics = {name: TASKS[task].metrics[name] for name in metrics}
        self._known: dict[tuple, dict[str, Score]] = {}

    def rows(self, seed: int, metric: str) -> pd.DataFrame:
        """Those that the metric scores. A control is scored only where it answered them all."""
        kind = self._metrics[metric].rows
        rows = self.scorer.rows(self.tables[seed], kind)
        if self.column == self.scorer.column:
            return rows
        answered = self.column in rows and rows[self.column].notna().all() and kind != "labels_withheld"
        return rows if answered else rows[:0]

    def estimates(self, metric: str) -> list[Estimate]:
        """The score of each seed that has predictions for it."""
        rows = {seed: self.rows(seed, metric) for seed in self.tables}
        return [
            self._score(seed, metric, own, self._patients([own])).estimate
            for seed, own in rows.items()
            if len(own)
        ]

    def minus(self, other: "Predictions", metric: str) -> tuple[Estimate, list[float], int] | None:
        """The difference on the predictions that both made, each seed's, and the fewest that a seed has."""
        seeds = [seed for seed in self.tables if seed in other.tables]
        pairs = {seed: self._shared(self.rows(seed, metric), other.rows(seed, metric)) for seed in seeds}
        if not (count := min((len(ours) for ours, _ in pairs.values()), default=0)):
            return None
        outcomes = self.scorer.outcomes
        for pair in pairs.values():
            ours, theirs = (
                each.filter(outcomes).dropna(axis=1, how="all").reset_index(drop=True) for each in pair
            )
            if not ours[both := ours.columns.intersection(theirs.columns)].equals(theirs[both]):
                return Estimate(None, note="the two rows are scored against different outcomes"), [], count
        # One resample of patients serves all seeds, since a patient's luck is the same in each.
        patients = self._patients([ours for ours, _ in pairs.values()])
        scores = [
            (self._score(seed, metric, ours, patients), other._score(seed, metric, theirs, patients))
            for seed, (ours, theirs) in pairs.items()
        ]
        if undefined := [score for pair in scores for score in pair if score.estimate.value is None]:
            return undefined[0].estimate, [], count
        draws = np.array([ours.draws - theirs.draws for ours, theirs in scores])
        return mean_difference(draws, len(patients)), draws[:, 0].tolist(), count

    def _shared(self, ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Overlapping clips forecast a visit several times, so its forecasts are matched in their order."""

        def keyed(table: pd.DataFrame) -> pd.DataFrame:
            keys = table[names].astype(str).fillna("")
            return keys.assign(repeat=keys.groupby(names).cumcount(), place=table.index)

        names = [name for name in self.scorer.keys if name in ours]
        both = keyed(ours).merge(keyed(theirs), on=[*names, "repeat"])
        return ours.loc[both.place_x], theirs.loc[both.place_y]

    def _patients(self, tables: Sequence[pd.DataFrame]) -> tuple[str, ...]:
        return tuple(sorted({patient for table in tables for patient in self.scorer.patients(table)}))

    def _score(self, seed: int, metric: str, rows: pd.DataFrame, patients: tuple[str, ...]) -> Score:
        """`patients` are those resampled, of whom the rows may have only some."""
        kind = self._metrics[metric].rows
        if (key := (seed, kind, tuple(rows.index), patients)) not in self._known:
            resampling = Resampling(patients)
            resampling.patient_of_row = pd.Index(patients).get_indexer(self.scorer.patients(rows))
            wanted = {each.score for each in self._metrics.values() if each.rows == kind}
            self._known[key] = self.scorer.score(rows, self.column, kind, wanted, resampling)
        return self._known[key][self._metrics[metric].score]


def mean_difference(draws: np.ndarray, patients: int) -> Estimate:
    """The mean over seeds of paired differences (seeds, 1 + resamples), with Student's 95% interval.

    Resampling patients misses the part of a seed's luck that all patients share. That part is the seeds'
    variance, less what the resamples explain of it, and one seed can't show it. The degrees of freedom are
    Satterthwaite's. Percentiles of the resamples would be too narrow for a few dozen patients.
    """
    mean, seeds = draws.mean(axis=0), len(draws)
    if (plain := summarise(mean)).low is None:
        return plain
    variance, freedom = np.nanvar(mean[1:]) * patients / (patients - 1), patients - 1
    if seeds > 1:
        between_seeds = draws[:, 0].var(ddof=1) / seeds
        explained = np.nanvar((draws - mean)[:, 1:], axis=1).mean() / (seeds - 1)
        if between_seeds > explained:
            variance += between_seeds - explained
            freedom = min(freedom, (seeds - 1) * max(variance / between_seeds, 1) ** 2)
    half = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    return Estimate(float(mean[0]), float(mean[0] - half), float(mean[0] + half))
