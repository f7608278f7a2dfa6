"""What a model is trained for: its targets, its loss, its metrics, and how an output becomes a risk."""

import keras
import numpy as np

from retinacast.losses import CaptionCrossentropy, ForecastCrossentropy, SurvivalLikelihood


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
        return [keras.metrics.BinaryAccuracy(name="accuracy"), keras.metrics.AUC(20_001, name="auc")]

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
