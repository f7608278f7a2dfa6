"""A forecaster's data sets, and what is fitted on validation data after training."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np

from retinacast.data.clips import Clip, clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory, Split
from retinacast.data.splits import resampled_patients
from retinacast.data.training_ranges import training_ranges
from retinacast.errors import InputError
from retinacast.forecasting.cohort import absent_covariates, covariate_values
from retinacast.forecasting.controls import fit_controls
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.predictions import scored_visits
from retinacast.forecasting.shortcut import fit_shortcuts
from retinacast.forecasting.validation import calibrate, record_test, record_validation
from retinacast.forecasting.visuals import visuals_of
from retinacast.measuring.covariate import with_measured_ratio
from retinacast.models.ensemble import layers_named
from retinacast.models.features import encoder_digest
from retinacast.models.statistics import Statistics
from retinacast.models.visits import from_features, image_encoder_of
from retinacast.runs import Run, Trained
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings
from retinacast.training.datasets import Datasets

# The controls' regressions take at most this many rows, so more eyes need not be embedded for them.
_EYES_FOR_CONTROLS = 5000


class ForecastDatasets(Datasets):
    """Clips of eye histories."""

    def __init__(
        self, eyes: Sequence[EyeHistory], settings: ForecasterSettings, start_from: Run | None = None
    ) -> None:
        super().__init__(eyes, settings, start_from)
        self.views = visuals_of(None, settings)
        self._frozen: dict[tuple[str, bool], Any] = {}
        # `records` stay as the table has them, since a run keeps their fingerprint.
        self._eyes = with_measured_ratio(eyes, settings.covariates)
        self.measures_ratio = self._eyes is not eyes
        if self.measures_ratio and (absent := absent_covariates(self.part("train"), settings.covariates)):
            raise InputError(f"Setting covariates: no training photograph has a disc to give {absent[0]}.")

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
        return replace(
            statistics, covariates=values, shortcuts=fit_shortcuts(eyes, values, settings, self._draws())
        )

    def after_frozen_encoders(self, model: keras.Model) -> keras.Model:
        return from_features(model) if self._is_frozen(model) else model

    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        return image_encoder_of(model) if layers_named(model, "feature_components") else None

    def require_fitting(self, model: keras.Model) -> None:
        super().require_fitting(model)
        if "images" in model.input and not any(layer.name == "image_embedding" for layer in model.layers):
            raise InputError(
                "A forecaster must embed its photographs in a layer named image_embedding: "
                "retinacast.layers.EachPhotograph(encoder, name='image_embedding')(images, mask)."
            )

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


def finish(
    model: keras.Model, data: ForecastDatasets, history: list[dict[str, Any]], settings: Any = None
) -> Trained:
    """All that a run keeps of a trained model. `settings` are the model's."""
    forecaster = fitted_forecaster(model, data, settings or data.settings)
    record_test(forecaster, data.part("test"))
    return Trained(model, history, forecaster.facts)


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
        measures_ratio=data.measures_ratio,
    )
    forecaster = Forecaster(model, settings, facts, data.visuals(model, settings))
    if settings.calibrate:
        calibrate(forecaster, validation)
    record_validation(forecaster, validation)
    seen = [*train[:: math.ceil(len(train) / _EYES_FOR_CONTROLS)], *validation]
    features = {} if settings.image_encoder == "none" else forecaster.features(seen)
    facts.controls = fit_controls(scored_visits(seen, settings), features, settings)
    return forecaster
