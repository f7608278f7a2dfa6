"""A captioner's decoder, one word at a time, in the form that beam search asks for."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from retinacast.layers.attention_decoder import UNWRITABLE


class DecoderSteps:
    """The image and keywords are fused and projected in `start`, once for all words and beams."""

    def __init__(self, captioner: keras.Model) -> None:
        self._fusion = captioner.get_layer("fusion")
        self._decoder = captioner.get_layer("decoder")
        self._next_word = captioner.get_layer("next_word")
        # With the other sizes left open, one trace serves all batches and prefixes.
        example = self._decoder.start(ops.zeros((1, self._fusion.output.shape[-1])))
        state = [tf.TensorSpec((*[None] * (part.ndim - 1), part.shape[-1])) for part in example]
        self._traced = tf.function(
            self._advance, input_signature=[tf.TensorSpec((None,), tf.int32), state], autograph=False
        )

    def start(self, features: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The first state, from "image_features" and "keyword_features", as far as the model has them."""
        context = self._fusion({name: ops.convert_to_tensor(value) for name, value in features.items()})
        return [part.numpy() for part in self._decoder.start(context)]

    def __call__(self, words: np.ndarray, state: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        log_probabilities, state = self._traced(words.astype("int32"), state)
        return np.asarray(log_probabilities), [np.asarray(part) for part in state]

    def _advance(self, words: Any, state: list) -> tuple[Any, list]:
        output, state = self._decoder.advance(words, state)
        return ops.log_softmax(self._next_word(output)), state


class AttentionSteps:
    """The same for the attention decoder. A beam's state names its row of the memory that `start` made."""

    def __init__(self, captioner: keras.Model) -> None:
        self._fusion = captioner.get_layer("fusion")
        self._decoder = captioner.get_layer("decoder")
        self._memory: dict[str, Any] = {}
        numbers, lstm = tf.TensorSpec((None,), tf.int32), tf.TensorSpec((None, self._decoder.units))
        vectors = ("keywords", "context", *{"regions"} & self._fusion.output.keys())
        memory = dict.fromkeys(vectors, tf.TensorSpec((None, None, self._decoder.width)))
        memory |= {
            "keyword_words": tf.TensorSpec((None, None), tf.int32),
            "required": tf.TensorSpec((None, None)),
        }
        state = [numbers, lstm, lstm, tf.TensorSpec((None, 1, None))]
        self._traced = tf.function(self._advance, input_signature=[numbers, state, memory], autograph=False)

    def start(self, features: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The first state, from the inputs of the model's "fusion"."""
        self._memory = self._remember(features)
        count, places = self._memory["keyword_words"].shape
        lstm = np.zeros((count, self._decoder.units), "float32")
        return [np.arange(count, dtype="int32"), lstm, lstm, np.zeros((count, 1, places), "float32")]

    def __call__(self, words: np.ndarray, state: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        log_probabilities, state = self._traced(words.astype("int32"), state, self._memory)
        return np.asarray(log_probabilities), [np.asarray(part) for part in state]

    def attention(self, features: dict[str, np.ndarray], words: np.ndarray) -> np.ndarray:
        """Where the decoder looks after each of `words` (batch, length): (batch, length, regions)."""
        return np.asarray(
            self._decoder.read(self._remember(features), ops.convert_to_tensor(words)).attention
        )

    def _remember(self, features: dict[str, np.ndarray]) -> dict[str, Any]:
        inputs = {name: ops.convert_to_tensor(features[name]) for name in self._fusion.input}
        return self._decoder.remember(self._fusion(inputs))

    def _advance(self, words: Any, state: list, memory: dict[str, Any]) -> tuple[Any, list]:
        rows, *state = state
        memory = {name: tf.gather(part, rows) for name, part in memory.items()}
        logits, boosts, _, state = self._decoder.read(memory, words[:, None], state)
        copied = memory["keyword_words"]
        places = tf.stack([tf.range(tf.shape(copied)[0])[:, None] + 0 * copied, copied], axis=-1)
        logits = tf.tensor_scatter_nd_add(logits[:, 0], places, boosts[:, 0])
        return tf.nn.log_softmax(tf.where(logits > UNWRITABLE, logits, -np.inf)), [rows, *state]
