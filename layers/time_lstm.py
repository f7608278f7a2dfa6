"""Three LSTMs that are told the time between visits: DeepGF's, tLSTM and DLSTM."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from retinacast.layers.base import Float32Layer, register
from retinacast.layers.visit_order import months_since_previous


def open_forget_gate(units: int) -> keras.initializers.Initializer:
    """Biases in the order input, forget, candidate, output, with the forget gate's at 1."""
    return keras.initializers.Constant(np.repeat([0.0, 1.0, 0.0, 0.0], units).tolist())


@register
class TimeModulatedCell(Float32Layer):
    """tLSTM's cell (Santeramo et al., 2018): each gate has a learned term for every input, Δt included.

    The last of its inputs is Δt, the time since the previous visit.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.state_size, self.output_size = units, [units, units], units

    def build(self, input_shape: tuple) -> None:
        inputs, gates = input_shape[-1], 4 * self.units
        self.kernel = self.add_weight(shape=(inputs, gates), initializer="glorot_uniform", name="kernel")
        self.recurrent = self.add_weight(
            shape=(self.units, gates), initializer="orthogonal", name="recurrent"
        )
        self.bias = self.add_weight(shape=(gates,), initializer=open_forget_gate(self.units), name="bias")

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return self._step(inputs, states)

    def _step(self, inputs: Any, states: Any, forget_scale: Any = 1.0) -> tuple[Any, list[Any]]:
        hidden, memory = states
        gates = ops.matmul(inputs, self.kernel) + ops.matmul(hidden, self.recurrent) + self.bias
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
        kept = ops.sigmoid(forget_gate * forget_scale) * memory
        memory = kept + ops.sigmoid(input_gate) * ops.tanh(candidate)
        hidden = ops.sigmoid(output_gate) * ops.tanh(memory)
        return hidden, [hidden, memory]


@register
class VariableIntervalCell(TimeModulatedCell):
    """DeepGF's cell (Li et al., 2020): the forget gate's pre-activation is multiplied by σ(a·Δt + b)."""

    def build(self, input_shape: tuple) -> None:
        super().build((None, input_shape[-1] - 1))
        self.a = self.add_weight(shape=(), initializer=keras.initializers.Constant(-0.5), name="a")
        self.b = self.add_weight(shape=(), initializer=keras.initializers.Constant(2.0), name="b")

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return self._step(inputs[:, :-1], states, ops.sigmoid(self.a * inputs[:, -1:] + self.b))


@register
class OverVisits(Float32Layer):
    """Run a `cell`, "variable-interval" or "time-modulated", over the real visits.

    `tokens` (batch, visits, features), with `months` and `present` (batch, visits) -> (batch, visits, units).
    `unit_months` is the cell's unit of time.
    """

    def __init__(self, cell: str, units: int, unit_months: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        kind = {"variable-interval": VariableIntervalCell, "time-modulated": TimeModulatedCell}[cell]
        self.units, self.unit_months = units, unit_months
        self.rnn = keras.layers.RNN(kind(units), return_sequences=True, dtype="float32")

    def build(self, tokens_shape: tuple) -> None:
        self.rnn.build((*tokens_shape[:-1], tokens_shape[-1] + 1))

    def call(self, tokens: Any, months: Any, present: Any) -> Any:
        gaps = months_since_previous(months, present)[..., None] / self.unit_months
        # Through `__call__`, Keras would warn that the mask goes no further.
        return self.rnn.call(ops.concatenate([tokens, gaps], axis=-1), mask=present > 0)

    def compute_output_shape(self, tokens_shape: tuple) -> tuple:
        return (*tokens_shape[:-1], self.units)


@register
class DistancedLSTM(Float32Layer):
    """An LSTM whose input and forget gates are multiplied by a·exp(-c·d).

    d is the time, in `unit_months`, to the latest visit: from this visit for the input gate, and from the
    previous one for the forget gate. So each prefix is its own pass. `tokens` (batch, visits, features),
    with `months` and `present` (batch, visits) -> (batch, visits, units).
    """

    window: tuple[int, ...] = ()

    def __init__(self, units: int, unit_months: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.unit_months = units, unit_months
        self.supports_jit = False  # XLA needs fixed shapes, and the set of passes shrinks in the loop.

    def build(self, tokens_shape: tuple) -> None:
        inputs, gates = tokens_shape[-1], 4 * self.units
        self.kernel = self.add_weight(shape=(*self.window, inputs, gates), name="kernel")
        self.recurrent = self.add_weight(shape=(*self.window, self.units, gates), name="recurrent")
        self.bias = self.add_weight(shape=(gates,), initializer=open_forget_gate(self.units), name="bias")
        self.a = self.add_weight(shape=(), initializer="ones", name="a")
        self.c = self.add_weight(shape=(), initializer=keras.initializers.Constant(0.1), name="c")

    def call(self, tokens: Any, months: Any, present: Any) -> Any:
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
            latest = now[visit:]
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
            return visit + 1, hidden[batch:], memory[batch:], ended.write(visit, hidden[:batch])

        start = ops.zeros((batch * visits, *state_shape))
        open_rows = tf.TensorShape((None, *state_shape))
        *_, ended = tf.while_loop(
            lambda visit, *_: visit < visits,
            step,
            (tf.constant(0), start, start, tf.TensorArray(start.dtype, visits, element_shape=open_rows)),
            (tf.TensorShape(()), open_rows, open_rows, tf.TensorShape(None)),
            maximum_iterations=visits,
        )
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
        super().build((None, None, 12))
        self.convolutions = [
            keras.layers.Conv2D(*sizes, activation="relu", dtype="float32") for sizes in self._READ
        ]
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
