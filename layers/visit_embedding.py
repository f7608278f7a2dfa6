"""A vector for each visit: from its photograph, from its label, and from a frozen encoder's features."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import AdaptedLayer, register, restore_freezing

_ROWS_AT_ONCE = 2048


@register
class EachPhotograph(keras.layers.Layer):
    """`images` (batch, visits, size, size, 3) and `present` (batch, visits) -> (batch, visits, features).

    An all-zero image is a visit without a photograph. Those and the padding get all-zero features and
    never reach the encoder, so they cost nothing and stay out of its batch statistics.
    """

    def __init__(self, encoder: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder

    def build(self, images_shape: tuple) -> None:
        if not self.encoder.built:
            self.encoder.build((None, *images_shape[2:]))

    def call(self, images: Any, present: Any, training: bool = False) -> Any:
        batch, visits = ops.shape(present)
        images = ops.reshape(images, (-1, *images.shape[2:]))
        real = ops.logical_and(ops.reshape(present, (-1,)) > 0, ops.max(images, axis=(1, 2, 3)) > 0)
        # The statistics of an empty batch are NaN, so a batch without photographs sends its first slot.
        stand_in = ops.logical_and(ops.arange(batch * visits) == 0, ops.logical_not(ops.any(real)))
        chosen = ops.cast(ops.nonzero(ops.logical_or(real, stand_in))[0], "int32")
        count = ops.shape(chosen)[0]
        # oneDNN convolves a batch of one a hundred times slower than a batch of two.
        fed = ops.concatenate([chosen, chosen[: ops.maximum(2 - count, 0)]])
        features = self.encoder(ops.take(images, fed, axis=0), training=training)
        features = ops.cast(features[:count], images.dtype)
        width = features.shape[-1]
        spread = ops.scatter(chosen[:, None], features, (batch * visits, width))
        return ops.reshape(ops.where(real[:, None], spread, 0.0), (batch, visits, width))

    def compute_output_shape(self, images_shape: tuple) -> tuple:
        return (*images_shape[:2], self.encoder.compute_output_shape((None, *images_shape[2:]))[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "encoder": keras.saving.serialize_keras_object(self.encoder)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        encoder = keras.saving.deserialize_keras_object(config["encoder"])
        restore_freezing(encoder)
        return cls(**{**config, "encoder": encoder})


@register
class LabelEmbedding(keras.layers.Layer):
    """Labels 0, 1 or -1 for unknown (batch, visits) -> (batch, visits, width).

    The paper's embedding repeats the label. Layer normalisation subtracts exactly such a vector, so
    `learned=True` gives each of the three values a vector of its own instead.
    """

    def __init__(self, width: int, learned: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.learned = width, learned

    def build(self, labels_shape: tuple) -> None:
        if self.learned:
            normal = keras.initializers.RandomNormal(stddev=1.0)
            self.vectors = self.add_weight(shape=(3, self.width), initializer=normal, name="vectors")

    def call(self, labels: Any, present: Any) -> Any:
        labels = ops.where(present > 0, labels, -1.0)
        if self.learned:
            return ops.matmul(ops.one_hot(ops.cast(labels + 1, "int32"), 3), self.vectors)
        return ops.expand_dims(labels, -1) * ops.ones((self.width,))

    def compute_output_shape(self, labels_shape: tuple) -> tuple:
        return (*labels_shape, self.width)


@register
class PrincipalComponents(AdaptedLayer):
    """Frozen features (..., features) -> their leading standardised components (..., components).

    A clinic has fewer eyes than an encoder has features. The components keep their relative sizes, so
    training leans on the large ones first, as a ridge penalty would. All-zero features stay zero.
    """

    def __init__(self, components: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.components = components

    def build(self, features_shape: tuple) -> None:
        width = features_shape[-1]
        self.mean = self.add_weight(shape=(width,), initializer="zeros", trainable=False, name="mean")
        shape = (width, self.components)
        self.axes = self.add_weight(shape=shape, initializer="glorot_uniform", trainable=False, name="axes")

    def adapt(self, features: np.ndarray) -> None:
        """Find the axes of the training photographs' (n, features) features."""
        mean, spread = features.mean(axis=0), features.std(axis=0)
        spread = np.maximum(spread, 0.1 * spread.mean() + 1e-6)
        parts = np.array_split(features, -(-len(features) // _ROWS_AT_ONCE))
        scores = (((part - mean) / spread).astype("float64") for part in parts)
        variances, vectors = np.linalg.eigh(sum(each.T @ each for each in scores) / len(features))
        kept = min(self.components, len(variances), max(len(features) - 1, 1))
        axes = np.zeros(self.axes.shape)
        axes[:, :kept] = vectors[:, ::-1][:, :kept] / np.sqrt(variances[::-1][:kept].mean() + 1e-6)
        self.mean.assign(mean)
        self.axes.assign(axes / spread[:, None])
        self.adapted = True

    def call(self, features: Any) -> Any:
        self.warn_unless_adapted()
        photographed = ops.any(ops.not_equal(features, 0.0), axis=-1, keepdims=True)
        return ops.where(photographed, ops.matmul(features - self.mean, self.axes), 0.0)

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return (*features_shape[:-1], self.components)
