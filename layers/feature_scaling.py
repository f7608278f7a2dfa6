"""Putting a frozen encoder's features on one scale."""

from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable(package="retinacast")
class FeatureScaling(keras.layers.Layer):
    """Centre and scale each feature by statistics of the training rows. (..., features) -> the same.

    A few of GPT-2's dimensions are a hundred times the size of the rest and would drown them. A row of
    zeros stands for an absent input and stays zero. Until `adapt` is called the layer changes nothing.
    """

    def build(self, features_shape: tuple) -> None:
        shape = (features_shape[-1],)
        self.mean = self.add_weight(shape=shape, initializer="zeros", trainable=False, name="mean")
        self.spread = self.add_weight(shape=shape, initializer="ones", trainable=False, name="spread")

    def adapt(self, features: np.ndarray) -> None:
        present = features[features.any(axis=1)].astype("float64")
        if (present == present[:1]).all():
            # Centring one value would make it look absent, so only its size is tamed.
            self.spread.assign(np.maximum(np.abs(present).max(axis=0, initial=0), 1))
            return
        spread = present.std(axis=0)
        self.mean.assign(present.mean(axis=0))
        # The floor keeps a feature that barely varied in training from exploding on a new input.
        self.spread.assign(np.maximum(spread, 0.25 * np.median(spread[spread > 0])))

    def call(self, features: Any) -> Any:
        present = ops.any(ops.not_equal(features, 0), axis=-1, keepdims=True)
        return ops.where(present, (features - self.mean) / self.spread, 0.0)

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return features_shape
