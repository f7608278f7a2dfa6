"""GPT-2's layers (Radford et al., 2019): Eqs. 1-7 of Huang, Wu and Worring (2021)."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.base import built, register


@register
class GPT2Embedding(keras.layers.Layer):
    """Eq. 1 of Huang, Wu and Worring (2021), plus GPT-2's learned positions.

    Positions count real tokens, so padding may stand on either side.
    `token_ids` and `token_mask`, both (batch, tokens) -> (batch, tokens, width).
    """

    def __init__(
        self, vocabulary_size: int, positions: int, width: int, initializer: str = "uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.positions = positions
        self.width = width
        self.initializer = initializer

    def build(self, token_ids_shape: tuple) -> None:
        self.token_vectors = self.add_weight(
            shape=(self.vocabulary_size, self.width), initializer=self.initializer, name="token_vectors"
        )
        self.position_vectors = self.add_weight(
            shape=(self.positions, self.width), initializer=self.initializer, name="position_vectors"
        )

    def call(self, token_ids: Any, token_mask: Any) -> Any:
        position = ops.maximum(ops.cumsum(ops.cast(token_mask, "int32"), axis=1) - 1, 0)
        tokens = ops.take(self.token_vectors, ops.cast(token_ids, "int32"), axis=0)
        return tokens + ops.take(self.position_vectors, position, axis=0)

    def compute_output_shape(self, token_ids_shape: tuple) -> tuple:
        return (*token_ids_shape, self.width)


@register
class MaskedSelfAttention(keras.layers.Layer):
    """Eqs. 2-5 of Huang, Wu and Worring (2021): a token attends to itself and the real tokens before it.

    (batch, tokens, width) and `token_mask` (batch, tokens) of 1 or 0 -> (batch, tokens, width).
    """

    def __init__(self, heads: int, initializer: str = "glorot_uniform", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.initializer = initializer

    def build(self, states_shape: tuple) -> None:
        width = states_shape[-1]
        if width % self.heads:
            raise ValueError(f"The width ({width}) must be a multiple of heads ({self.heads}).")
        self.query_key_value = built(
            keras.layers.Dense(3 * width, kernel_initializer=self.initializer), width
        )
        self.merge_heads = built(keras.layers.Dense(width, kernel_initializer=self.initializer), width)

    def call(self, states: Any, token_mask: Any) -> Any:
        batch, tokens, width = ops.shape(states)
        head_width = width // self.heads
        query, key, value = (  # Eqs. 2-4, each (batch, tokens, heads, head_width)
            ops.reshape(part, (batch, tokens, self.heads, head_width))
            for part in ops.split(self.query_key_value(states), 3, axis=-1)
        )
        scores = ops.einsum("bqhd,bkhd->bhqk", query, key) / head_width**0.5
        position = ops.arange(tokens)
        visible = ops.logical_and(position[None, :] <= position[:, None], token_mask[:, None, None, :] > 0)
        attention = ops.softmax(ops.where(visible, ops.cast(scores, "float32"), -1e9))  # Eq. 5
        attended = ops.einsum("bhqk,bkhd->bqhd", ops.cast(attention, value.dtype), value)
        return self.merge_heads(ops.reshape(attended, (batch, tokens, width)))


@register
class GPT2Block(keras.layers.Layer):
    """Eqs. 2-7 of Huang, Wu and Worring (2021), in the order that GPT-2's weights were trained in.

    Each half normalises first (Eq. 6) and adds its input back, which the paper's equations leave out.
    (batch, tokens, width) and `token_mask` (batch, tokens) of 1 or 0 -> (batch, tokens, width).
    """

    def __init__(
        self, heads: int, epsilon: float = 1e-5, initializer: str = "glorot_uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.epsilon = epsilon
        self.initializer = initializer

    def build(self, states_shape: tuple) -> None:
        width = states_shape[-1]
        self.attention_norm = built(keras.layers.LayerNormalization(epsilon=self.epsilon), width)
        self.attention = built(MaskedSelfAttention(self.heads, self.initializer), width)
        self.feed_forward_norm = built(keras.layers.LayerNormalization(epsilon=self.epsilon), width)
        self.expand = built(keras.layers.Dense(4 * width, kernel_initializer=self.initializer), width)
        self.contract = built(keras.layers.Dense(width, kernel_initializer=self.initializer), 4 * width)

    def call(self, states: Any, token_mask: Any) -> Any:
        states = states + self.attention(self.attention_norm(states), token_mask)
        hidden = ops.gelu(self.expand(self.feed_forward_norm(states)), approximate=True)
        return states + self.contract(hidden)  # Eq. 7

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return states_shape
