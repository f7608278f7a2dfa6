"""Starting the covariates' shortcut at a regression, which leaves the network only the rest to learn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops
from sklearn.model_selection import GroupKFold

from retinacast.data.clips import Question
from retinacast.data.forecast_examples import padded_inputs
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory
from retinacast.forecasting.controls import conversion_intervals, sample_for_regression
from retinacast.forecasting.odds_regression import WIDTHS_MONTHS, fit_odds, total_log_likelihood
from retinacast.forecasting.predictions import scored_visits
from retinacast.layers.covariates import CovariateShortcut
from retinacast.layers.hazard import USUAL_HAZARD_PER_MONTH
from retinacast.models.statistics import Shortcut
from retinacast.settings import ForecasterSettings

_INVERSE_PENALTIES = (1e-4, 1e-2, 1.0)
_FOLDS, _EYES_AT_ONCE = 5, 64


def fit_shortcuts(
    eyes: Sequence[EyeHistory],
    values: np.ndarray,
    settings: ForecasterSettings,
    draws: Mapping[str, np.ndarray],
) -> list[Shortcut]:
    """A regression for each member, on the training eyes that it drew. `values` are their covariates."""
    layer = CovariateShortcut()
    layer.build(values.shape)
    layer.adapt(values)
    visits, objective = scored_visits(eyes, settings), objective_of(settings)
    if objective.cumulative:
        visits = sample_for_regression(visits)
        intervals = conversion_intervals(visits)
    else:  # A label is put as a conversion in the first period, or after it: a logistic regression.
        visits = sample_for_regression(visits[visits.label.notna()])
        intervals = np.array([(WIDTHS_MONTHS[0], np.inf), (0, WIDTHS_MONTHS[0])])[visits.label.astype(int)]
    if visits.empty:
        return []
    x, patients = _histories(layer, list(visits.question), settings), visits.patient_id.to_numpy()
    centre, spread = x.mean(axis=0), np.maximum(x.std(axis=0), 1e-3)
    x = ((x - centre) / spread).astype("float64")
    inverse_penalty = max(_INVERSE_PENALTIES, key=lambda each: _held_out_score(each, x, intervals, patients))
    shortcuts = []
    for member in range(settings.members):
        weights = np.array([draws[patient][member] for patient in patients]) if settings.members > 1 else 1
        slopes, odds = fit_odds(x, intervals, inverse_penalty, weights)
        intercept = (0 if objective.cumulative else np.log(odds[0])) - slopes / spread @ centre
        by_period = np.log(odds / WIDTHS_MONTHS / USUAL_HAZARD_PER_MONTH) if objective.cumulative else None
        shortcuts.append(Shortcut(slopes / spread, intercept, by_period))
    return shortcuts


def _histories(layer: Any, questions: Sequence[Question], settings: ForecasterSettings) -> np.ndarray:
    """The layer's inputs at each question's visit."""
    clips, of_clip = list({id(question.clip): question.clip for question in questions}.values()), {}
    for start in range(0, len(clips), _EYES_AT_ONCE):
        inputs = padded_inputs(some := clips[start : start + _EYES_AT_ONCE], None, settings)
        histories = layer.histories(*(ops.array(inputs[name]) for name in ("covariates", "months", "mask")))
        of_clip.update(zip(map(id, some), ops.convert_to_numpy(histories), strict=True))
    return np.array([of_clip[id(clip)][clip.shown.index(visit)] for clip, visit, _ in questions])


def _held_out_score(
    inverse_penalty: float, x: np.ndarray, intervals: np.ndarray, patients: np.ndarray
) -> float:
    """By cross-validation among the training patients, which leaves a useless column near zero."""
    folds, total = min(_FOLDS, len(set(patients))), 0.0
    for fitted, held_out in GroupKFold(folds).split(x, groups=patients) if folds > 1 else ():
        slopes, odds = fit_odds(x[fitted], intervals[fitted], inverse_penalty)
        total += total_log_likelihood(intervals[held_out], odds, x[held_out] @ slopes)
    return total
