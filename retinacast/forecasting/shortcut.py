"""Starting the covariates' shortcut at a regression, which leaves the network only the rest to learn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops
from sklearn.model_selection import GroupKFold

from retinacast.data.clips import Clip, cut, is_scored, next_label
from retinacast.data.follow_up import follow_up
from retinacast.data.forecast_examples import padded_inputs
from retinacast.data.records import EyeHistory
from retinacast.forecasting.controls import at_most_so_many
from retinacast.forecasting.odds_regression import WIDTHS_MONTHS, fit_odds, total_log_likelihood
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
    if not (rows := at_most_so_many(_rows(layer, eyes, settings))):
        return []
    x, intervals, patients = map(np.array, zip(*rows, strict=True))
    centre, spread = x.mean(axis=0), np.maximum(x.std(axis=0), 1e-3)
    x = ((x - centre) / spread).astype("float64")
    inverse_penalty = max(_INVERSE_PENALTIES, key=lambda each: _held_out_score(each, x, intervals, patients))
    shortcuts = []
    for member in range(settings.members):
        weights = np.array([draws[patient][member] for patient in patients]) if settings.members > 1 else 1
        slopes, odds = fit_odds(x, intervals, inverse_penalty, weights)
        intercept = (0 if settings.survival else np.log(odds[0])) - slopes / spread @ centre
        by_period = np.log(odds / WIDTHS_MONTHS / USUAL_HAZARD_PER_MONTH) if settings.survival else None
        shortcuts.append(Shortcut(slopes / spread, intercept, by_period))
    return shortcuts


def _rows(layer: Any, eyes: Sequence[EyeHistory], settings: ForecasterSettings) -> list[tuple]:
    """The layer's inputs, the outcome and the patient, for each forecast."""
    clips, rows = [clip for eye in eyes if (clip := cut(eye, settings)).shown], []
    for start in range(0, len(clips), _EYES_AT_ONCE):
        inputs = padded_inputs(some := clips[start : start + _EYES_AT_ONCE], None, settings)
        histories = layer.histories(*(ops.array(inputs[name]) for name in ("covariates", "months", "mask")))
        rows += [
            (history, interval, clip.eye.patient_id)
            for clip, own in zip(some, ops.convert_to_numpy(histories), strict=True)
            for index, history in zip(clip.shown, own, strict=False)
            if (interval := _interval(clip, index, settings))
        ]
    return rows


def _interval(clip: Clip, index: int, settings: ForecasterSettings) -> tuple[float, float] | None:
    """A next visit's label is put as a conversion in the first period, or after it: a logistic regression."""
    if settings.survival:
        later = follow_up(clip.eye.visits, index, settings.confirm_conversion)
        return later.interval_months if later and is_scored(later.start, settings) else None
    label = next_label(clip, index, settings)
    return None if label is None else (0, WIDTHS_MONTHS[0]) if label else (WIDTHS_MONTHS[0], np.inf)


def _held_out_score(
    inverse_penalty: float, x: np.ndarray, intervals: np.ndarray, patients: np.ndarray
) -> float:
    """By cross-validation among the training patients, which leaves a useless column near zero."""
    folds, total = min(_FOLDS, len(set(patients))), 0.0
    for fitted, held_out in GroupKFold(folds).split(x, groups=patients) if folds > 1 else ():
        slopes, odds = fit_odds(x[fitted], intervals[fitted], inverse_penalty)
        total += total_log_likelihood(intervals[held_out], odds, x[held_out] @ slopes)
    return total
