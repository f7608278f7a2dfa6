"""GLIM-Net's encoder and decoder blocks (Hu et al., Figure 1), normalised after each residual."""

from typing import Any

import keras

from retinacast.layers.base import register
from retinacast.layers.time_attention import TimeSensitiveAttention


class _AddAndNorm(keras.layers.Layer):
    """LayerNorm(states + dropout(update))."""

    def __init__(self, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = keras.layers.Dropout(dropout)
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5)

    def build(self, states_shape: tuple) -> None:
        self.norm.build(states_shape)

    def call(self, states: Any, update: Any, training: bool = False) -> Any:
        return self.norm(states + self.dropout(update, training=training))


class _Block(keras.layers.Layer):
    """What both blocks have: attention over their own visits, and a feed-forward network."""

    def __init__(
        self,
        d_model: int,
        heads: int,
        feed_forward: int,
        dropout: float = 0.0,
        attention: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        attention = dict(attention or {})
        super().__init__(**kwargs)
        self._add_attention(d_model, heads, dropout, attention)
        self.widen = keras.layers.Dense(feed_forward, activation="relu", name="widen")
        self.narrow = keras.layers.Dense(d_model, name="narrow")
        self.after_feed_forward = _AddAndNorm(dropout, name="after_feed_forward")

    def _add_attention(self, d_model: int, heads: int, dropout: float, attention: dict[str, Any]) -> None:
        self.self_attention = TimeSensitiveAttention(d_model, heads, **attention, name="self_attention")
        self.after_self_attention = _AddAndNorm(dropout, name="after_self_attention")

    def build(self, states_shape: tuple) -> None:
        for layer in (self.self_attention, self.after_self_attention, self.widen, self.after_feed_forward):
            layer.build(states_shape)
        self.narrow.build((*states_shape[:-1], self.widen.units))

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return states_shape

    def _attend_to_self(self, states: Any, months: Any, present: Any, training: bool) -> Any:
        attended = self.self_attention(states, states, months, present, training=training)
        return self.after_self_attention(states, attended, training=training)

    def _feed_forward(self, states: Any, training: bool) -> Any:
        return self.after_feed_forward(states, self.narrow(self.widen(states)), training=training)


@register
class EncoderBlock(_Block):
    """Time-sensitive self-attention, then a feed-forward network.

    `states` (batch, visits, d_model), with `months` and `present` (batch, visits) -> the shape of `states`.
    `attention` holds keyword arguments of `TimeSensitiveAttention`.
    """

    def call(self, states: Any, months: Any, present: Any, training: bool = False) -> Any:
        return self._feed_forward(self._attend_to_self(states, months, present, training), training)


@register
class DecoderBlock(_Block):
    """Masked self-attention over the labels, attention to the `encoded` visits, then a feed-forward network.

    Arguments and shapes are those of `EncoderBlock`. The self-attention is causal whatever `attention` says.
    """

    def _add_attention(self, d_model: int, heads: int, dropout: float, attention: dict[str, Any]) -> None:
        super()._add_attention(d_model, heads, dropout, {**attention, "causal": True})
        self.cross_attention = TimeSensitiveAttention(d_model, heads, **attention, name="cross_attention")
        self.after_cross_attention = _AddAndNorm(dropout, name="after_cross_attention")

    def build(self, states_shape: tuple) -> None:
        super().build(states_shape)
        self.cross_attention.build(states_shape)
        self.after_cross_attention.build(states_shape)

    def call(self, states: Any, encoded: Any, months: Any, present: Any, training: bool = False) -> Any:
        states = self._attend_to_self(states, months, present, training)
        attended = self.cross_attention(states, encoded, months, present, training=training)
        return self._feed_forward(self.after_cross_attention(states, attended, training=training), training)

    def attention_weights(self, states: Any, encoded: Any, months: Any, present: Any) -> Any:
        """The weight that each forecast gives each encoded visit: (batch, heads, visits, visits)."""
        states = self._attend_to_self(states, months, present, training=False)
        return self.cross_attention.attention_weights(states, encoded, months, present)
