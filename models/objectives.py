"""What a model is trained for: its targets, its loss, its metrics, and how an output becomes a risk."""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.losses import CaptionCrossentropy, ForecastCrossentropy, SurvivalLikelihood

_register = keras.saving.register_keras_serializable(package="retinacast")


class NextWord:
    """The captioner's: the word after each prefix of the description."""

    def loss(self) -> keras.losses.Loss:
        return CaptionCrossentropy()

    def metrics(self) -> list[keras.metrics.Metric]:
        return []


class NextVisit:
    """GLIM-Net's (Eq. 9): at each visit, the label of the next.

    `months_ahead`, `labels` and `weights` are (batch, visits, k): for each visit, the k visits that follow
    it. Where there is none, or it has no label, the months are negative and the weight is 0.
    """

    def loss(self) -> keras.losses.Loss:
        return ForecastCrossentropy()

    def metrics(self) -> list[keras.metrics.Metric]:
        return [ForecastAccuracy(), ForecastAUC()]

    def inputs(self, months_ahead: np.ndarray) -> dict[str, np.ndarray]:
        """What the model is told of the dates that it is asked about."""
        return {}

    def targets(
        self, months_ahead: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss's targets and sample weights."""
        return labels[..., 0], weights[..., 0]

    def risks(self, output: np.ndarray, months_ahead: np.ndarray) -> np.ndarray:
        """The model's output as a risk for each of `months_ahead`, before calibration."""
        return output[..., None]


class AtHorizon(NextVisit):
    """C-GLIM-Net's (Eq. 10): at each visit, the label on a later date that the model is told."""

    def inputs(self, months_ahead: np.ndarray) -> dict[str, np.ndarray]:
        return {"horizon_months": months_ahead}

    def targets(
        self, months_ahead: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return labels, weights

    def risks(self, output: np.ndarray, months_ahead: np.ndarray) -> np.ndarray:
        return output


class ByHorizon(AtHorizon):
    """The hazard head's: at each negative visit, when the eye converts.

    Its two targets are the last negative visit and the first positive one.
    """

    def loss(self) -> keras.losses.Loss:
        return SurvivalLikelihood()

    def metrics(self) -> list[keras.metrics.Metric]:
        return []


@_register
class ForecastAccuracy(keras.metrics.BinaryAccuracy):
    """Accuracy at a risk of a half, as in Figure 5, with each forecast counted once."""

    def __init__(self, name: str = "accuracy", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def update_state(self, labels: Any, risks: Any, sample_weight: Any = None) -> None:
        super().update_state(*_columns(labels, risks, sample_weight))


@_register
class ForecastAUC(keras.metrics.AUC):
    """AUC over all forecasts, each counted once. It is NaN where their labels are all alike."""

    def __init__(self, name: str = "auc", num_thresholds: int = 20_001, **kwargs: Any) -> None:
        super().__init__(num_thresholds, name=name, **kwargs)

    def update_state(self, labels: Any, risks: Any, sample_weight: Any = None) -> None:
        super().update_state(*_columns(labels, risks, sample_weight))

    def result(self) -> Any:
        return ops.where(self.true_positives[0] * self.false_positives[0] > 0, super().result(), np.nan)


def _columns(labels: Any, risks: Any, weights: Any) -> list[Any]:
    counted = ops.ones_like(risks) if weights is None else ops.cast(weights > 0, "float32")
    return [ops.reshape(values, (-1, 1)) for values in (labels, risks, counted)]
