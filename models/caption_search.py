"""A captioner's decoder, one word at a time, in the form that beam search asks for."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops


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
