"""The keyword captioner of Huang, Wu and Worring (2021), Figure 2, with its decoder or with attention."""

import math
from typing import Any

import keras
import numpy as np

from retinacast.layers.attention_decoder import AttentionDecoder
from retinacast.layers.caption_embedding import (
    BagOfWords,
    FeatureScaling,
    KeywordMean,
    RegionEmbedding,
    TokensToWords,
)
from retinacast.layers.image_embedding import MultiScaleEmbedding, MultiScaleMap
from retinacast.layers.prefix_bilstm import PrefixBiLSTM
from retinacast.models.base import SequenceModel
from retinacast.models.encoders import pretrained_encoder
from retinacast.models.gpt2 import GPT2Shape, build_gpt2, load_gpt2, with_first_blocks
from retinacast.settings import CaptionerSettings

# The paper's counts on DeepEyeNet, which stand in when there is no training table.
_PAPER_WORDS = 4007
_PAPER_WORDS_WITH_KEYWORDS = 4292
_GLOVE_WIDTH = 300
_GRID = "region_grid"


def build_captioner(
    settings: CaptionerSettings,
    vocabulary_size: int = _PAPER_WORDS,
    keyword_vocabulary_size: int = _PAPER_WORDS_WITH_KEYWORDS,
    glove_vectors: np.ndarray | None = None,
    *,
    pretrained: bool = True,
) -> keras.Model:
    """The whole model. At position t it gives the logits of the word that follows words 0..t.

    images           (batch, size, size, 3) in 0..255; absent if `image_encoder` is none
    token_ids, mask  (batch, tokens): a start token, then the keywords; absent if `keyword_encoder` is none
    words            (batch, length): a start token, then the description, padded with 0
    ->               (batch, length, vocabulary_size)

    The attention decoder also takes the inputs of `data.text.lexicon.copying_inputs`, and has a further
    logit for each place among the keywords.

    Without `pretrained` nothing is downloaded, and the pretrained parts are good only for their shapes.
    """
    images = keywords = None
    if settings.image_encoder != "none":
        images = _image_encoder(settings, pretrained)
    if settings.keyword_encoder != "none":
        keywords = _keyword_encoder(settings, keyword_vocabulary_size, glove_vectors, pretrained)
    both = {"image_features": images, "keyword_features": keywords}
    encoders = {name: encoder for name, encoder in both.items() if encoder is not None}

    sizes = settings.word_width, settings.forward_units
    if settings.attends:
        fusion, places = _attention_fusion(settings, images, keywords), 1 + settings.max_keyword_tokens
        decoder = [AttentionDecoder(vocabulary_size, places, *sizes, settings.dropout, name="decoder")]
    else:
        fusion = _bilstm_fusion(
            settings, {name: encoder.output.shape[-1] for name, encoder in encoders.items()}
        )
        decoder = [
            PrefixBiLSTM(vocabulary_size, *sizes, settings.backward_units, name="decoder"),
            keras.layers.Dropout(settings.dropout, name="decoder_dropout"),
            keras.layers.Dense(vocabulary_size, name="next_word"),
        ]
    return SequenceModel(*_connected(encoders, fusion, decoder), name="captioner")


def part_of(captioner: keras.Model, name: str) -> Any:
    """The captioner's "image_encoder" or "keyword_encoder", or None if it goes without."""
    return next((layer for layer in captioner.layers if layer.name == name), None)


def from_frozen_features(captioner: keras.Model) -> keras.Model:
    """A model that shares the captioner's weights, and takes a frozen encoder's output in place of its input.

    Those are "image_features" and "keyword_features", which can then be computed once.
    """
    encoders = {f"{kind}_features": part_of(captioner, f"{kind}_encoder") for kind in ("image", "keyword")}
    trained = {name: encoder for name, encoder in encoders.items() if encoder and encoder.trainable_weights}
    decoder = [part_of(captioner, name) for name in ("decoder", "decoder_dropout", "next_word")]
    ends = _connected(trained, captioner.get_layer("fusion"), [layer for layer in decoder if layer])
    return SequenceModel(*ends, name="captioner_on_features")


def _connected(encoders: dict[str, Any], fusion: keras.Model, decoder: list) -> tuple[dict[str, Any], Any]:
    """The inputs and logits. Whatever `fusion` takes and no encoder gives is an input."""
    inputs, features = {}, {}
    for name, tensor in fusion.input.items():
        if name not in encoders:
            inputs[name] = features[name] = keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=name)
        elif name == "image_features":
            inputs["images"] = keras.Input(encoders[name].input_shape[1:], name="images")
            features[name] = encoders[name](inputs["images"])
        else:
            inputs |= (tokens := _token_inputs())
            features[name] = encoders[name](tokens)
    inputs["words"] = keras.Input((None,), dtype="int32", name="words")
    output = decoder[0](fusion(features), inputs["words"])
    for layer in decoder[1:]:
        output = layer(output)
    return inputs, output


def _token_inputs() -> dict[str, Any]:
    return {
        "token_ids": keras.Input((None,), dtype="int32", name="token_ids"),
        "mask": keras.Input((None,), name="mask"),
    }


def _image_encoder(settings: CaptionerSettings, pretrained: bool) -> keras.Model:
    if settings.image_encoder == "multiscale":
        images = keras.Input((settings.image_size, settings.image_size, 3), name="images")
        if settings.attends:
            features, grid = MultiScaleMap(settings.cnn_width, settings.image_width)(images)
            return _with_regions(images, features, grid, settings.region_grid)
        features = MultiScaleEmbedding(settings.cnn_width, settings.image_width)(images)
        return keras.Model(images, features, name="image_encoder")
    encoder = pretrained_encoder(settings, pretrained)
    if settings.attends and (feature_map := part_of(encoder, "feature_map")):
        return _with_regions(encoder.input, encoder.output, feature_map.output, settings.region_grid)
    return encoder


def _keyword_encoder(
    settings: CaptionerSettings, vocabulary_size: int, glove_vectors: np.ndarray | None, pretrained: bool
) -> keras.Model:
    """{"token_ids", "mask"} -> (batch, features), or for the attention decoder (batch, tokens, features)."""
    tokens = _token_inputs()
    if settings.keyword_encoder == "gpt2":
        features = _gpt2(settings, vocabulary_size, pretrained)(tokens)
    elif settings.keyword_encoder == "glove":
        shape = (vocabulary_size, _GLOVE_WIDTH) if glove_vectors is None else glove_vectors.shape
        glove = keras.layers.Embedding(*shape, embeddings_initializer="zeros", name="glove")
        features = glove(tokens["token_ids"])
        if glove_vectors is not None:
            glove.set_weights([glove_vectors])
    elif settings.attends:  # A word's own count times a matrix is a row of that matrix.
        vectors = keras.layers.Embedding(vocabulary_size, settings.word_width, name="keyword_vectors")
        features = vectors(tokens["token_ids"])
    else:
        features = BagOfWords(vocabulary_size)(tokens["token_ids"], tokens["mask"])
    if settings.attends and settings.keyword_encoder != "gpt2":
        features = features * keras.ops.expand_dims(tokens["mask"], -1)
    elif not settings.attends and settings.keyword_encoder != "bag-of-words":
        features = KeywordMean()(features, tokens["mask"])
    encoder = keras.Model(tokens, features, name="keyword_encoder")
    encoder.trainable = settings.trains_keyword_encoder
    return encoder


def _gpt2(settings: CaptionerSettings, vocabulary_size: int, pretrained: bool) -> keras.Model:
    if settings.gpt2_weights:
        if pretrained:
            return load_gpt2(settings.gpt2_weights, settings.gpt2_first_blocks)
        return build_gpt2(with_first_blocks(GPT2Shape(), settings.gpt2_first_blocks), blank=True)
    positions = 1 + settings.max_keyword_tokens
    return build_gpt2(
        GPT2Shape(vocabulary_size, positions, settings.gpt2_width, settings.gpt2_blocks, settings.gpt2_heads)
    )


def _bilstm_fusion(settings: CaptionerSettings, widths: dict[str, int]) -> keras.Model:
    """The encoders' features -> [e, k_fused] of Eq. 11, which the decoder reads at every word."""
    inputs = {name: keras.Input((width,), name=name) for name, width in widths.items()}
    image, keywords = [], []
    if "image_features" in inputs:
        features = FeatureScaling(name="image_scaling")(inputs["image_features"])
        features = keras.layers.Dropout(settings.image_dropout, name="image_dropout")(features)
        image = [keras.layers.Dense(settings.image_width, name="image_embedding")(features)]  # Eq. 9
    if "keyword_features" in inputs:
        features = FeatureScaling(name="keyword_scaling")(inputs["keyword_features"])
        for index, width in enumerate(settings.reinforcement):
            features = keras.layers.Dense(width, "relu", name=f"reinforcement_{index}")(features)
        keywords = [features]

    fused = _joined(image + keywords, "fused")
    if settings.fusion_width:
        fused = keras.layers.Dense(settings.fusion_width, "relu", name="mixed")(fused)
    context = keras.layers.Dropout(settings.dropout, name="context_dropout")(
        _joined([*image, fused], "context")
    )
    return keras.Model(inputs, context, name="fusion")


def _attention_fusion(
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


def _with_regions(images: Any, whole: Any, feature_map: Any, most_a_side: int) -> keras.Model:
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


def _joined(tensors: list, name: str) -> Any:
    return keras.layers.Concatenate(name=name)(tensors) if len(tensors) > 1 else tensors[0]
