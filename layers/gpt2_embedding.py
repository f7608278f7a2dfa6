"""GPT-2's token and position embeddings."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="retinacast")
class GPT2Embedding(keras.layers.Layer):
    """Eq. 1 of Huang, Wu and Worring (2021), plus GPT-2's learned positions.

    Positions count real tokens, so padding may stand on either side.
    `token_ids` and `token_mask`, both (batch, tokens) -> (batch, tokens, width).
    """

    def __init__(
        self, vocabulary_size: int, positions: int, width: int, initializer: str = "uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.positions = positions
        self.width = width
        self.initializer = initializer

    def build(self, token_ids_shape: tuple) -> None:
        self.token_vectors = self.add_weight(
            shape=(self.vocabulary_size, self.width), initializer=self.initializer, name="token_vectors"
        )
        self.position_vectors = self.add_weight(
            shape=(self.positions, self.width), initializer=self.initializer, name="position_vectors"
        )

    def call(self, token_ids: Any, token_mask: Any) -> Any:
        position = ops.maximum(ops.cumsum(ops.cast(token_mask, "int32"), axis=1) - 1, 0)
        tokens = ops.take(self.token_vectors, ops.cast(token_ids, "int32"), axis=0)
        return tokens + ops.take(self.position_vectors, position, axis=0)

    def compute_output_shape(self, token_ids_shape: tuple) -> tuple:
        return (*token_ids_shape, self.width)

    def get_config(self) -> dict[str, Any]:
        names = ("vocabulary_size", "positions", "width", "initializer")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
