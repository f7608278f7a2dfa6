"""Time-sensitive multi-head attention (Hu et al., GLIM-Net, Eqs. 2-8)."""

import math
from typing import Any

import keras
from keras import ops

from retinacast.layers.base import is_present, register


@register
class TimeSensitiveAttention(keras.layers.Layer):
    """Eqs. 2-8: softmax(QKᵀ ∘ T / √d_model)·V for each head, joined and projected by W^O.

    For another time mechanism, override `apply_time`. Times, scores and the softmax are float32 under any
    dtype policy.

    Args:
        d_model: the width of the states.
        heads: how many heads share that width.
        initial_a, initial_b: where the learned A and B of Eq. 6 start.
        delta_months: δ of Eq. 7.
        use_time: False leaves out `apply_time`, as in Table IV's "w/o TMSA".
        causal: whether a query is kept from attending to later visits.
        score_scale: "model" divides scores by √d_model, as Eq. 2 does; "head" by √(d_model / heads).
        dropout: the share of attention weights that are dropped in training.

    Call arguments:
        query: (batch, queries, d_model). The result has this shape, and keeps any Keras mask.
        source: (batch, visits, d_model), which gives the keys and values.
        months: (batch, visits), the times of `source`.
        present: (batch, visits), False or 0 for padding. A Keras mask on `source` does the same.
        query_months: (batch, queries), the queries' own times. By default query i is at visit i.
            A causal query sees the visits up to and at its time, and gives zeros if there is none.

    >>> visits, months = ops.ones((1, 3, 8)), ops.array([[0.0, 7.5, 30.0]])
    >>> attention = TimeSensitiveAttention(d_model=8, heads=2)
    >>> tuple(attention(visits, visits, months).shape)
    (1, 3, 8)
    >>> tuple(attention(ops.ones((1, 2, 8)), visits, months, query_months=ops.array([[12.0, 54.0]])).shape)
    (1, 2, 8)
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
        super().__init__(autocast=False, **kwargs)
        self.supports_masking = True
        self.d_model, self.heads = d_model, heads
        self.initial_a, self.initial_b, self.delta_months = initial_a, initial_b, delta_months
        self.use_time, self.causal = use_time, causal
        self.divisor = math.sqrt(d_model if score_scale == "model" else d_model // heads)
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy) if dropout else None

    def build(self, query_shape: tuple) -> None:
        square = (self.d_model, self.d_model)
        self.w_q, self.w_k, self.w_v, self.w_o = (
            self.add_weight(square, "glorot_uniform", name=f"{name}_kernel")
            for name in ("query", "key", "value", "output")
        )
        if self.use_time:
            constant = keras.initializers.Constant
            self.a = self.add_weight((), constant(self.initial_a), "float32", autocast=False, name="A")
            self.b = self.add_weight((), constant(self.initial_b), "float32", autocast=False, name="B")

    def apply_time(self, scores: Any, gaps: Any) -> Any:
        """Eq. 6: `scores` (batch, heads, query, key) times T, from Eq. 7's `gaps` (batch, 1, query, key)."""
        return scores * ops.exp(-(self.a * gaps + self.b))

    def gaps(self, query_months: Any, months: Any) -> Any:
        """Eq. 7: the time between each query and key, clipped at δ and divided by it. It lies in 0..1."""
        gap_months = ops.abs(query_months[:, None, :, None] - months[:, None, None, :])
        return ops.minimum(gap_months, self.delta_months) / self.delta_months

    def attention_weights(
        self, query: Any, source: Any, months: Any, present: Any = None, query_months: Any = None
    ) -> Any:
        """The softmax of Eq. 2: (batch, heads, query, key)."""
        present = is_present(months, present)
        months = ops.where(present, ops.cast(months, "float32"), 0.0)  # Padding may hold NaN.
        if query_months is None:
            if None not in (query.shape[1], source.shape[1]) and query.shape[1] != source.shape[1]:
                raise ValueError(
                    f"Expected a query for each of the {source.shape[1]} visits, but got {query.shape[1]}. "
                    "For queries at other times, give query_months."
                )
            index = ops.arange(ops.shape(months)[1])
            query_months, not_later = months, index[None, :] <= index[:, None]
        else:
            query_months = ops.cast(query_months, "float32")
            not_later = months[:, None, None, :] <= query_months[:, None, :, None]
        allowed = present[:, None, None, :]
        if self.causal:
            allowed = ops.logical_and(allowed, not_later)

        q = self._split_heads(query, self.w_q)  # Eq. 3
        k = self._split_heads(source, self.w_k)  # Eq. 4
        scores = ops.cast(ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))), "float32") / self.divisor
        if self.use_time:
            scores = self.apply_time(scores, self.gaps(query_months, months))
        # ops.softmax would warn about an eye with a single visit.
        weights = ops.exp(ops.log_softmax(ops.where(allowed, scores, -1e9), axis=-1))
        # Where no key is allowed, the softmax is even over all of them, the later visits included.
        return ops.where(allowed, weights, 0.0)

    def call(
        self,
        query: Any,
        source: Any,
        months: Any,
        present: Any = None,
        query_months: Any = None,
        source_mask: Any = None,
        training: bool = False,
    ) -> Any:
        present = is_present(months, present, source_mask)
        weights = self.attention_weights(query, source, months, present, query_months)
        weights = ops.cast(weights, self.compute_dtype)
        if self.dropout is not None:
            weights = self.dropout(weights, training=training)
        heads = ops.matmul(weights, self._split_heads(source, self.w_v))  # Eqs. 2 and 5
        joined = self._projected(ops.transpose(heads, (0, 2, 1, 3)), self.w_o)  # Eq. 8
        return ops.reshape(joined, ops.shape(query))

    def compute_output_shape(self, query_shape: tuple) -> tuple:
        return query_shape

    def _split_heads(self, states: Any, kernel: Any) -> Any:
        """(batch, visits, d_model) -> (batch, heads, visits, d_model / heads)."""
        batch, visits, _ = ops.shape(states)
        split = (batch, visits, self.heads, self.d_model // self.heads)
        return ops.transpose(ops.reshape(self._projected(states, kernel), split), (0, 2, 1, 3))

    def _projected(self, states: Any, kernel: Any) -> Any:
        rows = ops.reshape(states, (-1, self.d_model))  # A product with three axes is far slower to trace.
        return ops.matmul(ops.cast(rows, self.compute_dtype), ops.cast(kernel, self.compute_dtype))
