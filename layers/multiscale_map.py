"""The multi-scale network, for a decoder that attends to regions."""

from typing import Any

from keras import ops

from retinacast.layers.configured import register
from retinacast.layers.image_embedding import MultiScaleEmbedding


@register
class MultiScaleMap(MultiScaleEmbedding):
    """The embedding, and the third block's map (batch, size / 16, size / 16, 4·`width`)."""

    def call(self, images: Any, training: bool = False) -> Any:
        *_, finer, last = self.feature_maps(images, training)
        return ops.mean(last, axis=(1, 2)), finer

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        sides = (-(-side // 16) for side in input_shape[1:3])
        return super().compute_output_shape(input_shape), (input_shape[0], *sides, self.blocks[2].filters)
