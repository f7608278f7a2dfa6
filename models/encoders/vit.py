"""ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023), as transformers and timm publish them."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import cv2
import keras
import numpy as np
from PIL import Image
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from retinacast.errors import InputError
from retinacast.layers.vit import NORM_EPSILON, PatchTokens, VisionTransformerBlock
from retinacast.models.encoders.cnn import IMAGENET_DEVIATIONS, IMAGENET_MEANS, standardise_colours
from retinacast.models.hub import check_shapes, fetch_file, read_json, read_safetensors
from retinacast.settings.encoders import require_whole_patches

# The defaults of transformers that differ from ViTConfig's, for each model_type that it has of this kind.
_TYPES: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "vit_mae": {"layer_norm_eps": 1e-12},
    "dinov2": {},
    "dinov2_with_registers": {"num_register_tokens": 4, "antialias": True},
}
_TIMM_NAME = re.compile(r"vit_([a-z]+)_patch(\d+)(?:_reg(\d+))?_(\d+|dinov2)")
_HARMLESS_ARGUMENTS = ("img_size", "dynamic_img_size", "in_chans", "num_classes", "global_pool")
_TIMM_SIZES = {  # width, blocks, heads
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_PREFIX = re.compile(r"^(vit|dinov2|dinov2_with_registers)\.")
# Only pretraining or classification uses these.
_UNUSED = re.compile(r"(embeddings\.)?mask_token|decoder|(head|classifier|pooler)\.")
_KINDS = ("weight", "bias")


class ViTConfig(BaseModel):
    """The fields have the names that transformers gives them. `antialias` is for resizing the positions."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    patch_size: PositiveInt
    intermediate_size: PositiveInt | None = None
    mlp_ratio: PositiveFloat = 4
    use_swiglu_ffn: bool = False
    hidden_act: str = "gelu"
    num_register_tokens: Annotated[int, Field(ge=0)] = 0
    layer_norm_eps: PositiveFloat = NORM_EPSILON
    antialias: bool = False
    image_mean: tuple[float, float, float] = IMAGENET_MEANS
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_DEVIATIONS

    @property
    def mlp_width(self) -> int:
        width = self.intermediate_size or int(self.hidden_size * self.mlp_ratio)
        return (int(width * 2 / 3) + 7) // 8 * 8 if self.use_swiglu_ffn else width

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("num_attention_heads must divide hidden_size")
        if self.hidden_act != "gelu" and not self.use_swiglu_ffn:
            raise ValueError(f"hidden_act is {self.hidden_act}, and only gelu is supported")
        return self


DINOV2_SMALL = ViTConfig(hidden_size=384, num_hidden_layers=12, num_attention_heads=6, patch_size=14)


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


def read_vit_config(source: str) -> ViTConfig:
    """`source` is a folder or a model's name on the hub."""
    config = read_json(fetch_file(source, "config.json"))
    kind = str(config.get("model_type") or config.get("architecture"))
    if kind in _TYPES:
        sizes = _TYPES[kind] | config
        if kind.startswith("dinov2"):
            sizes.pop("intermediate_size", None)  # Some files have it, and transformers doesn't read it.
    elif (named := _TIMM_NAME.fullmatch(str(config.get("architecture")))) and named[1] in _TIMM_SIZES:
        sizes = _timm_sizes(named, config, source)
    else:
        raise InputError(
            f"The config.json of {source} describes '{kind}', which is not a ViT or DINOv2 that can be read. "
            f"Expected a model_type of {', '.join(_TYPES)}, or an architecture such as vit_large_patch16_224."
        )
    try:
        return ViTConfig.model_validate(sizes | _colours(source, config))
    except ValidationError as error:
        causes = (": ".join([*map(str, each["loc"][:1]), each["msg"]]) for each in error.errors())
        raise InputError(f"The JSON files of {source} can't be used: {'; '.join(causes)}.") from None


def _timm_sizes(named: re.Match[str], config: dict[str, Any], source: str) -> dict[str, Any]:
    changes = config.get("model_args") or {}
    if others := [name for name in changes if name not in _HARMLESS_ARGUMENTS]:
        raise InputError(f"The config.json of {source} has the model_args {others}, which are not supported.")
    width, blocks, heads = _TIMM_SIZES[named[1]]
    return {
        "hidden_size": width,
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "patch_size": named[2],
        "num_register_tokens": named[3] or 0,
        "antialias": True,
    }


def _colours(source: str, config: dict[str, Any]) -> dict[str, Any]:
    """Never a default: with the wrong scaling a model still runs, and is only worse."""
    if isinstance(timm := config.get("pretrained_cfg"), dict):
        return {"image_mean": timm.get("mean"), "image_std": timm.get("std")}
    given = read_json(fetch_file(source, "preprocessor_config.json"))
    if given.get("do_rescale") is False or given.get("rescale_factor", 1 / 255) != 1 / 255:
        raise InputError(f"The preprocessor_config.json of {source} must rescale colours by 1/255.")
    if given.get("do_normalize") is False:
        return {"image_mean": (0, 0, 0), "image_std": (1, 1, 1)}
    return {name: given.get(name) for name in ("image_mean", "image_std")}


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
    shapes = {
        names: _shapes(encoder, names, config, arrays) for names in (_DINOV2, _DINOV2_SWIGLU, _VIT, _TIMM)
    }
    names = max(shapes, key=lambda names: len(shapes[names].keys() & arrays.keys()))
    check_shapes(shapes[names], arrays, path)
    arrays = {name: array.astype("float32", copy=False) for name, array in arrays.items()}

    leading = [arrays[name] for name in (names.class_token, names.registers) if name in arrays]
    positions = _positions(arrays[names.positions][0], config, side)
    encoder.get_layer("tokens").set_weights([np.concatenate(leading, axis=1), positions[None]])
    for layer, parts, scale in _layers(encoder, names, config):
        kernel, bias = (np.concatenate([arrays[f"{part}.{kind}"] for part in parts]).T for kind in _KINDS)
        own = [kernel.swapaxes(0, 1) if kernel.ndim == 4 else kernel, bias]
        layer.set_weights([each * arrays[scale] for each in own] if scale in arrays else own)


def _layers(encoder: keras.Model, names: _Names, config: ViTConfig) -> Iterator[tuple[Any, list[str], str]]:
    """Each layer with a weight and a bias, the file's layers that it joins, and the scale that follows."""
    yield encoder.get_layer("patches"), [names.patches], ""
    yield encoder.get_layer("norm"), [names.norm], ""
    for index in range(config.num_hidden_layers):
        block, at = encoder.get_layer(f"block_{index}"), f"{names.blocks}.{index}."
        yield block.attention_norm, [at + names.norms[0]], ""
        yield block.query_key_value, [at + name for name in names.query_key_value], ""
        yield block.attention_output, [at + names.attention_output], at + names.scales[0]
        yield block.mlp_norm, [at + names.norms[1]], ""
        yield block.expand, [at + names.expand], ""
        yield block.contract, [at + names.contract], at + names.scales[1]


def _shapes(
    encoder: keras.Model, names: _Names, config: ViTConfig, arrays: Mapping[str, np.ndarray]
) -> dict[str, tuple]:
    """What the file should hold. It is left to say how many positions it has, and whether layer scales."""
    width = config.hidden_size
    places = max(np.size(arrays.get(names.positions, ())) // width, 1)
    places = min(places, math.isqrt(places) ** 2 + 1)  # A square, with or without the class token's place.
    shapes: dict[str, tuple] = {names.class_token: (1, 1, width), names.positions: (1, places, width)}
    if config.num_register_tokens:
        shapes[names.registers] = (1, config.num_register_tokens, width)
    scaled = any(name.endswith(names.scales) for name in arrays)
    for layer, parts, scale in _layers(encoder, names, config):
        for kind, variable in zip(_KINDS, layer.weights, strict=True):
            outputs, *inputs = reversed(variable.shape)  # PyTorch's axes are in the other order.
            shapes |= {f"{part}.{kind}": (outputs // len(parts), *inputs) for part in parts}
        if scale and scaled:
            shapes[scale] = (width,)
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
