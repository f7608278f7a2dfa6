"""The cells of two LSTMs that are told the time between visits. DLSTM is in distanced_lstm.py."""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.configured import ConfiguredLayer, register
from retinacast.layers.visit_order import months_since_previous


def open_forget_gate(units: int) -> keras.initializers.Initializer:
    """Biases in the order input, forget, candidate, output, with the forget gate's at 1."""
    return keras.initializers.Constant(np.repeat([0.0, 1.0, 0.0, 0.0], units).tolist())


class _Cell(ConfiguredLayer):
    """One step of an LSTM. The last of its inputs is Δt, the time since the previous visit."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__({"units": units}, **kwargs)
        self.units, self.state_size, self.output_size = units, [units, units], units

    def _add_gates(self, inputs: int) -> None:
        gates = 4 * self.units
        self.kernel = self.add_weight(shape=(inputs, gates), initializer="glorot_uniform", name="kernel")
        self.recurrent = self.add_weight(
            shape=(self.units, gates), initializer="orthogonal", name="recurrent"
        )
        self.bias = self.add_weight(shape=(gates,), initializer=open_forget_gate(self.units), name="bias")

    def _step(self, inputs: Any, states: Any, forget_scale: Any = 1.0) -> tuple[Any, list[Any]]:
        hidden, memory = states
        gates = ops.matmul(inputs, self.kernel) + ops.matmul(hidden, self.recurrent) + self.bias
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
        memory = ops.sigmoid(forget_gate * forget_scale) * memory + ops.sigmoid(input_gate) * ops.tanh(
            candidate
        )
        hidden = ops.sigmoid(output_gate) * ops.tanh(memory)
        return hidden, [hidden, memory]


@register
class VariableIntervalCell(_Cell):
    """DeepGF's cell (Li et al., 2020): the forget gate's pre-activation is multiplied by σ(a·Δt + b)."""

    def build(self, input_shape: tuple) -> None:
        self._add_gates(input_shape[-1] - 1)
        self.a = self.add_weight(shape=(), initializer=keras.initializers.Constant(-0.5), name="a")
        self.b = self.add_weight(shape=(), initializer=keras.initializers.Constant(2.0), name="b")

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return self._step(inputs[:, :-1], states, ops.sigmoid(self.a * inputs[:, -1:] + self.b))


@register
class TimeModulatedCell(_Cell):
    """tLSTM's cell (Santeramo et al., 2018): each gate has a learned term for every input, Δt included."""

    def build(self, input_shape: tuple) -> None:
        self._add_gates(input_shape[-1])

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return self._step(inputs, states)


@register
class OverVisits(ConfiguredLayer):
    """Run a `cell`, "variable-interval" or "time-modulated", over the real visits.

    `tokens` (batch, visits, features), with `months` and `present` (batch, visits) -> (batch, visits, units).
    `unit_months` is the cell's unit of time.
    """

    def __init__(self, cell: str, units: int, unit_months: float, **kwargs: Any) -> None:
        super().__init__({"cell": cell, "units": units, "unit_months": unit_months}, **kwargs)
        kind = {"variable-interval": VariableIntervalCell, "time-modulated": TimeModulatedCell}[cell]
        self.units, self.unit_months = units, unit_months
        self.rnn = keras.layers.RNN(kind(units), return_sequences=True)

    def build(self, tokens_shape: tuple) -> None:
        self.rnn.build((*tokens_shape[:-1], tokens_shape[-1] + 1))

    def call(self, tokens: Any, months: Any, present: Any) -> Any:
        gaps = months_since_previous(months, present)[..., None] / self.unit_months
        # Through `__call__`, Keras would warn that the mask goes no further.
        return self.rnn.call(ops.concatenate([tokens, gaps], axis=-1), mask=present > 0)

    def compute_output_shape(self, tokens_shape: tuple) -> tuple:
        return (*tokens_shape[:-1], self.units)
