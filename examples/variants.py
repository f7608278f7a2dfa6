"""Three published ideas and a plain GRU, to test against GLIM-Net: retinacast sweep examples/variants.toml"""

import keras
import numpy as np
from keras import ops

import retinacast


@keras.saving.register_keras_serializable("variants")
class AdditiveTime(retinacast.layers.TimeSensitiveAttention):
    """A bias that grows with the gap, as in ALiBi (Press et al., 2022), in place of Eq. 6's product."""

    def apply_time(self, scores, gaps):  # (batch, heads, query, key), and gaps in 0..1 (batch, 1, query, key)
        return scores - self.a * gaps


@keras.saving.register_keras_serializable("variants")
class Time2Vec(keras.layers.Layer):
    """Kazemi et al. (2019): one linear function of time, and sines of learned frequencies and phases."""

    def __init__(self, d_model, **kwargs):
        super().__init__(**kwargs)
        self.frequencies = self.add_weight((d_model,), keras.initializers.RandomNormal(stddev=0.5))
        self.phases = self.add_weight((d_model,), keras.initializers.RandomUniform(0, 2 * np.pi))

    def call(self, months):  # (batch, visits) -> (batch, visits, d_model)
        angles = months[..., None] / 12 * self.frequencies + self.phases
        return ops.concatenate([angles[..., :1], ops.sin(angles[..., 1:])], axis=-1)


class BalancedSoftmax(keras.losses.Loss):
    """Ren et al. (2020), which MST-former uses: each class's probability is weighted by its frequency."""

    def adapt(self, labels):  # Those of the training set.
        self.share = float(np.mean(labels))

    def call(self, labels, risks):
        positive, negative = self.share * risks, (1 - self.share) * (1 - risks)
        return ops.binary_crossentropy(labels, positive / (positive + negative))


def build_gru(settings):
    """A whole model: at each visit, the risk that the next visit is positive."""
    inputs = retinacast.models.visit_inputs(settings)
    tokens = retinacast.models.visit_tokens(inputs, settings)  # Photographs and covariates.
    visits = ops.concatenate([tokens, inputs["labels"][..., None], inputs["months"][..., None] / 96], axis=-1)
    states = keras.layers.GRU(settings.d_model, return_sequences=True)(visits)  # Padding comes last.
    return keras.Model(inputs, ops.squeeze(keras.layers.Dense(1, "sigmoid")(states), -1))
