"""A ViT's sizes and colour scaling, from the JSON files that transformers and timm publish."""

import json
import re
from typing import Annotated, Any, Self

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
from retinacast.layers.vit import NORM_EPSILON
from retinacast.models.encoders.colours import IMAGENET_DEVIATIONS, IMAGENET_MEANS
from retinacast.models.hub import fetch_file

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


def read_vit_config(source: str) -> ViTConfig:
    """`source` is a folder or a model's name on the hub."""
    config = _read_json(source, "config.json")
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
    given = _read_json(source, "preprocessor_config.json")
    if given.get("do_rescale") is False or given.get("rescale_factor", 1 / 255) != 1 / 255:
        raise InputError(f"The preprocessor_config.json of {source} must rescale colours by 1/255.")
    if given.get("do_normalize") is False:
        return {"image_mean": (0, 0, 0), "image_std": (1, 1, 1)}
    return {name: given.get(name) for name in ("image_mean", "image_std")}


def _read_json(source: str, filename: str) -> dict[str, Any]:
    path = fetch_file(source, filename)
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} could not be read as JSON ({error}).") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return value
