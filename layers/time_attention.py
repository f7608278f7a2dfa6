"""Time-sensitive multi-head attention (Hu et al., GLIM-Net, Eqs. 2-8)."""

import math
from typing import Any

import keras
from keras import ops

from retinacast.layers.base import register


@register
class TimeSensitiveAttention(keras.layers.Layer):
    """Eqs. 2-8: softmax(QKᵀ ∘ T / √d_model)·V for each head, joined and projected by W^O.

    `query` and `source` are (batch, visits, d_model); `months` and `present` (1, or 0 for padding) are
    (batch, visits). The result is (batch, visits, d_model).

    Args:
        initial_a, initial_b: where the learned A and B of Eq. 6 start.
        delta_months: δ of Eq. 7.
        use_time: False leaves out T, as in Table IV's "w/o TMSA".
        causal: whether visit i is kept from attending to later visits.
        score_scale: "model" divides scores by √d_model, as Eq. 2 does; "head" by √(d_model / heads).
        dropout: the share of attention weights that are dropped in training.
    """

    def __init__(
        self,
        d_model: int,
        heads: int,
        *,
        initial_a: float = 0.9,
        initial_b: float = 2.0,
        delta_months: float = 96.0,
        use_time: bool = True,
        causal: bool = True,
        score_scale: str = "model",
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if heads < 1 or d_model % heads:
            raise ValueError(f"d_model must be a multiple of heads, but they are {d_model} and {heads}.")
        if score_scale not in ("model", "head"):
            raise ValueError(f"score_scale must be 'model' or 'head', but is {score_scale!r}.")
        if delta_months <= 0:
            raise ValueError(f"delta_months must be positive, but is {delta_months}.")
        super().__init__(**kwargs)
        self.d_model, self.heads = d_model, heads
        self.initial_a, self.initial_b, self.delta_months = initial_a, initial_b, delta_months
        self.use_time, self.causal = use_time, causal
        self.divisor = math.sqrt(d_model if score_scale == "model" else d_model // heads)
        self.dropout = keras.layers.Dropout(dropout) if dropout else None

    def build(self, query_shape: tuple) -> None:
        square = (self.d_model, self.d_model)
        self.w_q, self.w_k, self.w_v, self.w_o = (
            self.add_weight(shape=square, initializer="glorot_uniform", name=f"{name}_kernel")
            for name in ("query", "key", "value", "output")
        )
        if self.use_time:
            constant = keras.initializers.Constant
            self.a = self.add_weight(shape=(), initializer=constant(self.initial_a), name="A")
            self.b = self.add_weight(shape=(), initializer=constant(self.initial_b), name="B")

    def time_matrix(self, months: Any) -> Any:
        """T of Eq. 6, with gaps clipped to at most δ (Eq. 7): (batch, visits, visits)."""
        gap_months = ops.abs(ops.expand_dims(months, 2) - ops.expand_dims(months, 1))
        gaps = ops.minimum(gap_months, self.delta_months) / self.delta_months
        return ops.exp(-(self.a * gaps + self.b))

    def attention_weights(self, query: Any, source: Any, months: Any, present: Any) -> Any:
        """The softmax of Eq. 2: (batch, heads, attending visit, attended visit)."""
        q = self._split_heads(query, self.w_q)  # Eq. 3
        k = self._split_heads(source, self.w_k)  # Eq. 4
        scores = ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) / self.divisor
        if self.use_time:
            scores = scores * ops.expand_dims(self.time_matrix(months), 1)
        allowed = present[:, None, None, :] > 0
        if self.causal:
            index = ops.arange(ops.shape(present)[1])
            allowed = ops.logical_and(allowed, index[None, :] <= index[:, None])
        # ops.softmax would warn about an eye with a single visit.
        return ops.exp(ops.log_softmax(ops.where(allowed, scores, -1e9), axis=-1))

    def call(self, query: Any, source: Any, months: Any, present: Any, training: bool = False) -> Any:
        weights = self.attention_weights(query, source, months, present)
        if self.dropout is not None:
            weights = self.dropout(weights, training=training)
        heads = ops.matmul(weights, self._split_heads(source, self.w_v))  # Eqs. 2 and 5
        joined = ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), (-1, self.d_model))
        return ops.reshape(ops.matmul(joined, self.w_o), ops.shape(query))  # Eq. 8

    def compute_output_shape(self, query_shape: tuple) -> tuple:
        return query_shape

    def _split_heads(self, states: Any, kernel: Any) -> Any:
        """(batch, visits, d_model) -> (batch, heads, visits, d_model / heads)."""
        batch, visits, _ = ops.shape(states)
        rows = ops.reshape(states, (-1, self.d_model))  # A product with three axes is far slower to trace.
        split = ops.reshape(ops.matmul(rows, kernel), (batch, visits, self.heads, self.d_model // self.heads))
        return ops.transpose(split, (0, 2, 1, 3))
