"""GLIM-Net's convolutional input embedding: the multi-scale network of DeepGF (Li et al., 2020)."""

from collections.abc import Callable
from functools import partial
from typing import Any

from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register
from retinacast.layers.convolution import INITIALIZER, MOMENTUM, NormalizedConvolution, rectified


@register
class MultiScaleBlock(ConfiguredLayer):
    """Four branches at the input's width, joined, projected to `filters` and added to a shortcut.

    (batch, height, width, channels) -> (batch, height / stride, width / stride, filters).
    `convolution` holds keyword arguments of `NormalizedConvolution`.
    """

    def __init__(
        self, filters: int, stride: int = 1, convolution: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        convolution = dict(convolution or {})
        super().__init__({"filters": filters, "stride": stride, "convolution": convolution}, **kwargs)
        self.filters, self.stride = filters, stride
        self._convolution: Callable[..., NormalizedConvolution] = partial(
            NormalizedConvolution, **convolution
        )

    def build(self, input_shape: tuple) -> None:
        width, stride, conv = input_shape[-1], self.stride, self._convolution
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

    (batch, size, size, 3) in 0..255 -> (batch, output_dim).

    Args:
        width: the filters of the first convolution and block. Each further block doubles them.
        output_dim: the filters of the last block.
        blocks: how many there are. Each but the first halves the map's sides.
        stem_stride: the pixels for each cell of the first block: 4; or for a small picture 2, with an
            unstrided convolution; or 1, with no pooling either.
        centre_pixels: whether pixels are scaled to -1..1, or else to 0..1.
        initializer, momentum: those of each kernel and of each batch normalisation.
    """

    def __init__(
        self,
        width: int = 64,
        output_dim: int = 512,
        *,
        blocks: int = 4,
        stem_stride: int = 4,
        centre_pixels: bool = True,
        initializer: str = INITIALIZER,
        momentum: float = MOMENTUM,
        **kwargs: Any,
    ) -> None:
        if blocks < 1:
            raise ValueError(f"blocks must be at least 1, but is {blocks}.")
        if stem_stride not in (1, 2, 4):
            raise ValueError(f"stem_stride must be 1, 2 or 4, but is {stem_stride}.")
        convolution: dict[str, Any] = {"initializer": initializer, "momentum": momentum}
        sizes = {"width": width, "output_dim": output_dim, "blocks": blocks, "stem_stride": stem_stride}
        super().__init__({**sizes, "centre_pixels": centre_pixels, **convolution}, **kwargs)
        self.output_dim, self.centre_pixels, self.pools = output_dim, centre_pixels, stem_stride > 1
        self.stem = NormalizedConvolution(width, 7, 2 if stem_stride == 4 else 1, relu=True, **convolution)
        filters = [*(width * 2**n for n in range(blocks - 1)), output_dim]
        self.blocks = [MultiScaleBlock(own, 2 if n else 1, convolution) for n, own in enumerate(filters)]

    def build(self, input_shape: tuple) -> None:
        shape = (None, None, None, input_shape[-1])
        for layer in (self.stem, *self.blocks):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def feature_maps(self, images: Any, training: bool = False) -> list[Any]:
        """Each block's output: by default from a quarter of the image's size down to a 32nd."""
        pixels = images / 127.5 - 1 if self.centre_pixels else images / 255
        stem = self.stem(pixels, training=training)
        maps = [ops.max_pool(stem, 3, 2, "same") if self.pools else stem]
        for block in self.blocks:
            maps.append(block(maps[-1], training=training))
        return maps[1:]

    def call(self, images: Any, training: bool = False) -> Any:
        return ops.mean(self.feature_maps(images, training)[-1], axis=(1, 2))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.output_dim)
