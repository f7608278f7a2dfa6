"""The L2 penalty, as a part of the model that is saved with it."""

from typing import Any

import keras
import tensorflow as tf

from retinacast.layers.freezing import UnfreezableModel, all_layers
from retinacast.layers.time_attention import TimeSensitiveAttention


class _FusedL2(keras.regularizers.L2):
    """The same penalty in one pass over a weight, and one more for its gradient."""

    def __call__(self, weight: Any) -> Any:
        return 2 * self.l2 * tf.nn.l2_loss(keras.ops.convert_to_tensor(weight))


@keras.saving.register_keras_serializable(package="retinacast")
class PenalisedModel(UnfreezableModel):
    """A functional model that keeps `l2` in its config, since Keras saves no regulariser of a variable."""

    l2, l2_rule = 0.0, "kernels"

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "l2": self.l2, "l2_rule": self.l2_rule}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> keras.Model:
        config = dict(config)
        l2, rule = config.pop("l2"), config.pop("l2_rule", "kernels")
        return _penalise(super().from_config(config, custom_objects), l2, rule)


def functional_model(
    inputs: Any, outputs: Any, name: str, l2: float = 0.0, rule: str = "kernels"
) -> keras.Model:
    """A model with an L2 penalty, by one of two rules.

    "kernels" is l2·Σw² over every trained matrix and kernel, and so not over A, B, biases or norms.
    "released" is that of GLIM-Net's released code: l2·Σw²/2 over all of the image embedding, and A and B.
    """
    if not l2:
        return UnfreezableModel(inputs, outputs, name=name)
    return _penalise(PenalisedModel(inputs, outputs, name=name), l2, rule)


def penalty_of(model: keras.Model) -> tuple[float, str]:
    """The last two arguments of `functional_model`."""
    return getattr(model, "l2", 0.0), getattr(model, "l2_rule", "kernels")


def _penalise(model: keras.Model, l2: float, rule: str) -> keras.Model:
    model.l2, model.l2_rule = l2, rule
    if rule == "kernels":
        weights = [weight for weight in model.trainable_weights if weight.ndim > 1]
    else:
        l2, weights = l2 / 2, []
        for layer in all_layers(model):
            if layer.name == "image_embedding":
                weights += layer.trainable_weights
            elif isinstance(layer, TimeSensitiveAttention) and layer.use_time:
                weights += [layer.a, layer.b]
    for weight in weights:
        weight.regularizer = _FusedL2(l2)
    return model
