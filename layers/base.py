"""What our layers share: registration, float32 for times, statistics of the training data, and freezing."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

register = keras.saving.register_keras_serializable(package="retinacast")


class Float32Layer(keras.layers.Layer):
    """A layer that stays float32 under a mixed policy. In bfloat16, month 257 would be month 256."""

    def __init__(self, dtype: Any = "float32", **kwargs: Any) -> None:
        super().__init__(dtype=dtype, **kwargs)


class AdaptedLayer(Float32Layer):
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


def all_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """`layer` and the layers within it at any depth, each once, and after a layer that holds it."""
    found, seen = [layer], {id(layer)}
    for outer in found:
        for value in vars(outer).values():
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, keras.layers.Layer) and id(inner) not in seen:
                    seen.add(id(inner))
                    found.append(inner)
    return found


def set_trainable(layer: keras.layers.Layer, trainable: bool) -> None:
    """Freeze or unfreeze every layer within.

    On TensorFlow, Keras ignores an assignment that leaves an attribute as it was. So `layer.trainable = True`
    does nothing to a layer that is trainable already, whatever is frozen inside it.
    """
    for each in all_layers(layer):
        each.trainable = trainable


def restore_freezing(model: keras.layers.Layer) -> None:
    """After loading: a frozen layer, such as attention, comes back with trainable layers inside it."""
    for layer in all_layers(model):
        if not layer.trainable:
            set_trainable(layer, False)
