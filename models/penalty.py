"""The L2 penalty, as a part of the model that is saved with it."""

from typing import Any

import keras
import tensorflow as tf

from retinacast.layers.freezing import UnfreezableModel


class _FusedL2(keras.regularizers.L2):
    """The same penalty in one pass over a weight, and one more for its gradient."""

    def __call__(self, weight: Any) -> Any:
        return 2 * self.l2 * tf.nn.l2_loss(keras.ops.convert_to_tensor(weight))


@keras.saving.register_keras_serializable(package="retinacast")
class PenalisedModel(UnfreezableModel):
    """A functional model that keeps `l2` in its config, since Keras saves no regulariser of a variable."""

    l2 = 0.0

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "l2": self.l2}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> keras.Model:
        model = super().from_config({key: config[key] for key in config if key != "l2"}, custom_objects)
        return _penalise(model, config["l2"])


def functional_model(inputs: Any, outputs: Any, name: str, l2: float = 0.0) -> keras.Model:
    """A model with the penalty on every trained matrix and kernel, and so not on A, B, biases or norms."""
    if not l2:
        return UnfreezableModel(inputs, outputs, name=name)
    return _penalise(PenalisedModel(inputs, outputs, name=name), l2)


def _penalise(model: keras.Model, l2: float) -> keras.Model:
    model.l2 = l2
    for weight in model.trainable_weights:
        if weight.ndim > 1:
            weight.regularizer = _FusedL2(l2)
    return model
