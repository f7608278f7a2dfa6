"""One of GPT-2's decoder blocks."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.gpt2_attention import MaskedSelfAttention


@keras.saving.register_keras_serializable(package="retinacast")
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
        self.attention_norm = keras.layers.LayerNormalization(epsilon=self.epsilon)
        self.attention = MaskedSelfAttention(self.heads, self.initializer)
        self.feed_forward_norm = keras.layers.LayerNormalization(epsilon=self.epsilon)
        self.expand = keras.layers.Dense(4 * width, kernel_initializer=self.initializer)
        self.contract = keras.layers.Dense(width, kernel_initializer=self.initializer)
        for layer in (self.attention_norm, self.attention, self.feed_forward_norm, self.expand):
            layer.build(states_shape)
        self.contract.build((*states_shape[:-1], 4 * width))

    def call(self, states: Any, token_mask: Any) -> Any:
        states = states + self.attention(self.attention_norm(states), token_mask)
        hidden = ops.gelu(self.expand(self.feed_forward_norm(states)), approximate=True)
        return states + self.contract(hidden)  # Eq. 7

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return states_shape

    def get_config(self) -> dict[str, Any]:
        own = {"heads": self.heads, "epsilon": self.epsilon, "initializer": self.initializer}
        return {**super().get_config(), **own}
