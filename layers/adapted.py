"""The base of layers that take statistics from the training data."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.configured import ConfiguredLayer


class AdaptedLayer(ConfiguredLayer):
    """Its `adapt` sets `mean` and `adapted`. Until then, or until such weights are loaded, using it warns."""

    adapted = False

    def warn_unless_adapted(self) -> None:
        if not self.adapted:
            warnings.warn(
                f"The layer {self.name} has not been adapted to training data, so its output is wrong. "
                "Build the model with `adapt_to=data.train`, or call this layer's `adapt`.",
                stacklevel=2,
            )

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.adapted = bool(np.any(ops.convert_to_numpy(self.mean)) or self.rescales())

    def rescales(self) -> bool:
        """Whether `adapt` has left a trace besides the mean, which may be exactly zero."""
        return False


def unadapted_layers(model: keras.Model) -> list[str]:
    """The names of those in a model, and in the models within it."""
    own = [layer.name for layer in model.layers if isinstance(layer, AdaptedLayer) and not layer.adapted]
    inner = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    return own + [name for layer in inner for name in unadapted_layers(layer)]
