"""A forecaster's data sets, and what comes before and after its `fit`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np

from retinacast.data.batches import Batches
from retinacast.data.clips import Clip, clips_with_targets
from retinacast.data.covariates import absent_covariates, covariate_values
from retinacast.data.forecast_examples import ForecastExamples, ImageInput
from retinacast.data.records import EyeHistory, Split
from retinacast.data.training_ranges import training_ranges
from retinacast.errors import InputError
from retinacast.features import embedded, encoder_digest
from retinacast.forecasting.calibration import choose_thresholds, fit_calibration
from retinacast.forecasting.controls import fit_controls
from retinacast.forecasting.evaluation.metrics import score_forecasts
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.results import Outcome
from retinacast.forecasting.visuals import visuals_of
from retinacast.measuring.covariate import with_measured_ratio
from retinacast.models.glim import for_last_visits, from_features, image_encoder_of
from retinacast.models.graph import encoder_function
from retinacast.models.registry import build_from, objective_of
from retinacast.runs import Run, Trained
from retinacast.runs.facts import Calibration, ForecasterFacts, SplitScore
from retinacast.settings import ForecasterSettings
from retinacast.training.datasets import Datasets
from retinacast.training.fit import Training

# The controls' regressions take at most this many rows, so more eyes need not be embedded for them.
_EYES_FOR_CONTROLS = 5000


class ForecastDatasets(Datasets):
    """Clips of eye histories."""

    SHARED = ("view", "image_size", "covariates", "conditional", "use_labels", "aligned", "sees_future")

    def __init__(
        self, eyes: Sequence[EyeHistory], settings: ForecasterSettings, start_from: Run | None = None
    ) -> None:
        super().__init__(eyes, settings, start_from)
        self.views = visuals_of(None, settings)
        self._frozen: dict[str, Any] = {}
        # `records` stay as the table has them, since a run keeps their fingerprint.
        self._eyes = with_measured_ratio(eyes, settings.covariates)
        if self._eyes is not eyes and (absent := absent_covariates(self.part("train"), settings.covariates)):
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
        if model is not None and self._is_frozen(model):
            visuals = self._visuals(model, self.settings)
            visuals.features(self.part(split))
            images = visuals.as_features(model.get_layer("image_embedding").output.shape[2:])
        else:
            self.views.prepared(self.part(split))
            images = self.views.as_pixels()
        return ForecastExamples(self.clips(split), images, self.settings, objective_of(self.settings))

    def adapted_model(self, settings: ForecasterSettings) -> keras.Model:
        model, eyes = build_from(settings), self.part("train")
        if settings.covariates:
            model.get_layer("covariate_embedding").adapt(covariate_values(eyes, settings.covariates))
        if settings.pretrained_encoder:
            features = self._visuals(model, settings).features(eyes)
            model.get_layer("feature_components").adapt(np.stack(list(features.values())))
        return model

    def after_frozen_encoders(self, model: keras.Model) -> keras.Model:
        return from_features(model) if self._is_frozen(model) else model

    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        is_pretrained = any(layer.name == "feature_components" for layer in model.layers)
        return image_encoder_of(model) if is_pretrained else None

    def training(self, model: keras.Model) -> Training:
        plan = super().training(model)
        if not (self._is_frozen(model) or self.settings.embeds_change):
            plan = replace(
                plan, validation=_EmbeddedOnce(plan.validation, model), twins=[from_features(model)]
            )
        clips = (*self.clips("train"), *self.clips("validation"))
        if not any(clip.target(visit) for clip in clips for visit in clip.shown[:-1]):
            trained, *twins = map(for_last_visits, (plan.trained, *plan.twins))
            plan = replace(plan, trained=trained, twins=twins)
        return plan

    def require_fitting(self, model: keras.Model) -> None:
        super().require_fitting(model)
        if not any(layer.name == "image_embedding" for layer in model.layers):
            raise InputError(
                "A forecaster must embed its photographs in a layer named image_embedding: "
                "retinacast.layers.EachPhotograph(encoder, name='image_embedding')(images, mask)."
            )

    def finish(
        self, model: keras.Model, settings: ForecasterSettings, history: list[dict[str, Any]]
    ) -> Trained:
        """Choose the calibration, thresholds and controls on the validation eyes."""
        train, validation = self.part("train"), self.part("validation")
        facts = ForecasterFacts(
            horizon_months=_horizon_range(self.clips("train"), settings), calibration=None
        )
        facts.measures_ratio = self._eyes is not self.records
        facts.training_ranges = training_ranges(train, settings)
        forecaster = Forecaster(model, settings, facts, self._visuals(model, settings))
        if settings.calibrate:
            facts.calibration = _calibration(forecaster, validation)
        outcomes = {
            "validation": forecaster.backtest(validation),
            "test": forecaster.backtest(self.part("test")),
        }
        negative_now = np.array([outcome.current_label == 0 for outcome in outcomes["validation"]], bool)
        thresholds = choose_thresholds(*_columns(outcomes["validation"]), negative_now)
        facts.threshold, facts.threshold_negative_now = (
            thresholds.threshold,
            thresholds.threshold_negative_now,
        )
        seen = [*train[:: math.ceil(len(train) / _EYES_FOR_CONTROLS)], *validation]
        features = {} if settings.image_encoder == "none" else forecaster.features(seen)
        facts.controls = fit_controls(seen, features, settings.covariates or None)
        facts.scores = [score for split, some in outcomes.items() if some for score in _scores(split, some)]
        return Trained(model, history, facts)

    def _is_frozen(self, model: keras.Model) -> bool:
        encoder = self.pretrained_encoder(model)
        return encoder is not None and not encoder.trainable_weights

    def _visuals(self, model: keras.Model, settings: ForecasterSettings) -> Any:
        """The views are made once, and a frozen encoder's features once for as long as it is unchanged."""
        visuals = self.views.of_model(model, settings)
        if not self._is_frozen(model):
            return visuals
        return self._frozen.setdefault(encoder_digest(image_encoder_of(model)), visuals)


class _EmbeddedOnce(Batches):
    """Validation batches of features, so that each epoch embeds a photograph once for all its clips."""

    def __init__(self, pixels: Batches, model: keras.Model) -> None:
        plain = pixels.examples
        assert isinstance(plain, ForecastExamples)
        shown = (clip.eye.visits[visit].photograph for clip in plain.clips for visit in clip.shown)
        shape = model.get_layer("image_embedding").output.shape[2:]
        self.features = dict.fromkeys(filter(None, shown), np.zeros(shape, "float32"))
        self.pixels = plain.images
        self.encode = encoder_function(image_encoder_of(model), (None, *plain.images.shape))
        images = ImageInput("features", shape, self.features.__getitem__)
        super().__init__(replace(plain, images=images), 4 * pixels.batch_size)

    def on_epoch_begin(self) -> None:
        photographs = list(self.features)
        features = embedded(self.encode, photographs, self.pixels.load, self.pixels.shape[0])
        self.features.update(zip(photographs, features, strict=True))


def _horizon_range(clips: Sequence[Clip], settings: ForecasterSettings) -> tuple[float, float]:
    gaps = [
        target.months - clip.eye.visits[visit].months
        for clip in clips
        for visit in clip.shown
        for ahead in settings.visits_ahead
        if (target := clip.target(visit, ahead))
    ]
    return min(gaps), max(gaps)


def _calibration(forecaster: Forecaster, validation: Sequence[EyeHistory]) -> Calibration | None:
    outcomes = forecaster.backtest(validation)
    graded = [outcome for outcome in outcomes if outcome.current_label is not None]
    withheld = forecaster.backtest(validation, graded=False) if forecaster.settings.use_labels else outcomes
    calibration = Calibration(
        graded=fit_calibration(*_columns(graded)),
        negative=fit_calibration(*_columns(_negative_now(graded))),
        ungraded=fit_calibration(*_columns(withheld)),
    )
    return calibration if any(calibration.by_label()) else None


def _scores(split: str, outcomes: Sequence[Outcome]) -> list[SplitScore]:
    scores = []
    for name, some in (("negative now", _negative_now(outcomes)), ("all", outcomes)):
        (risks, labels), patients = _columns(some), [outcome.eye.patient_id for outcome in some]
        auc = score_forecasts(labels, risks, patients, resamples=0)["auc"].value if some else None
        scores.append(SplitScore(split=split, eyes=name, forecasts=len(some), positive=labels.sum(), auc=auc))
    return scores


def _negative_now(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.current_label == 0]


def _columns(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([outcome.risk for outcome in outcomes]), np.array([o.label for o in outcomes], int)
