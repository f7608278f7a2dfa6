"""One vector for a string of keywords, or for each of its words.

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


@keras.saving.register_keras_serializable(package="retinacast")
class TokensToWords(keras.layers.Layer):
    """The mean of each word's tokens. Place 0, the start token's and the padding's, gets zeros.

    `states` (batch, tokens, width), `token_places` (batch, tokens), the place of each token's word, and
    `keyword_words` (batch, words) -> (batch, words, width).
    """

    def call(self, states: Any, token_places: Any, keyword_words: Any) -> Any:
        places = ops.arange(ops.shape(keyword_words)[1], dtype="int32")[None, :, None]
        belongs = ops.logical_and(ops.equal(token_places[:, None, :], places), places > 0)
        shares = ops.cast(belongs, states.dtype)
        return ops.matmul(shares / ops.maximum(ops.sum(shares, axis=-1, keepdims=True), 1.0), states)

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return (states_shape[0], None, states_shape[2])
