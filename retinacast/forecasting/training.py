"""A forecaster's data sets, the start of its covariates' shortcut, and what is fitted after training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from retinacast.backend import keras, ops
from retinacast.console import remark
from retinacast.data.clips import Clip, Question, clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples, padded_inputs
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory, Split
from retinacast.data.splits import resampled_patients
from retinacast.data.tables.table import counted, some
from retinacast.data.training_ranges import training_ranges
from retinacast.errors import InputError
from retinacast.forecasting.cohort import absent_covariates, covariate_values, require_trainable
from retinacast.forecasting.controls import (
    WIDTHS_MONTHS,
    conversion_intervals,
    fit_controls,
    fit_odds,
    sample_for_regression,
    total_log_likelihood,
)
from retinacast.forecasting.flags import without_guessed_views
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.predictions import scored_visits
from retinacast.forecasting.validation import calibrate, record_test, record_validation
from retinacast.forecasting.visuals import visuals_of
from retinacast.layers.covariates import CovariateShortcut
from retinacast.layers.hazard import USUAL_HAZARD_PER_MONTH
from retinacast.measuring.covariate import LATEST, with_measured_ratio
from retinacast.models.checks import require_sound
from retinacast.models.ensemble import layers_named
from retinacast.models.features import encoder_digest
from retinacast.models.registry import SETTINGS_OF
from retinacast.models.statistics import Shortcut, Statistics
from retinacast.models.visits import from_features, image_encoder_of
from retinacast.runs import Run, Trained
from retinacast.runs.facts import ForecasterFacts, Measuring
from retinacast.settings import ForecasterSettings
from retinacast.training.datasets import Datasets

# The controls' regressions take at most this many rows, so more eyes need not be embedded for them.
_EYES_FOR_CONTROLS = 5000
_INVERSE_PENALTIES = (1e-4, 1e-2, 1.0)
_FOLDS, _EYES_AT_ONCE = 5, 64


class ForecastDatasets(Datasets):
    """Clips of eye histories."""

    def __init__(
        self, eyes: Sequence[EyeHistory], settings: ForecasterSettings, start_from: Run | None = None
    ) -> None:
        super().__init__(eyes, settings, start_from)
        self.views = visuals_of(None, settings)
        self._frozen: dict[tuple[str, bool], Any] = {}
        # `records` stay as the table has them, since a run keeps their fingerprint.
        how = Measuring(weights=((start_from and start_from.facts.measuring) or LATEST).weights)
        self._eyes = with_measured_ratio(eyes, settings.covariates, how)
        self.measuring = None if self._eyes is eyes else how
        if self.measuring and (absent := absent_covariates(self.part("train"), settings.covariates)):
            raise InputError(f"Setting covariates: no training photograph has a disc to give {absent[0]}.")
        self._leave_out_guessed_views()

    def _leave_out_guessed_views(self) -> None:
        """The model learns from no view that it would not be scored on, or asked to forecast from."""
        before = {photograph for eye in self._eyes for photograph in eye.photographs}
        self._eyes = without_guessed_views(self._eyes, self.settings)
        if guessed := before.difference(*(eye.photographs for eye in self._eyes)):
            remark(
                f"Note: Left out {counted(len(guessed), 'photograph')} whose view is only a guess: "
                f"{some(sorted(each.path.name for each in guessed))}. `retinacast prepare` shows why."
            )
            require_trainable(self._eyes, self.settings)

    def part(self, split: Split) -> list[EyeHistory]:
        return [eye for eye in self._eyes if eye.split == split]

    def clips(self, split: Split) -> list[Clip]:
        settings = self.settings
        clips = clips_with_targets(self.part(split), settings, settings.clip_visits, settings.target_visit)
        if split == "validation" and settings.use_labels and settings.hide_labels:
            # The model serves ungraded eyes too, so its best epoch is the best for both.
            clips += [replace(clip, graded=False) for clip in clips]
        return clips

    def examples(self, split: Split, model: keras.Model | None = None) -> ForecastExamples:
        settings, images = self.settings, None
        if model is not None and self._is_frozen(model):
            visuals = self.visuals(model, self.settings)
            visuals.features(self.part(split))
            images = visuals.as_features(model.get_layer("image_embedding").output.shape[2:])
        elif settings.reads_photographs:
            self.views.prepared(self.part(split))
            images = self.views.as_pixels()
        draws = self._draws() if split == "train" and settings.members > 1 else None
        return ForecastExamples(self.clips(split), images, settings, draws)

    @cached_property
    def statistics(self) -> Statistics:
        settings, eyes = self.settings, self.part("train")
        statistics = Statistics(settings, self.overrides, views=list(self.views.prepared(eyes).values()))
        if not settings.covariates:
            return statistics
        values = covariate_values(eyes, settings.covariates)
        shortcuts = cache(partial(fit_shortcuts, eyes, values, settings, self._draws()))
        return replace(statistics, covariates=values, shortcuts=shortcuts)

    def after_frozen_encoders(self, model: keras.Model) -> keras.Model:
        return from_features(model) if self._is_frozen(model) else model

    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        return image_encoder_of(model) if layers_named(model, "feature_components") else None

    def require_fitting(self, model: keras.Model) -> None:
        super().require_fitting(model)
        settings: Any = SETTINGS_OF.get(model, self.settings)
        require_sound(model, settings)

    def finish(self, model: keras.Model, history: list[dict[str, Any]], settings: Any) -> Trained:
        forecaster = fitted_forecaster(model, self, settings)
        record_test(forecaster, self.part("test"))
        return Trained(model, history, forecaster.facts)

    def _draws(self) -> dict[str, np.ndarray]:
        return resampled_patients(self.part("train"), self.settings.members, self.settings.seed)

    def _is_frozen(self, model: keras.Model) -> bool:
        encoder = self.pretrained_encoder(model)
        return encoder is not None and not encoder.trainable_weights

    def visuals(self, model: keras.Model, settings: ForecasterSettings) -> Any:
        """The views are made once, and a frozen encoder's features once for as long as it is unchanged."""
        visuals = self.views.of_model(model, settings)
        if not self._is_frozen(model):
            return visuals
        key = encoder_digest(image_encoder_of(model)), settings.embeds_in_bfloat16
        return self._frozen.setdefault(key, visuals)


def fitted_forecaster(model: keras.Model, data: ForecastDatasets, settings: ForecasterSettings) -> Forecaster:
    """A trained model with its calibration, thresholds and controls. No test eye is read."""
    train, validation, objective = data.part("train"), data.part("validation"), objective_of(settings)
    gaps = [
        target.months - clip.eye.visits[visit].months
        for clip in data.clips("train")
        for visit in clip.shown
        for target in objective.targets(clip, visit)
        if target
    ]
    facts = ForecasterFacts(
        horizon_months=(min(gaps), max(gaps)),
        calibration=None,
        training_ranges=training_ranges(train, settings),
        measuring=data.measuring,
    )
    forecaster = Forecaster(model, settings, facts, data.visuals(model, settings))
    if settings.calibrate:
        calibrate(forecaster, validation)
    record_validation(forecaster, validation)
    seen = [*train[:: math.ceil(len(train) / _EYES_FOR_CONTROLS)], *validation]
    features = {} if settings.image_encoder == "none" else forecaster.features(seen)
    facts.controls = fit_controls(scored_visits(seen, settings), features, settings)
    return forecaster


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
    clips = list({id(question.clip): question.clip for question in questions}.values())
    of_clip: dict[int, np.ndarray] = {}
    for start in range(0, len(clips), _EYES_AT_ONCE):
        inputs = padded_inputs(batch := clips[start : start + _EYES_AT_ONCE], None, settings)
        histories = layer.histories(*(ops.array(inputs[name]) for name in ("covariates", "months", "mask")))
        of_clip.update(zip(map(id, batch), ops.convert_to_numpy(histories), strict=True))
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
