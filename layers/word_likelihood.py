"""How likely the true next word is."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="retinacast")
class WordLikelihood(keras.layers.Layer):
    """The terms of Eq. 8 of Huang, Wu and Worring (2021): log softmax(to_logits(state))[next word].

    `states` (batch, length, width) and `next_words` (batch, length) -> (batch, length), 0 at padding.
    The softmax is most of a training step and padding is most of a batch, so only real words go through it.
    """

    def __init__(self, to_logits: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.to_logits = to_logits
        self.supports_jit = False  # XLA needs fixed shapes.

    def build(self, states_shape: tuple) -> None:
        if not self.to_logits.built:
            self.to_logits.build(states_shape)

    def call(self, states: Any, next_words: Any) -> Any:
        words = ops.reshape(next_words, (-1,))
        real = ops.nonzero(words)[0]
        logits = self.to_logits(ops.take(ops.reshape(states, (-1, states.shape[-1])), real, axis=0))
        terms = -ops.sparse_categorical_crossentropy(ops.take(words, real), logits, from_logits=True)
        return ops.reshape(ops.scatter(real[:, None], terms, ops.shape(words)), ops.shape(next_words))

    def compute_output_shape(self, states_shape: tuple) -> tuple:
        return states_shape[:2]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "to_logits": keras.saving.serialize_keras_object(self.to_logits)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "WordLikelihood":
        return cls(**{**config, "to_logits": keras.saving.deserialize_keras_object(config["to_logits"])})
