"""A vector for each region of an image, for a decoder to attend to."""

from typing import Any

import keras

from retinacast.layers.configured import ConfiguredLayer, register


@register
class RegionEmbedding(ConfiguredLayer):
    """Each region's features projected to `width`, plus a learned vector for its place, normalised.

    (batch, regions, channels) -> (batch, regions, width).
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__({"width": width}, **kwargs)
        self.width = width
        self.project = keras.layers.Dense(width, "gelu")
        self.norm = keras.layers.LayerNormalization()

    def build(self, regions_shape: tuple) -> None:
        self.project.build(regions_shape)
        self.norm.build((*regions_shape[:2], self.width))
        self.places = self.add_weight(
            shape=(regions_shape[1], self.width), initializer="uniform", name="places"
        )

    def call(self, regions: Any) -> Any:
        return self.norm(self.project(regions) + self.places)

    def compute_output_shape(self, regions_shape: tuple) -> tuple:
        return (*regions_shape[:2], self.width)
