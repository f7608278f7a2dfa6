"""A vector for each visit: from its photograph, from its label, and from a frozen encoder's features."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import AdaptedLayer, Float32Layer, is_present, register, restore_freezing

_ROWS_AT_ONCE = 2048


@register
class EachPhotograph(keras.layers.Layer):
    """An encoder on each photograph: (batch, visits, size, size, 3) -> (batch, visits, features).

    Padding is marked by False or 0 in `present` (batch, visits), or by a Keras mask on the images, which the
    result keeps. An all-zero image is a visit without a photograph. Both kinds of visit get all-zero features
    and never reach the encoder, so they cost nothing and stay out of its batch statistics.

    Args:
        encoder: any layer or model from (batch, size, size, 3) to (batch, features).

    >>> each = EachPhotograph(keras.layers.GlobalAveragePooling2D())
    >>> each(ops.ones((1, 2, 4, 4, 3)), ops.array([[True, False]])).numpy().tolist()
    [[[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]]
    """

    def __init__(self, encoder: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder

    def build(self, images_shape: tuple) -> None:
        if not self.encoder.built:
            self.encoder.build((None, *images_shape[2:]))

    def call(
        self,
        images: Any,
        present: Any = None,
        images_mask: Any = None,
        mask: Any = None,
        training: bool = False,
    ) -> Any:
        """Keras's mask arrives as `mask` if the images are the only argument, or else as `images_mask`."""
        photographed = ops.max(images, axis=(2, 3, 4)) > 0
        masks = (self.compute_mask(images, each) for each in (images_mask, mask))
        real = ops.reshape(is_present(photographed, photographed, present, *masks), (-1,))
        batch, visits = ops.shape(photographed)
        images = ops.reshape(images, (-1, *images.shape[2:]))
        # The statistics of an empty batch are NaN, so a batch without photographs sends its first slot.
        stand_in = ops.logical_and(ops.arange(batch * visits) == 0, ops.logical_not(ops.any(real)))
        chosen = ops.cast(ops.nonzero(ops.logical_or(real, stand_in))[0], "int32")
        count = ops.shape(chosen)[0]
        # oneDNN convolves a batch of one a hundred times slower than a batch of two.
        fed = ops.concatenate([chosen, chosen[: ops.maximum(2 - count, 0)]])
        features = self.encoder(ops.take(images, fed, axis=0), training=training)
        features = ops.cast(features[:count], self.compute_dtype)
        width = features.shape[-1]
        spread = ops.scatter(chosen[:, None], features, (batch * visits, width))
        return ops.reshape(ops.where(real[:, None], spread, 0.0), (batch, visits, width))

    def compute_mask(self, images: Any, mask: Any) -> Any:
        """`keras.layers.Masking` marks each pixel. A visit is padding if all of its pixels are."""
        return mask if mask is None or mask.ndim == 2 else ops.any(mask, axis=tuple(range(2, mask.ndim)))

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
class LabelEmbedding(Float32Layer):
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
        self.adapt_was_called = True

    def call(self, features: Any) -> Any:
        photographed = ops.any(ops.not_equal(features, 0.0), axis=-1, keepdims=True)
        return ops.where(photographed, ops.matmul(features - self.mean, self.axes), 0.0)

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return (*features_shape[:-1], self.components)
