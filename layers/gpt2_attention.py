"""GPT-2's masked self-attention."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="retinacast")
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
        self.query_key_value = keras.layers.Dense(3 * width, kernel_initializer=self.initializer)
        self.merge_heads = keras.layers.Dense(width, kernel_initializer=self.initializer)
        self.query_key_value.build(states_shape)
        self.merge_heads.build(states_shape)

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
        attention = ops.softmax(ops.where(visible, scores, -1e9))  # Eq. 5
        attended = ops.einsum("bhqk,bkhd->bqhd", attention, value)
        return self.merge_heads(ops.reshape(attended, (batch, tokens, width)))

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return states_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads, "initializer": self.initializer}
