"""ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023) of any size."""

from typing import Any

import keras

from retinacast.layers.vit import PatchTokens, VisionTransformerBlock
from retinacast.models.encoders.colours import standardise_colours
from retinacast.models.encoders.vit_config import DINOV2_SMALL, read_vit_config
from retinacast.models.encoders.vit_weights import load_vit_weights
from retinacast.models.hub import fetch_file
from retinacast.settings.encoders import require_whole_patches


def build_vit(name: str, size: int, weights: str | None) -> keras.Model:
    """(batch, size, size, 3) -> (batch, 2 * width): the class token, then the mean of the patch tokens.

    `name` is "dinov2-small", a folder, or a model's name on the hub.
    """
    built_in = name == "dinov2-small"
    config = DINOV2_SMALL if built_in else read_vit_config(name)
    require_whole_patches(name, size, config.patch_size)
    source = weights or ("facebook/dinov2-small" if built_in else name)
    path = None if weights is None else fetch_file(source, "model.safetensors")
    initializer = "zeros" if path else "glorot_uniform"
    side = size // config.patch_size

    images = keras.Input((size, size, 3), name="images")
    patches = keras.layers.Conv2D(
        config.hidden_size,
        config.patch_size,
        config.patch_size,
        kernel_initializer=initializer,
        name="patches",
    )(standardise_colours(config.image_mean, config.image_std)(images))
    tokens = PatchTokens(config.num_register_tokens, name="tokens")(patches)
    for index in range(config.num_hidden_layers):
        if index == config.num_hidden_layers - 1:
            # After the last block, a patch could no longer reach the class token.
            tokens = _through_feature_map(tokens, side)
        tokens = VisionTransformerBlock(
            config.num_attention_heads,
            initializer,
            config.mlp_width,
            config.use_swiglu_ffn,
            config.layer_norm_eps,
            name=f"block_{index}",
        )(tokens)
    tokens = keras.layers.LayerNormalization(epsilon=config.layer_norm_eps, name="norm")(tokens)
    class_token, patch_tokens = _split(tokens, 1, side, "final")
    features = keras.layers.Concatenate(name="features")(
        [
            keras.layers.Flatten(name="class_token")(class_token),
            keras.layers.GlobalAveragePooling1D(name="mean_patch")(patch_tokens),
        ]
    )

    encoder = keras.Model(images, features, name="image_encoder")
    if path:
        load_vit_weights(encoder, config, path, side)
    return encoder


def _split(tokens: Any, leading: int, side: int, name: str) -> tuple[Any, Any]:
    """The first `leading` tokens, and the patches."""
    count = tokens.shape[1]
    return (
        keras.layers.Cropping1D((0, count - leading), name=f"{name}_class")(tokens),
        keras.layers.Cropping1D((count - side * side, 0), name=f"{name}_patches")(tokens),
    )


def _through_feature_map(tokens: Any, side: int) -> Any:
    """The same tokens, having passed through a layer that holds the patches as a map."""
    _, count, width = tokens.shape
    leading_tokens, patch_tokens = _split(tokens, count - side * side, side, "map")
    feature_map = keras.layers.Reshape((side, side, width), name="feature_map")(patch_tokens)
    patch_tokens = keras.layers.Reshape((side * side, width), name="map_rows")(feature_map)
    return keras.layers.Concatenate(axis=1, name="map_tokens")([leading_tokens, patch_tokens])
