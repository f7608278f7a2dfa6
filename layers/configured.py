"""The base of layers whose constructor arguments are saved with them."""

from typing import Any

import keras

register = keras.saving.register_keras_serializable(package="retinacast")


class ConfiguredLayer(keras.layers.Layer):
    """A layer that returns `arguments` from `get_config`, so that it reloads from a `.keras` file."""

    def __init__(self, arguments: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._arguments = tuple(arguments.items())

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **dict(self._arguments)}
