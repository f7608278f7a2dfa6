"""What our layers share: registration, float32 for times, statistics of the training data, and freezing."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops

register = keras.saving.register_keras_serializable(package="retinacast")


class Float32Layer(keras.layers.Layer):
    """A layer that stays float32 under a mixed policy. In bfloat16, month 257 would be month 256."""

    def __init__(self, dtype: Any = "float32", **kwargs: Any) -> None:
        super().__init__(dtype=dtype, **kwargs)


def built(layer: keras.layers.Layer, width: int) -> keras.layers.Layer:
    """A layer that acts on the last axis, with its weights made for inputs of this width."""
    layer.build((None, None, width))
    return layer


def build_in_sequence(layers: Iterable[keras.layers.Layer], shape: tuple) -> tuple:
    """Build each layer for the output of the one before it, and return the shape that the last gives."""
    for layer in layers:
        layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return shape


def is_present(months: Any, *masks: Any) -> Any:
    """True at the visits that every mask keeps. A mask is boolean, numeric or None: all (batch, visits)."""
    given = [ops.cast(mask, "bool") for mask in masks if mask is not None]
    return reduce(ops.logical_and, given) if given else ops.ones_like(months, "bool")


class AdaptedLayer(Float32Layer):
    """A layer whose `adapt` takes statistics from the training data, among them `mean`."""

    adapt_was_called = False

    @property
    def adapted(self) -> bool:
        """Whether `adapt` was called, here or in the model that these weights were loaded from."""
        return self.adapt_was_called or bool(np.any(ops.convert_to_numpy(self.mean)))


def unadapted_layers(model: keras.Model) -> list[str]:
    """The names of the layers that still lack their statistics, at any depth."""
    return [each.name for each in all_layers(model) if isinstance(each, AdaptedLayer) and not each.adapted]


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
