"""Freezing and unfreezing that reach every layer.

On TensorFlow, Keras ignores an assignment that leaves an attribute as it was. So `model.trainable = True`
does nothing to a model that is trainable already, whatever is frozen inside it.
"""

from typing import Any, Self

import keras

from retinacast.layers.configured import register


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
    for each in all_layers(layer):
        each.trainable = trainable


def restore_freezing(model: keras.layers.Layer) -> None:
    """After loading: a frozen layer, such as attention, comes back with trainable layers inside it."""
    for layer in all_layers(model):
        if not layer.trainable:
            set_trainable(layer, False)


@register
class UnfreezableModel(keras.Model):
    """A functional model in which `model.trainable = True` unfreezes the pretrained encoders too."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "trainable" and self.built:
            for layer in self.layers:
                set_trainable(layer, value)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        model = super().from_config(config, custom_objects)
        restore_freezing(model)
        return model
