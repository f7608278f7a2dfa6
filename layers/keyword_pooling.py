"""One vector for a string of keywords.

Every string opens with a start token, which is not pooled: GPT-2's state at the first position says
little about the token there. A string with no keywords becomes a vector of zeros.
"""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="retinacast")
class KeywordMean(keras.layers.Layer):
    """The mean over real tokens. (batch, tokens, width), `token_mask` (batch, tokens) -> (batch, width)."""

    def call(self, states: Any, token_mask: Any) -> Any:
        real = ops.cast(token_mask, states.dtype)[:, 1:, None]
        return ops.sum(states[:, 1:] * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1.0)

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return (states_shape[0], states_shape[2])


@keras.saving.register_keras_serializable(package="retinacast")
class BagOfWords(keras.layers.Layer):
    """Each word's count. `token_ids` and `token_mask`, (batch, tokens) -> (batch, vocabulary_size)."""

    def __init__(self, vocabulary_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size

    def call(self, token_ids: Any, token_mask: Any) -> Any:
        words = ops.one_hot(ops.cast(token_ids, "int32"), self.vocabulary_size)
        return ops.sum((words * ops.cast(token_mask, words.dtype)[:, :, None])[:, 1:], axis=1)

    def compute_output_shape(self, token_ids_shape: tuple) -> tuple:
        return (token_ids_shape[0], self.vocabulary_size)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "vocabulary_size": self.vocabulary_size}
