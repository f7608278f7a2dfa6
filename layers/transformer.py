"""GLIM-Net's encoder and decoder blocks (Hu et al., Figure 1), normalised after each residual."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.base import is_present, register
from retinacast.layers.time_attention import TimeSensitiveAttention


def _attention(layer: dict[str, str] | None = None, **arguments: Any) -> TimeSensitiveAttention:
    kind = keras.saving.get_registered_object(layer["registered_name"]) if layer else TimeSensitiveAttention
    if not (isinstance(kind, type) and issubclass(kind, TimeSensitiveAttention)):
        raise ValueError(f"Expected a registered subclass of TimeSensitiveAttention, but got {layer}.")
    return kind(**arguments)


class _AddAndNorm(keras.layers.Layer):
    """LayerNorm(states + dropout(update))."""

    def __init__(self, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, dtype=self.dtype_policy)

    def build(self, states_shape: tuple) -> None:
        self.norm.build(states_shape)

    def call(self, states: Any, update: Any, training: bool = False) -> Any:
        return self.norm(ops.add(states, self.dropout(update, training=training)))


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
        super().__init__(autocast=False, **kwargs)  # The months must stay float32.
        self.supports_masking, dtype = True, self.dtype_policy
        self._add_attention(
            {"d_model": d_model, "heads": heads, "dtype": dtype, **(attention or {})}, dropout
        )
        self.widen = keras.layers.Dense(feed_forward, activation="relu", dtype=dtype, name="widen")
        self.narrow = keras.layers.Dense(d_model, dtype=dtype, name="narrow")
        self.after_feed_forward = _AddAndNorm(dropout, dtype=dtype, name="after_feed_forward")

    def _add_attention(self, attention: dict[str, Any], dropout: float) -> None:
        self.self_attention = _attention(**attention, name="self_attention")
        self.after_self_attention = _AddAndNorm(dropout, dtype=self.dtype_policy, name="after_self_attention")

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

    `states` (batch, visits, d_model), with `months` (batch, visits) -> the shape of `states`. Padding is
    marked by False or 0 in `present` (batch, visits), or by a Keras mask on `states`, which the result keeps.

    Args:
        d_model, heads: as for `TimeSensitiveAttention`.
        feed_forward: the width of the feed-forward network's hidden layer.
        dropout: on each update, before it is added to the states.
        attention: further keyword arguments of `TimeSensitiveAttention`. For a subclass in its place, add
            `"layer": {"registered_name": "mine>AdditiveTime"}`.

    >>> block = EncoderBlock(d_model=8, heads=2, feed_forward=16, attention={"delta_months": 48})
    >>> tuple(block(ops.ones((1, 3, 8)), ops.array([[0.0, 7.5, 30.0]])).shape)
    (1, 3, 8)
    """

    def call(self, states: Any, months: Any, present: Any = None, training: bool = False) -> Any:
        return self._feed_forward(self._attend_to_self(states, months, present, training), training)


@register
class DecoderBlock(_Block):
    """Masked self-attention over the labels, attention to the `encoded` visits, then a feed-forward network.

    Shapes and padding are as for `EncoderBlock`, and `encoded` has the shape of `states`.

    Args:
        d_model, heads, feed_forward, dropout, attention: as for `EncoderBlock`. The self-attention is causal
            whatever `attention` says.

    >>> labels, encoded, months = ops.zeros((1, 3, 8)), ops.ones((1, 3, 8)), ops.array([[0.0, 7.5, 0.0]])
    >>> present = ops.array([[True, True, False]])
    >>> tuple(DecoderBlock(d_model=8, heads=2, feed_forward=16)(labels, encoded, months, present).shape)
    (1, 3, 8)
    """

    def _add_attention(self, attention: dict[str, Any], dropout: float) -> None:
        super()._add_attention({**attention, "causal": True}, dropout)
        self.cross_attention = _attention(**attention, name="cross_attention")
        self.after_cross_attention = _AddAndNorm(
            dropout, dtype=self.dtype_policy, name="after_cross_attention"
        )

    def build(self, states_shape: tuple) -> None:
        super().build(states_shape)
        self.cross_attention.build(states_shape)
        self.after_cross_attention.build(states_shape)

    def call(
        self,
        states: Any,
        encoded: Any,
        months: Any,
        present: Any = None,
        states_mask: Any = None,
        encoded_mask: Any = None,
        training: bool = False,
    ) -> Any:
        present = is_present(months, present, states_mask, encoded_mask)
        states = self._attend_to_self(states, months, present, training)
        attended = self.cross_attention(states, encoded, months, present, training=training)
        return self._feed_forward(self.after_cross_attention(states, attended, training=training), training)

    def attention_weights(self, states: Any, encoded: Any, months: Any, present: Any = None) -> Any:
        """The weight that each forecast gives each encoded visit: (batch, heads, visits, visits)."""
        states = self._attend_to_self(states, months, present, training=False)
        return self.cross_attention.attention_weights(states, encoded, months, present)
