"""Applying an image encoder to the photographs of a padded batch of visits."""

from typing import Any, Self

import keras
from keras import ops

from retinacast.layers.configured import register
from retinacast.layers.freezing import restore_freezing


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
