"""The distanced LSTM (Gao et al., Medical Image Analysis, 2020)."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register
from retinacast.layers.time_lstm import open_forget_gate
from retinacast.layers.visit_order import months_since_previous


@register
class DistancedLSTM(ConfiguredLayer):
    """An LSTM whose input and forget gates are multiplied by a·exp(-c·d).

    d is the time, in `unit_months`, to the latest visit: from this visit for the input gate, and from the
    previous one for the forget gate. So each prefix is its own pass. `tokens` (batch, visits, features),
    with `months` and `present` (batch, visits) -> (batch, visits, units). With `whole_only`, one pass is
    made over each whole history, and its result stands at every visit.
    """

    window: tuple[int, ...] = ()

    def __init__(self, units: int, unit_months: float, **kwargs: Any) -> None:
        super().__init__({"units": units, "unit_months": unit_months}, **kwargs)
        self.units, self.unit_months = units, unit_months

    def build(self, tokens_shape: tuple) -> None:
        self._add_gates(tokens_shape[-1])

    def _add_gates(self, inputs: int) -> None:
        gates = 4 * self.units
        self.kernel = self.add_weight(shape=(*self.window, inputs, gates), name="kernel")
        self.recurrent = self.add_weight(shape=(*self.window, self.units, gates), name="recurrent")
        self.bias = self.add_weight(shape=(gates,), initializer=open_forget_gate(self.units), name="bias")
        self.a = self.add_weight(shape=(), initializer="ones", name="a")
        self.c = self.add_weight(shape=(), initializer=keras.initializers.Constant(0.1), name="c")

    def call(self, tokens: Any, months: Any, present: Any, whole_only: bool = False) -> Any:
        batch, visits = ops.shape(present)
        rows = ops.reshape(ops.swapaxes(tokens, 0, 1), (-1, tokens.shape[-1]))
        driven = self._weighted(self._arranged(rows), self.kernel) + self.bias
        gates_shape, state_shape = driven.shape[1:], (*driven.shape[1:-1], self.units)
        each = (-1, *[1] * len(state_shape))
        driven = tf.TensorArray(driven.dtype, visits).unstack(ops.reshape(driven, (visits, -1, *gates_shape)))
        gaps, now, real = (
            ops.transpose(x) for x in (months_since_previous(months, present), months, present)
        )

        def step(visit: Any, hidden: Any, memory: Any, ended: Any) -> tuple:
            """Rows are (pass, eye), for the passes that end at this visit or later."""
            latest = ops.max(now, axis=0, keepdims=True) if whole_only else now[visit:]
            distance = ops.maximum(latest - now[visit], 0.0)
            gates = ops.reshape(self._weighted(hidden, self.recurrent), (-1, batch, *gates_shape))
            gates = ops.reshape(gates + driven.read(visit), (-1, *gates_shape))
            input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
            # At padding, memory passes through and the hidden state stays.
            counted = ops.reshape(ops.ones_like(latest) * real[visit], each)
            input_weight = counted * ops.reshape(self._emphasis(distance), each)
            kept = counted * ops.reshape(self._emphasis(distance + gaps[visit]), each)
            memory = (kept * ops.sigmoid(forget_gate) + (1 - counted)) * memory
            memory += input_weight * ops.sigmoid(input_gate) * ops.tanh(candidate)
            hidden = counted * ops.sigmoid(output_gate) * ops.tanh(memory) + (1 - counted) * hidden
            if whole_only:
                return visit + 1, hidden, memory, ended
            return visit + 1, hidden[batch:], memory[batch:], ended.write(visit, hidden[:batch])

        start = ops.zeros((batch if whole_only else batch * visits, *state_shape))
        open_rows = tf.TensorShape((None, *state_shape))
        _, hidden, _, ended = tf.while_loop(
            lambda visit, *_: visit < visits,
            step,
            (tf.constant(0), start, start, tf.TensorArray(start.dtype, visits, element_shape=open_rows)),
            (tf.TensorShape(()), open_rows, open_rows, tf.TensorShape(None)),
            maximum_iterations=visits,
        )
        if whole_only:
            return self._read(hidden)[:, None] * ops.ones_like(present)[..., None]
        results = self._read(ops.reshape(ended.stack(), (-1, *state_shape)))
        return ops.swapaxes(ops.reshape(results, (visits, batch, results.shape[-1])), 0, 1)

    def _emphasis(self, distance_months: Any) -> Any:
        # A negative c would let memory grow without bound over a long history.
        return self.a * ops.exp(-ops.abs(self.c) * distance_months / self.unit_months)

    def _arranged(self, rows: Any) -> Any:
        return rows

    def _weighted(self, values: Any, kernel: Any) -> Any:
        return ops.matmul(values, kernel)

    def _read(self, hidden: Any) -> Any:
        return hidden

    def compute_output_shape(self, tokens_shape: tuple) -> tuple:
        return (*tokens_shape[:-1], self.units)


@register
class ConvolutionalDistancedLSTM(DistancedLSTM):
    """The form used on Tumor-CIFAR: 3 x 3 gates over maps of `units` channels, then two convolutions.

    `tokens` are flattened pictures. Each 2 x 2 block of pixels becomes one cell of twelve channels, which
    loses nothing and quarters the work. The result is (batch, visits, features).
    """

    window = (3, 3)
    _READ = ((10, 3), (20, 5))  # filters, window

    def build(self, tokens_shape: tuple) -> None:
        self.side = round((tokens_shape[-1] / 3) ** 0.5)
        self._add_gates(12)
        self.convolutions = [keras.layers.Conv2D(*sizes, activation="relu") for sizes in self._READ]
        for layer, channels in zip(self.convolutions, (self.units, self._READ[0][0]), strict=True):
            layer.build((None, None, None, channels))

    def _arranged(self, rows: Any) -> Any:
        even = self.side // 2 * 2
        return tf.nn.space_to_depth(ops.reshape(rows, (-1, self.side, self.side, 3))[:, :even, :even], 2)

    def _weighted(self, values: Any, kernel: Any) -> Any:
        return ops.conv(values, kernel, padding="same")

    def _read(self, hidden: Any) -> Any:
        maps = ops.max_pool(self.convolutions[1](self.convolutions[0](hidden)), 2, 2)
        return ops.reshape(maps, (-1, maps.shape[1] * maps.shape[2] * maps.shape[3]))

    def compute_output_shape(self, tokens_shape: tuple) -> tuple:
        side = round((tokens_shape[-1] / 3) ** 0.5) // 2 - sum(window - 1 for _, window in self._READ)
        return (*tokens_shape[:-1], (side // 2) ** 2 * self._READ[-1][0])
