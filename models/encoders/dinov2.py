"""DINOv2-small (Oquab et al., 2023) from the weights that transformers reads."""

from pathlib import Path
from typing import Any

import cv2
import keras
import numpy as np

from retinacast.layers.vit import NORM_EPSILON, PatchTokens, VisionTransformerBlock
from retinacast.models.encoders.imagenet import standardise_colours
from retinacast.models.hub import check_shapes, fetch_file, read_safetensors

_USUAL_WEIGHTS = "facebook/dinov2-small"
_PATCH_PIXELS = 14
_WIDTH = 384
_HEADS = 6
_BLOCKS = 12
_TRAINED_SIDE = 37
_PROJECTIONS = tuple(f"attention.attention.{part}" for part in ("query", "key", "value"))


def build_dinov2_small(size: int, weights: str | None) -> keras.Model:
    """(batch, size, size, 3) -> (batch, 768): the class token, then the mean of the patch tokens."""
    side = size // _PATCH_PIXELS
    path = None if weights is None else fetch_file(weights or _USUAL_WEIGHTS, "model.safetensors")
    initializer = "zeros" if path else "glorot_uniform"

    images = keras.Input((size, size, 3), name="images")
    patches = keras.layers.Conv2D(
        _WIDTH, _PATCH_PIXELS, _PATCH_PIXELS, kernel_initializer=initializer, name="patches"
    )(standardise_colours()(images))
    tokens = PatchTokens(name="tokens")(patches)
    for index in range(_BLOCKS):
        if index == _BLOCKS - 1:
            # After the last block, a patch could no longer reach the class token.
            tokens = _through_feature_map(tokens, side)
        tokens = VisionTransformerBlock(_HEADS, initializer, name=f"block_{index}")(tokens)
    tokens = keras.layers.LayerNormalization(epsilon=NORM_EPSILON, name="norm")(tokens)
    class_token, patch_tokens = _split(tokens, side, "final")
    features = keras.layers.Concatenate(name="features")(
        [
            keras.layers.Flatten(name="class_token")(class_token),
            keras.layers.GlobalAveragePooling1D(name="mean_patch")(patch_tokens),
        ]
    )

    encoder = keras.Model(images, features, name="image_encoder")
    if path:
        _load(encoder, path, side)
    return encoder


def _split(tokens: Any, side: int, name: str) -> tuple[Any, Any]:
    return (
        keras.layers.Cropping1D((0, side * side), name=f"{name}_class")(tokens),
        keras.layers.Cropping1D((1, 0), name=f"{name}_patches")(tokens),
    )


def _through_feature_map(tokens: Any, side: int) -> Any:
    """The same tokens, having passed through a layer that holds the patches as a map."""
    class_token, patch_tokens = _split(tokens, side, "map")
    feature_map = keras.layers.Reshape((side, side, _WIDTH), name="feature_map")(patch_tokens)
    patch_tokens = keras.layers.Reshape((side * side, _WIDTH), name="map_rows")(feature_map)
    return keras.layers.Concatenate(axis=1, name="map_tokens")([class_token, patch_tokens])


def _published_shapes() -> dict[str, tuple[int, ...]]:
    with_bias: dict[str, tuple[int, ...]] = {
        "embeddings.patch_embeddings.projection": (_WIDTH, 3, _PATCH_PIXELS, _PATCH_PIXELS),
        "layernorm": (_WIDTH,),
    }
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.cls_token": (1, 1, _WIDTH),
        "embeddings.position_embeddings": (1, 1 + _TRAINED_SIDE**2, _WIDTH),
    }
    for index in range(_BLOCKS):
        block = f"encoder.layer.{index}"
        with_bias |= {
            f"{block}.{name}": (_WIDTH, _WIDTH) for name in (*_PROJECTIONS, "attention.output.dense")
        }
        with_bias |= {f"{block}.mlp.fc1": (4 * _WIDTH, _WIDTH), f"{block}.mlp.fc2": (_WIDTH, 4 * _WIDTH)}
        with_bias |= {f"{block}.norm{half}": (_WIDTH,) for half in (1, 2)}
        shapes |= {f"{block}.layer_scale{half}.lambda1": (_WIDTH,) for half in (1, 2)}
    for name, shape in with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _resized_positions(positions: np.ndarray, side: int) -> np.ndarray:
    """Bicubic resampling of the patches' positions. OpenCV's kernel is the same as PyTorch's."""
    # Resizing the identity along one axis gives the resampling as a matrix, for any number of channels.
    matrix = cv2.resize(np.eye(_TRAINED_SIDE), (_TRAINED_SIDE, side), interpolation=cv2.INTER_CUBIC)
    grid = positions[0, 1:].reshape(_TRAINED_SIDE, _TRAINED_SIDE, _WIDTH)
    resized = np.einsum("ri,cj,ijw->rcw", matrix, matrix, grid, optimize=True)
    return np.concatenate([positions[:, :1], resized.reshape(1, side * side, _WIDTH)], axis=1)


def _load(encoder: keras.Model, path: Path, side: int) -> None:
    arrays = read_safetensors(path)
    arrays.pop("embeddings.mask_token", None)  # Only pretraining uses it.
    check_shapes(_published_shapes(), arrays, path)

    def pair(name: str) -> list[np.ndarray]:
        return [arrays[f"{name}.weight"].T, arrays[f"{name}.bias"]]

    kernel, bias = pair("embeddings.patch_embeddings.projection")
    encoder.get_layer("patches").set_weights([kernel.swapaxes(0, 1), bias])
    positions = _resized_positions(arrays["embeddings.position_embeddings"], side)
    encoder.get_layer("tokens").set_weights([arrays["embeddings.cls_token"], positions])
    encoder.get_layer("norm").set_weights(pair("layernorm"))
    for index in range(_BLOCKS):
        block, name = encoder.get_layer(f"block_{index}"), f"encoder.layer.{index}"
        attention_scale, mlp_scale = (arrays[f"{name}.layer_scale{half}.lambda1"] for half in (1, 2))
        projections = zip(*(pair(f"{name}.{part}") for part in _PROJECTIONS), strict=True)
        block.attention_norm.set_weights(pair(f"{name}.norm1"))
        block.query_key_value.set_weights([np.concatenate(parts, axis=-1) for parts in projections])
        block.attention_output.set_weights(
            [array * attention_scale for array in pair(f"{name}.attention.output.dense")]
        )
        block.mlp_norm.set_weights(pair(f"{name}.norm2"))
        block.expand.set_weights(pair(f"{name}.mlp.fc1"))
        block.contract.set_weights([array * mlp_scale for array in pair(f"{name}.mlp.fc2")])
