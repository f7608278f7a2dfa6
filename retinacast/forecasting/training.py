"""Training a forecaster on eye histories, then calibrating it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
from keras import ops
from sklearn.metrics import roc_auc_score

from retinacast.data.clips import Clip, steps_ahead
from retinacast.data.covariates import covariate_values
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.records import EyeHistory
from retinacast.forecasting.calibration import choose_threshold, fit_calibration
from retinacast.forecasting.cohort import training_clips
from retinacast.forecasting.controls import fit_controls
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.results import Outcome
from retinacast.models.glim import for_last_visits
from retinacast.models.registry import build_from
from retinacast.runs import Trained
from retinacast.settings import ForecasterSettings
from retinacast.training.devices import strategy_for
from retinacast.training.fit import fit
from retinacast.training.scoring import EmbedOnceScorer

# The controls' regressions take at most this many rows, so more eyes need not be embedded for them.
_EYES_FOR_CONTROLS = 5000


class CrossEntropyTerms(keras.losses.Loss):
    """The terms of Eqs. 9 and 10, one for each forecast. `ForecastExamples` weighs them."""

    def call(self, labels: Any, risks: Any) -> Any:
        return ops.binary_crossentropy(labels, risks)


def train_forecaster(
    eyes: Sequence[EyeHistory], settings: ForecasterSettings, checkpoint: Path | None = None
) -> Trained:
    """Fit on the training eyes; choose the epoch, calibration and thresholds on the validation eyes."""
    train_clips, validation_clips = training_clips(eyes, settings)
    train, validation, test = (
        [eye for eye in eyes if eye.split == s] for s in ("train", "validation", "test")
    )
    facts: dict[str, Any] = {"horizon_months": _horizon_range(train_clips, settings)}
    with strategy_for(settings).scope():
        model = build_from(settings)
    forecaster = Forecaster(model, settings, facts)

    if settings.covariates:
        model.get_layer("covariate_embedding").adapt(covariate_values(train, settings.covariates))
    if settings.frozen_encoder:
        forecaster.features([*train, *validation])
        model.get_layer("feature_components").adapt(np.stack(list(forecaster.features(train).values())))
    else:
        forecaster.prepared([*train, *validation])
    history = _fit(forecaster, train_clips, validation_clips, checkpoint)

    facts["calibration"] = _calibration(forecaster, validation) if settings.calibrate else None
    outcomes = {"validation": forecaster.backtest(validation), "test": forecaster.backtest(test)}
    facts["threshold"] = choose_threshold(*_columns(outcomes["validation"]))
    facts["threshold_negative_now"] = choose_threshold(*_columns(_negative_now(outcomes["validation"])))
    seen = [*train[:: math.ceil(len(train) / _EYES_FOR_CONTROLS)], *validation]
    features = {} if settings.image_encoder == "none" else forecaster.features(seen)
    facts["controls"] = fit_controls(seen, features, settings.covariates or None)
    facts["scores"] = [score for split, some in outcomes.items() if some for score in _scores(split, some)]
    return Trained(model, history, facts)


def _fit(
    forecaster: Forecaster, train: list[Clip], validation: list[Clip], checkpoint: Path | None
) -> list[dict[str, Any]]:
    settings, loss, score = forecaster.settings, CrossEntropyTerms(), None
    if settings.use_labels and settings.hide_labels:
        # The model serves ungraded eyes too, so its best epoch is the best for both.
        validation = [*validation, *(replace(clip, graded=False) for clip in validation)]
    whole, sequence = forecaster.model, forecaster.sequence_model
    if not any(clip.target(visit) for clip in (*train, *validation) for visit in clip.shown[:-1]):
        whole, sequence = for_last_visits(whole), for_last_visits(sequence)
    learner, images = (
        (sequence, forecaster.images) if settings.frozen_encoder else (whole, forecaster.visuals.as_pixels())
    )
    if not (settings.frozen_encoder or settings.embeds_change):
        score = EmbedOnceScorer(sequence, forecaster.visuals.encoded.function, loss, 4 * settings.batch_size)
    taught, checked = (ForecastExamples(clips, images, settings) for clips in (train, validation))
    return fit(learner, loss, taught, checked, settings, checkpoint, score)


def _horizon_range(clips: Sequence[Clip], settings: ForecasterSettings) -> list[float]:
    gaps = [
        target.months - clip.eye.visits[visit].months
        for clip in clips
        for visit in clip.shown
        for ahead in steps_ahead(settings)
        if (target := clip.target(visit, ahead))
    ]
    return [min(gaps), max(gaps)]


def _calibration(forecaster: Forecaster, validation: Sequence[EyeHistory]) -> dict[str, Any] | None:
    """A fit each for forecasts that know the current label, that know it is 0, and that lack it."""
    outcomes = forecaster.backtest(validation)
    graded = [outcome for outcome in outcomes if outcome.current_label is not None]
    withheld = forecaster.backtest(validation, graded=False) if forecaster.settings.use_labels else outcomes
    fits = {
        "graded": fit_calibration(*_columns(graded)),
        "negative": fit_calibration(*_columns(_negative_now(graded))),
        "ungraded": fit_calibration(*_columns(withheld)),
    }
    return fits if any(fits.values()) else None


def _scores(split: str, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    scores = []
    for name, some in (("negative now", _negative_now(outcomes)), ("all", outcomes)):
        risks, labels = _columns(some)
        auc = float(roc_auc_score(labels, risks)) if len(set(labels)) == 2 else None
        scores.append(
            {"split": split, "eyes": name, "forecasts": len(some), "positive": int(labels.sum()), "auc": auc}
        )
    return scores


def _negative_now(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.current_label == 0]


def _columns(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([outcome.risk for outcome in outcomes]), np.array([outcome.label for outcome in outcomes])
