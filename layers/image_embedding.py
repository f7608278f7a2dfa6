"""GLIM-Net's convolutional input embedding: the multi-scale network of DeepGF (Li et al., 2020)."""

from typing import Any

from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register
from retinacast.layers.convolution import NormalizedConvolution, rectified


@register
class MultiScaleBlock(ConfiguredLayer):
    """Four branches at the input's width, joined, projected to `filters` and added to a shortcut.

    (batch, height, width, channels) -> (batch, height / stride, width / stride, filters).
    """

    def __init__(self, filters: int, stride: int = 1, **kwargs: Any) -> None:
        super().__init__({"filters": filters, "stride": stride}, **kwargs)
        self.filters, self.stride = filters, stride

    def build(self, input_shape: tuple) -> None:
        width, stride, conv = input_shape[-1], self.stride, NormalizedConvolution
        self.branches = [
            [conv(width, 3, stride, relu=True), conv(width, 3)],
            [conv(width, 3, stride)],
            [conv(width, (5, 1)), conv(width, (1, 5), stride)],
            [conv(width, (7, 1)), conv(width, (1, 7), stride)],
        ]
        for branch in self.branches:
            for layer in branch:
                layer.build(input_shape)
        self.projection = conv(self.filters, 1)
        self.projection.build((*input_shape[:-1], 4 * width))
        self.shortcut = None
        if stride != 1 or width != self.filters:
            self.shortcut = conv(self.filters, 1, stride)
            self.shortcut.build(input_shape)

    def call(self, maps: Any, training: bool = False, guided: bool = False) -> Any:
        scales = []
        for branch in self.branches:
            scale = maps
            for layer in branch:
                scale = layer(scale, training=training, guided=guided)
            scales.append(scale)
        shortcut = maps if self.shortcut is None else self.shortcut(maps, training=training)
        return rectified(
            self.projection(ops.concatenate(scales, axis=-1), training=training) + shortcut, guided
        )

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, _ = input_shape
        return (batch, *(side and -(-side // self.stride) for side in sides), self.filters)


@register
class MultiScaleEmbedding(ConfiguredLayer):
    """A 7x7 convolution, a max-pool, four multi-scale blocks and a global average.

    (batch, size, size, 3) in 0..255 -> (batch, output_dim). The blocks have `width`, 2·`width`, 4·`width`
    and `output_dim` filters.
    """

    def __init__(self, width: int = 64, output_dim: int = 512, **kwargs: Any) -> None:
        super().__init__({"width": width, "output_dim": output_dim}, **kwargs)
        self.output_dim = output_dim
        self.stem = NormalizedConvolution(width, 7, 2, relu=True)
        sizes = ((width, 1), (2 * width, 2), (4 * width, 2), (output_dim, 2))
        self.blocks = [MultiScaleBlock(filters, stride) for filters, stride in sizes]

    def build(self, input_shape: tuple) -> None:
        shape = (None, None, None, input_shape[-1])
        for layer in (self.stem, *self.blocks):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def feature_maps(self, images: Any, training: bool = False) -> list[Any]:
        """Each block's output, from a quarter of the image's size down to a 32nd."""
        maps = [ops.max_pool(self.stem(images / 127.5 - 1, training=training), 3, 2, "same")]
        for block in self.blocks:
            maps.append(block(maps[-1], training=training))
        return maps[1:]

    def call(self, images: Any, training: bool = False) -> Any:
        return ops.mean(self.feature_maps(images, training)[-1], axis=(1, 2))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.output_dim)
