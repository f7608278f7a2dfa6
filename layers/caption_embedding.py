"""What the captioner makes of its encoders' outputs: vectors for keywords, features and regions.

Every string of keywords opens with a start token, which is not pooled: GPT-2's state at the first position
says little about the token there. A string with no keywords becomes a vector of zeros.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from retinacast.layers.base import register


@register
class KeywordMean(keras.layers.Layer):
    """The mean over real tokens. (batch, tokens, width), `token_mask` (batch, tokens) -> (batch, width)."""

    def call(self, states: Any, token_mask: Any) -> Any:
        real = ops.cast(token_mask, states.dtype)[:, 1:, None]
        return ops.sum(states[:, 1:] * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1.0)


@register
class BagOfWords(keras.layers.Layer):
    """Each word's count. `token_ids` and `token_mask`, (batch, tokens) -> (batch, vocabulary_size)."""

    def __init__(self, vocabulary_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size

    def call(self, token_ids: Any, token_mask: Any) -> Any:
        words = ops.one_hot(ops.cast(token_ids, "int32"), self.vocabulary_size)
        return ops.sum((words * ops.cast(token_mask, words.dtype)[:, :, None])[:, 1:], axis=1)


@register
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


@register
class FeatureScaling(keras.layers.Layer):
    """Centre and scale each feature by statistics of the training rows. (..., features) -> the same.

    A few of GPT-2's dimensions are a hundred times the size of the rest and would drown them. A row of
    zeros stands for an absent input and stays zero. Until `adapt` is called the layer changes nothing.
    """

    def build(self, features_shape: tuple) -> None:
        shape = (features_shape[-1],)
        self.mean = self.add_weight(shape=shape, initializer="zeros", trainable=False, name="mean")
        self.spread = self.add_weight(shape=shape, initializer="ones", trainable=False, name="spread")

    def adapt(self, features: np.ndarray) -> None:
        present = features[features.any(axis=1)].astype("float64")
        if (present == present[:1]).all():
            # Centring one value would make it look absent, so only its size is tamed.
            self.spread.assign(np.maximum(np.abs(present).max(axis=0, initial=0), 1))
            return
        spread = present.std(axis=0)
        self.mean.assign(present.mean(axis=0))
        # The floor keeps a feature that barely varied in training from exploding on a new input.
        self.spread.assign(np.maximum(spread, 0.25 * np.median(spread[spread > 0])))

    def call(self, features: Any) -> Any:
        present = ops.any(ops.not_equal(features, 0), axis=-1, keepdims=True)
        return ops.where(present, (features - self.mean) / self.spread, 0.0)


@register
class RegionEmbedding(keras.layers.Layer):
    """Each region's features projected to `width`, plus a learned vector for its place, normalised.

    (batch, regions, channels) -> (batch, regions, width).
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.project = keras.layers.Dense(width, "gelu")
        self.norm = keras.layers.LayerNormalization()

    def build(self, regions_shape: tuple) -> None:
        self.project.build(regions_shape)
        self.norm.build((*regions_shape[:2], self.width))
        self.places = self.add_weight(
            shape=(regions_shape[1], self.width), initializer="uniform", name="places"
        )

    def call(self, regions: Any) -> Any:
        return self.norm(self.project(regions) + self.places)
