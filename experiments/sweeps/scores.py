"""Scoring saved predictions with `evaluate`'s own functions, and comparing two rows on the same patients."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from retinacast.experiments.sweeps.experiment import TASKS
from retinacast.files import make_private, replacing
from retinacast.forecasting import evaluate as forecasts
from retinacast.forecasting.controls import HORIZON_TITLES, NEXT_VISIT_TITLES
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise


def save_predictions(table: pd.DataFrame, path: Path) -> None:
    """As JSON, from which every id, text and number comes back exactly."""
    columns = table.astype(object).where(table.notna(), np.nan).to_dict("list")
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(columns, default=str))
        make_private(temporary)


def load_predictions(path: Path) -> pd.DataFrame:
    return pd.DataFrame(json.loads(path.read_bytes()))


class Score(NamedTuple):
    """`draws` has the score on the data, and then on each resample of its patients."""

    estimate: Estimate
    draws: np.ndarray


class Scorer(NamedTuple):
    """How one task's predictions are scored.

    `column` has the model's answers, and the `keys` say what a prediction is for. `rows` selects those of
    a `Metric.rows`, and `score` takes them with the column, that name, the scores wanted and the resamples.
    It gives `evaluate`'s scores, or the reason why there are none.
    """

    column: str
    keys: Sequence[str]
    unit: str
    control_titles: Callable[[], Mapping[str, str]]
    patients: Callable[[pd.DataFrame], pd.Series]
    rows: Callable[[pd.DataFrame, str], pd.DataFrame]
    score: Callable[[pd.DataFrame, str, str, Collection[str], Resampling], Any]


def _forecast_rows(table: pd.DataFrame, rows: str) -> pd.DataFrame:
    return forecasts.at_horizon(table, int(rows)) if rows.isdigit() else forecasts.SECTIONS[rows][0](table)


def _score_forecasts(
    table: pd.DataFrame, column: str, rows: str, wanted: Collection[str], resampling: Resampling
) -> Any:
    threshold = forecasts.SECTIONS.get(rows, forecasts.SECTIONS["all"])[1]
    return forecasts.score(table, column, resampling, threshold) or forecasts.why_unscored(table)


def _score_captions(
    table: pd.DataFrame, column: str, rows: str, wanted: Collection[str], resampling: Resampling
) -> Any:
    from retinacast.captioning.evaluate import score  # NLTK is slow to import.

    return score(table, column, meteor="meteor" in wanted, resampling=resampling)


def _caption_control_titles() -> Mapping[str, str]:
    from retinacast.captioning.controls import CONTROLS

    return CONTROLS


SCORERS = {
    "forecasting": Scorer(
        "risk",
        ("patient_id", "eye", "visit", "horizon"),
        "forecasts",
        lambda: HORIZON_TITLES | NEXT_VISIT_TITLES,
        lambda table: table.patient_id,
        _forecast_rows,
        _score_forecasts,
    ),
    "captioning": Scorer(
        "caption",
        ("path", "keywords", "reference"),
        "captions",
        _caption_control_titles,
        lambda table: table.patient_id.astype(object).fillna(table.path),
        lambda table, rows: table,
        _score_captions,
    ),
}


def scores_of(table: pd.DataFrame, column: str, task: str, metrics: Sequence[str]) -> dict[str, Score]:
    """The scores of the model's column or a control's. A metric that has no predictions is left out."""
    scorer = SCORERS[task]
    scores: dict[str, Score] = {}
    for rows in dict.fromkeys(TASKS[task].metrics[name].rows for name in metrics):
        wanted = {name: m.score for name in metrics if (m := TASKS[task].metrics[name]).rows == rows}
        some = scorer.rows(table, rows)
        if some.empty or column not in some or (column != scorer.column and some[column].isna().any()):
            continue
        found = scorer.score(some, column, rows, wanted.values(), Resampling(scorer.patients(some)))
        if isinstance(found, str):
            scores |= dict.fromkeys(wanted, Score(Estimate(None, note=found), np.full(1, np.nan)))
        else:
            known = {name: own for name, own in wanted.items() if own in found.draws}
            scores |= {name: Score(found.estimates[own], found.draws[own]) for name, own in known.items()}
    return scores


def paired_difference(
    first: tuple[pd.DataFrame, Score | None], other: tuple[pd.DataFrame, Score | None], task: str
) -> Estimate | None:
    """It exists only where both tables have the same predictions."""
    keys = list(SCORERS[task].keys)
    if first[1] and other[1] and first[0][keys].equals(other[0][keys]):
        return summarise(first[1].draws - other[1].draws)
    return None
