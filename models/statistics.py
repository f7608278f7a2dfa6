"""What a new model takes from its training rows, as plain values, and how its layers take it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np

from retinacast.errors import InputError
from retinacast.models.captioner import part_of
from retinacast.models.ensemble import layers_named
from retinacast.models.features import View, photograph_features
from retinacast.models.graph import encoder_function
from retinacast.models.visits import image_encoder_of
from retinacast.settings import CaptionerSettings, Settings

_KEYWORDS_IN_A_BATCH = 32


class Shortcut(NamedTuple):
    """A regression on the covariates. For a hazard head, `by_period` has each period's own log-odds."""

    slopes: np.ndarray
    intercept: float
    by_period: np.ndarray | None = None


@dataclass(frozen=True)
class Statistics:
    """Nothing here comes from validation or test rows.

    Args:
        settings: those that the data sets were made with.
        overrides: the single settings that `retinacast.datasets` was given.
        forced: settings that the data leave no choice about, such as no keyword encoder without keywords.
        arguments: further arguments of the model's builder, such as the size of a vocabulary.
        views: the photographs.
        covariates: (visits, covariates), NaN where missing.
        shortcuts: fits where the covariates' shortcut starts, in each member.
        keyword_tokens: the keyword encoder's tokens for each row.
        word_tokens: its tokens for each word of the vocabulary.
    """

    settings: Settings
    overrides: Mapping[str, Any]
    forced: Mapping[str, Any] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    views: Sequence[View] = ()
    covariates: np.ndarray | None = None
    shortcuts: Callable[[], Sequence[Shortcut]] = tuple
    keyword_tokens: Sequence[tuple[int, ...]] = ()
    word_tokens: Sequence[tuple[int, ...]] = ()


def adapt_forecaster(model: keras.Model, settings: Settings, statistics: Statistics) -> None:
    """Layers are found by their names, in the model or in each of its members."""
    for layer in layers_named(model, "covariate_embedding", "covariate_trends", "covariate_shortcut"):
        layer.adapt(statistics.covariates)
    shortcuts = layers_named(model, "covariate_shortcut")
    for member, start in enumerate(statistics.shortcuts()[: len(shortcuts)] if shortcuts else ()):
        shortcuts[member].slopes.assign(start.slopes)
        shortcuts[member].intercept.assign(start.intercept)
        if start.by_period is not None:
            layers_named(model, "by_period")[member].bias.assign(start.by_period)
    if components := layers_named(model, "feature_components"):
        features = photograph_features(image_encoder_of(model), statistics.views, settings.embeds_in_bfloat16)
        for layer in components:
            layer.adapt(features)


def adapt_captioner(model: keras.Model, settings: CaptionerSettings, statistics: Statistics) -> None:
    """Only pretrained features are standardised: counts share a scale, and a new encoder learns its own."""
    if settings.pretrained_gpt2:
        _check_gpt2_fits(model, statistics.arguments["keyword_vocabulary_size"], settings)
    if not settings.standardize:
        return
    fusion = model.get_layer("fusion")
    if settings.pretrained_encoder:
        encoder = part_of(model, "image_encoder")
        features = photograph_features(encoder, statistics.views, settings.embeds_in_bfloat16)
        fusion.get_layer("image_scaling").adapt(features)
    if not settings.pretrained_gpt2 and settings.keyword_encoder != "glove":
        return
    if settings.attends:
        _start_from_pretrained_words(model, statistics)
    else:
        encoded = _encoded(model, statistics.keyword_tokens)
        features = np.stack([encoded[tokens] for tokens in statistics.keyword_tokens])
        fusion.get_layer("keyword_scaling").adapt(features)


def _check_gpt2_fits(model: keras.Model, tokens: int, settings: CaptionerSettings) -> None:
    embedding = model.get_layer("keyword_encoder").get_layer("gpt2").get_layer("embedding")
    if tokens > embedding.vocabulary_size:
        raise InputError(
            f"The tokenizer of {settings.gpt2_weights} has {tokens} tokens, but its weights have vectors "
            f"for {embedding.vocabulary_size}."
        )
    if settings.max_keyword_tokens >= embedding.positions:
        raise InputError(
            f"With {settings.gpt2_weights}, max_keyword_tokens must be under {embedding.positions}."
        )


def _start_from_pretrained_words(model: keras.Model, statistics: Statistics) -> None:
    """The decoder's word vectors start as the keyword encoder's, so that "renal" starts near "kidney"."""
    fusion, words = model.get_layer("fusion"), statistics.word_tokens
    encoded = _encoded(model, [*words, *statistics.keyword_tokens])
    states = {tokens: padded[1 : len(tokens)] for tokens, padded in encoded.items()}  # After the start token.
    scaling = fusion.get_layer("keyword_scaling")
    scaling.adapt(np.concatenate(list(states.values())))
    means = np.stack([states[tokens].sum(axis=0) / max(1, len(tokens) - 1) for tokens in words])
    projected = np.asarray(fusion.get_layer("keyword_embedding")(scaling(means)))
    lengths = np.linalg.norm(projected, axis=1, keepdims=True)
    vectors = model.get_layer("decoder").word_vectors
    values = vectors.numpy()
    np.divide(projected, lengths, out=values[-len(words) :], where=lengths > 0)
    vectors.assign(values)


def _encoded(model: keras.Model, rows: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], np.ndarray]:
    """The keyword encoder's output for each distinct row of tokens. Rows of like length share a batch."""
    encoder = part_of(model, "keyword_encoder")
    encode = encoder_function(encoder, encoder.input)
    outputs: dict[tuple[int, ...], np.ndarray] = {}
    distinct = sorted(set(rows), key=lambda tokens: (len(tokens), tokens))
    for start in range(0, len(distinct), _KEYWORDS_IN_A_BATCH):
        batch = distinct[start : start + _KEYWORDS_IN_A_BATCH]
        token_ids = keras.utils.pad_sequences(batch, padding="post", value=-1)
        encoded = encode({"token_ids": np.maximum(token_ids, 0), "mask": token_ids >= 0})
        outputs.update(zip(batch, encoded, strict=True))
    return outputs
