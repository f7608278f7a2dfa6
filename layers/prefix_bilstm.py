"""A bidirectional LSTM that reads only the words so far."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.base import built, register


class _GateCell(keras.layers.Layer):
    """An LSTM cell that is given its input already projected to the four gates, in Keras's order."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.state_size = [units, units]
        self.output_size = units

    def build(self, gates_shape: tuple) -> None:
        shape = (self.output_size, 4 * self.output_size)
        self.recurrent_kernel = self.add_weight(
            shape=shape, initializer="orthogonal", name="recurrent_kernel"
        )

    def call(self, gates: Any, states: Any) -> tuple[Any, list]:
        hidden, memory = states
        input_gate, forget_gate, candidate, output_gate = ops.split(
            gates + ops.matmul(hidden, self.recurrent_kernel), 4, axis=-1
        )
        # The 1 is the usual forget bias: a new cell starts by remembering.
        memory = ops.sigmoid(forget_gate + 1.0) * memory + ops.sigmoid(input_gate) * ops.tanh(candidate)
        hidden = ops.sigmoid(output_gate) * ops.tanh(memory)
        return hidden, [hidden, memory]


@register
class PrefixBiLSTM(keras.layers.Layer):
    """Eqs. 10-11 of Huang, Wu and Worring (2021): BiLSTM([context, word]) for every prefix of a caption.

    `context` (batch, width) and `words` (batch, length), with 0 as padding at the end
    -> (batch, length, forward_units + backward_units).

    Position t holds the final states of both directions run over words 0..t alone. A backward pass over
    the whole caption would read the word that the model is about to be asked for. The forward pass and
    all input projections are shared among the prefixes, and padding costs the backward pass nothing.
    """

    def __init__(
        self, vocabulary_size: int, word_width: int, forward_units: int, backward_units: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.word_width = word_width
        self.forward_units = forward_units
        self.backward_units = backward_units
        self.supports_jit = False  # XLA needs fixed shapes, and the set of prefixes grows in the loop.

    def build(self, context_shape: tuple, words_shape: tuple) -> None:
        gates = 4 * (self.forward_units + self.backward_units)
        # Keras's usual ±0.05 is drowned by the context, and grammar then takes many times as long to learn.
        unit_scale = keras.initializers.RandomNormal(stddev=1.0)
        self.embedding = keras.layers.Embedding(self.vocabulary_size, self.word_width, unit_scale)
        self.word_gates = built(keras.layers.Dense(gates, use_bias=False), self.word_width)
        self.context_gates = built(keras.layers.Dense(gates), context_shape[-1])
        self.forward_pass = keras.layers.RNN(
            _GateCell(self.forward_units, name="forward_cell"), return_sequences=True
        )
        self.backward_cell = _GateCell(self.backward_units, name="backward_cell")
        self.embedding.build(words_shape)
        self.forward_pass.build((None, None, 4 * self.forward_units))
        self.backward_cell.build((None, 4 * self.backward_units))

    def call(self, context: Any, words: Any) -> Any:
        gates = self.word_gates(self.embedding(words)) + self.context_gates(context)[:, None]
        forward, backward = ops.split(gates, [4 * self.forward_units], axis=-1)
        return ops.concatenate(
            [self.forward_pass(forward), self._read_prefixes_back(backward, words)], axis=-1
        )

    def _read_prefixes_back(self, gates: Any, words: Any) -> Any:
        """Walk from the last word to the first. Each prefix joins the batch when the walk reaches its end."""
        batch, length = ops.shape(words)
        # A row for each real prefix, the longest first, so that those under way are always the leading rows.
        real = ops.cast(ops.flip(ops.transpose(words), axis=0) > 0, "int32")  # (length, batch)
        caption = ops.nonzero(real)[1]
        under_way = ops.cumsum(ops.sum(real, axis=1))
        gates = ops.flip(ops.transpose(gates, (1, 0, 2)), axis=0)
        zeros = ops.zeros((ops.shape(caption)[0], self.backward_units), self.compute_dtype)

        def read(step: Any, hidden: Any, memory: Any) -> tuple:
            rows = caption[: under_way[step]]
            joining = zeros[ops.shape(hidden)[0] : under_way[step]]
            states = [ops.concatenate([state, joining]) for state in (hidden, memory)]
            _, (hidden, memory) = self.backward_cell(ops.take(gates[step], rows, axis=0), states)
            return step + 1, hidden, memory

        first = zeros[: under_way[0]]
        _, hidden, _ = ops.while_loop(lambda step, *_: step < length, read, (0, first, first))
        row = ops.reshape(ops.cumsum(ops.reshape(real, (-1,))), (length, batch)) * real  # 0 for padding
        return ops.take(ops.pad(hidden, [[1, 0], [0, 0]]), ops.transpose(ops.flip(row, axis=0)), axis=0)

    def start(self, context: Any) -> list:
        """The state for `advance` before any word. The context is projected here, once."""
        rows = ops.shape(context)[0]
        zeros = ops.zeros((rows, self.forward_units), self.compute_dtype)
        unread = ops.zeros((rows, 0, 4 * self.backward_units), self.compute_dtype)
        return [self.context_gates(context), zeros, zeros, unread]

    def advance(self, word: Any, state: list) -> tuple[Any, list]:
        """Append one word (batch,). Gives what `call` gives at that position, and the next state."""
        context_gates, hidden, memory, read_so_far = state
        gates = self.word_gates(self.embedding(word)) + context_gates
        forward, backward = ops.split(gates, [4 * self.forward_units], axis=-1)
        _, (hidden, memory) = self.forward_pass.cell(forward, [hidden, memory])
        read_so_far = ops.concatenate([backward[:, None], read_so_far], axis=1)  # the latest word first
        zeros = ops.zeros_like(backward[:, : self.backward_units])
        back, _ = ops.fori_loop(
            0,
            ops.shape(read_so_far)[1],
            lambda step, states: self.backward_cell(read_so_far[:, step], states)[1],
            [zeros, zeros],
        )
        return ops.concatenate([hidden, back], axis=-1), [context_gates, hidden, memory, read_so_far]

    def compute_output_shape(self, context_shape: tuple, words_shape: tuple) -> tuple:
        return (*words_shape, self.forward_units + self.backward_units)
