"""The parts of the captioner that are particular to its attention decoder."""

import math
from typing import Any

import keras

from retinacast.layers.caption_embedding import FeatureScaling, RegionEmbedding, TokensToWords
from retinacast.settings import CaptionerSettings

_GRID = "region_grid"


def with_regions(images: Any, whole: Any, feature_map: Any, most_a_side: int) -> keras.Model:
    """An encoder whose output is `whole`, and then the feature map, averaged down to a grid of regions.

    It is all one vector, which is cached like any other. A single region is left out.
    """
    side = max(feature_map.shape[1:3])
    if (pool := math.ceil(side / most_a_side)) < side:
        grid = keras.layers.AveragePooling2D(pool, padding="same", name=_GRID)(feature_map)
        flat = keras.layers.Flatten(name="region_rows")(grid)
        whole = keras.layers.Concatenate(name="whole_and_regions")([whole, flat])
    return keras.Model(images, whole, name="image_encoder")


def region_shape(image_encoder: keras.Model | None) -> tuple[int, ...] | None:
    """Rows, columns and channels, if it has regions."""
    layers = image_encoder.layers if image_encoder else ()
    return next((tuple(layer.output.shape[1:]) for layer in layers if layer.name == _GRID), None)


def whole_width(image_encoder: keras.Model) -> int:
    """How many of its features come before the regions."""
    return image_encoder.output.shape[-1] - math.prod(region_shape(image_encoder) or (0,))


def attention_fusion(
    settings: CaptionerSettings, image_encoder: keras.Model | None, keyword_encoder: keras.Model | None
) -> keras.Model:
    """The encoders' features and the keywords' words -> the `sources` of an `AttentionDecoder`."""
    width = settings.word_width
    inputs = {
        "keyword_words": keras.Input((None,), dtype="int32", name="keyword_words"),
        "required": keras.Input((None,), name="required"),
    }
    sources = {name: keras.layers.Identity(name=f"{name}_as_given")(inputs[name]) for name in inputs}
    if image_encoder is not None:
        inputs["image_features"] = keras.Input(image_encoder.output.shape[1:], name="image_features")
        whole = FeatureScaling(name="image_scaling")(inputs["image_features"])
        if shape := region_shape(image_encoder):
            whole, regions = keras.ops.split(whole, [whole_width(image_encoder)], axis=1)
            regions = keras.layers.Reshape((shape[0] * shape[1], shape[2]), name="regions")(regions)
            # A channel that was dropped in one region only could still be read from its neighbours.
            regions = keras.layers.SpatialDropout1D(settings.image_dropout, name="region_dropout")(regions)
            sources["regions"] = RegionEmbedding(width, name="region_embedding")(regions)
        whole = keras.layers.Dropout(settings.image_dropout, name="image_dropout")(whole)
        sources["image"] = keras.layers.Dense(width, name="image_embedding")(whole)
    if keyword_encoder is not None:
        inputs["token_places"] = keras.Input((None,), dtype="int32", name="token_places")
        inputs["keyword_features"] = keras.Input(keyword_encoder.output.shape[1:], name="keyword_features")
        words = TokensToWords(name="keyword_pooling")(
            inputs["keyword_features"], inputs["token_places"], inputs["keyword_words"]
        )
        words = FeatureScaling(name="keyword_scaling")(words)
        words = keras.layers.Dropout(settings.dropout, name="keyword_dropout")(words)
        sources["keywords"] = keras.layers.Dense(width, name="keyword_embedding")(words)
    return keras.Model(inputs, sources, name="fusion")
