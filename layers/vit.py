"""The vision transformer (Dosovitskiy et al., 2021), with the additions of DINOv2 (Oquab et al., 2023)."""

from functools import partial
from typing import Any

import keras
from keras import ops

from retinacast.layers.base import built, register

NORM_EPSILON = 1e-6


@register
class PatchTokens(keras.layers.Layer):
    """A class token, any register tokens, then the patches row by row, each with its position added.

    (batch, rows, columns, width) -> (batch, 1 + registers + rows * columns, width)
    """

    def __init__(self, registers: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.registers = registers

    def build(self, input_shape: tuple[int, ...]) -> None:
        _, rows, columns, width = input_shape
        leading = 1 + self.registers
        self.class_token = self.add_weight(name="class_token", shape=(1, leading, width), initializer="zeros")
        self.positions = self.add_weight(
            name="positions", shape=(1, leading + rows * columns, width), initializer="zeros"
        )

    def call(self, patches: Any) -> Any:
        _, rows, columns, width = patches.shape
        tokens = ops.reshape(patches, (-1, rows * columns, width))
        class_token = ops.zeros_like(tokens[:, :1]) + self.class_token
        return ops.concatenate([class_token, tokens], axis=1) + self.positions

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        batch, rows, columns, width = input_shape
        return (batch, 1 + self.registers + rows * columns, width)


@register
class VisionTransformerBlock(keras.layers.Layer):
    """x + Attention(Norm(x)), then x + MLP(Norm(x)), on (batch, tokens, width).

    The MLP is `mlp_width` wide, by default four times the tokens. With `swiglu`, a gate replaces its GELU.
    There is no layer scale: a loader multiplies it into `attention_output` and `contract`.
    """

    def __init__(
        self,
        heads: int,
        kernel_initializer: str = "glorot_uniform",
        mlp_width: int | None = None,
        swiglu: bool = False,
        epsilon: float = NORM_EPSILON,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.kernel_initializer = kernel_initializer
        self.mlp_width = mlp_width
        self.swiglu = swiglu
        self.epsilon = epsilon

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1]
        if width % self.heads:
            raise ValueError(f"Expected a width that {self.heads} heads divide, and got {width}.")

        dense = partial(keras.layers.Dense, kernel_initializer=self.kernel_initializer)
        norm = partial(keras.layers.LayerNormalization, epsilon=self.epsilon)
        self.attention_norm = built(norm(name="attention_norm"), width)
        self.query_key_value = built(dense(3 * width, name="query_key_value"), width)
        self.attention_output = built(dense(width, name="attention_output"), width)
        self.mlp_norm = built(norm(name="mlp_norm"), width)
        mlp_width = self.mlp_width or 4 * width
        self.expand = built(dense(2 * mlp_width if self.swiglu else mlp_width, name="expand"), width)
        self.contract = built(dense(width, name="contract"), mlp_width)

    def call(self, tokens: Any) -> Any:
        _, count, width = tokens.shape
        head_width = width // self.heads
        joined = self.query_key_value(self.attention_norm(tokens))
        joined = ops.reshape(joined, (-1, count, 3, self.heads, head_width))
        # Each is (batch, heads, tokens, head_width).
        query, key, value = ops.unstack(ops.transpose(joined, (2, 0, 3, 1, 4)), num=3)
        attention = ops.softmax(ops.matmul(query * head_width**-0.5, ops.swapaxes(key, -1, -2)))
        attended = ops.reshape(ops.swapaxes(ops.matmul(attention, value), 1, 2), (-1, count, width))
        tokens = tokens + self.attention_output(attended)
        wide = self.expand(self.mlp_norm(tokens))
        if self.swiglu:
            gate, gated = ops.split(wide, 2, axis=-1)
            return tokens + self.contract(ops.silu(gate) * gated)
        # GELU, written out: TensorFlow's own uses erfc, which ONNX lacks.
        return tokens + self.contract(0.5 * wide * (1 + ops.erf(wide * 0.5**0.5)))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape
