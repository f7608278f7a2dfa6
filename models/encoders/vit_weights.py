"""A ViT's published weights, under the names that transformers or timm gives them."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import keras
import numpy as np
from PIL import Image

from retinacast.errors import InputError
from retinacast.models.encoders.vit_config import ViTConfig
from retinacast.models.hub import check_shapes, read_safetensors

_PREFIX = re.compile(r"^(vit|dinov2|dinov2_with_registers)\.")
# Only pretraining or classification uses these.
_UNUSED = re.compile(r"(embeddings\.)?mask_token|decoder|(head|classifier|pooler)\.")


class _Names(NamedTuple):
    patches: str
    class_token: str
    registers: str
    positions: str
    norm: str
    blocks: str
    # Within a block. Each pair is of the attention and then of the MLP.
    norms: tuple[str, str]
    scales: tuple[str, str]
    query_key_value: tuple[str, ...]
    attention_output: str
    expand: str
    contract: str


_DINOV2 = _Names(
    patches="embeddings.patch_embeddings.projection",
    class_token="embeddings.cls_token",
    registers="embeddings.register_tokens",
    positions="embeddings.position_embeddings",
    norm="layernorm",
    blocks="encoder.layer",
    norms=("norm1", "norm2"),
    scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
    query_key_value=tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    attention_output="attention.output.dense",
    expand="mlp.fc1",
    contract="mlp.fc2",
)
_DINOV2_SWIGLU = _DINOV2._replace(expand="mlp.weights_in", contract="mlp.weights_out")
_VIT = _DINOV2._replace(
    norms=("layernorm_before", "layernorm_after"), expand="intermediate.dense", contract="output.dense"
)
_TIMM = _DINOV2._replace(
    patches="patch_embed.proj",
    class_token="cls_token",
    registers="reg_token",
    positions="pos_embed",
    norm="norm",
    blocks="blocks",
    scales=("ls1.gamma", "ls2.gamma"),
    query_key_value=("attn.qkv",),
    attention_output="attn.proj",
)


def load_vit_weights(encoder: keras.Model, config: ViTConfig, path: Path, side: int) -> None:
    """Fill an encoder of `side` x `side` patches. Raises InputError unless every name and shape fits."""
    arrays = {_PREFIX.sub("", name): array for name, array in read_safetensors(path).items()}
    arrays = {name: array for name, array in arrays.items() if not _UNUSED.match(name)}
    if "fc_norm.weight" in arrays:
        raise InputError(
            f"{path} has fc_norm in place of norm, as a ViT has that was fine-tuned with global pooling. "
            "That is not supported. Use the checkpoint from before the fine-tuning."
        )
    names = max(
        (_DINOV2, _DINOV2_SWIGLU, _VIT, _TIMM),
        key=lambda names: len(_shapes(names, config, arrays).keys() & arrays.keys()),
    )
    check_shapes(_shapes(names, config, arrays), arrays, path)
    arrays = {name: array.astype("float32", copy=False) for name, array in arrays.items()}

    def pair(name: str) -> list[np.ndarray]:
        return [arrays[f"{name}.weight"].T, arrays[f"{name}.bias"]]

    kernel, bias = pair(names.patches)
    encoder.get_layer("patches").set_weights([kernel.swapaxes(0, 1), bias])
    leading = [arrays[name] for name in (names.class_token, names.registers) if name in arrays]
    positions = _positions(arrays[names.positions][0], config, side)
    encoder.get_layer("tokens").set_weights([np.concatenate(leading, axis=1), positions[None]])
    encoder.get_layer("norm").set_weights(pair(names.norm))
    for index in range(config.num_hidden_layers):
        block, at = encoder.get_layer(f"block_{index}"), f"{names.blocks}.{index}."
        attention_scale, mlp_scale = (arrays.get(at + name, 1.0) for name in names.scales)
        projections = zip(*(pair(at + name) for name in names.query_key_value), strict=True)
        block.attention_norm.set_weights(pair(at + names.norms[0]))
        block.query_key_value.set_weights([np.concatenate(parts, axis=-1) for parts in projections])
        block.attention_output.set_weights(
            [each * attention_scale for each in pair(at + names.attention_output)]
        )
        block.mlp_norm.set_weights(pair(at + names.norms[1]))
        block.expand.set_weights(pair(at + names.expand))
        block.contract.set_weights([each * mlp_scale for each in pair(at + names.contract)])


def _shapes(names: _Names, config: ViTConfig, arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    """What the file should hold. It is left to say how many positions it has, and whether layer scales."""
    width, mlp_width = config.hidden_size, config.mlp_width
    places = max(np.size(arrays.get(names.positions, ())) // width, 1)
    places = min(places, math.isqrt(places) ** 2 + 1)  # A square, with or without the class token's place.
    shapes: dict[str, tuple[int, ...]] = {
        names.class_token: (1, 1, width),
        names.positions: (1, places, width),
    }
    if config.num_register_tokens:
        shapes[names.registers] = (1, config.num_register_tokens, width)
    with_bias: dict[str, tuple[int, ...]] = {
        names.patches: (width, 3, config.patch_size, config.patch_size),
        names.norm: (width,),
    }
    scaled = any(name.endswith(names.scales) for name in arrays)
    for index in range(config.num_hidden_layers):
        at = f"{names.blocks}.{index}."
        with_bias |= {at + name: (width,) for name in names.norms}
        with_bias |= {
            at + name: (3 * width // len(names.query_key_value), width) for name in names.query_key_value
        }
        with_bias[at + names.attention_output] = (width, width)
        with_bias[at + names.expand] = (2 * mlp_width if config.use_swiglu_ffn else mlp_width, width)
        with_bias[at + names.contract] = (width, mlp_width)
        shapes |= {at + name: (width,) for name in names.scales if scaled}
    for name, shape in with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _positions(trained: np.ndarray, config: ViTConfig, side: int) -> np.ndarray:
    """(tokens, width), with the patches' positions resampled bicubically, as their publishers do."""
    trained_side = math.isqrt(len(trained))
    # Resizing the identity along one axis gives the resampling as a matrix, for any number of channels.
    # PyTorch's kernel is Pillow's with antialiasing, and OpenCV's without.
    identity, shape = np.eye(trained_side), (trained_side, side)
    if config.antialias:
        matrix = np.asarray(
            Image.fromarray(identity.astype("float32")).resize(shape, Image.Resampling.BICUBIC)
        )
    else:
        matrix = cv2.resize(identity, shape, interpolation=cv2.INTER_CUBIC)
    class_position, grid = np.split(trained, [len(trained) - trained_side**2])
    grid = grid.reshape(trained_side, trained_side, -1)
    resized = np.einsum("ri,cj,ijw->rcw", matrix, matrix, grid, optimize=True).reshape(side * side, -1)
    without = np.zeros((1 + config.num_register_tokens - len(class_position), config.hidden_size))
    return np.concatenate([class_position, without, resized])
