"""Choosing a pretrained image encoder, or a researcher's own, and unfreezing its last blocks."""

import re
from pathlib import Path
from typing import Any

import keras

from retinacast.errors import InputError
from retinacast.layers.base import all_layers, set_trainable
from retinacast.models.encoders.cnn import build_application, build_resnet18, build_vgg
from retinacast.models.encoders.custom import build_from_file, build_from_model
from retinacast.models.encoders.vit import build_vit
from retinacast.screening import parts_of
from retinacast.settings.encoders import APPLICATIONS, CUSTOM, check_image_encoder


def build_image_encoder(encoder: str | keras.Model, size: int, weights: str | None = "") -> keras.Model:
    """A frozen model from (batch, size, size, 3) RGB in 0..255 to (batch, features).

    `encoder` is any of those in docs/forecasting.md. A Keras model is copied, and is never changed.

    `weights` is "" for the encoder's usual ones, or else a folder or hub name with a model.safetensors (for
    keras.applications, a weights file). None downloads no weights, and leaves a named encoder untrained.

    The layer "feature_map", if there is one, gives the (batch, rows, columns, channels) map for Grad-CAM.
    """
    if isinstance(encoder, str) and not encoder.endswith(".keras"):
        built = _named(check_image_encoder(encoder, (), size), size, weights)
    elif weights:
        raise InputError("encoder_weights can't be used with a Keras model, which has its own weights.")
    elif isinstance(encoder, str):
        built = build_from_file(Path(encoder).expanduser(), size)
    elif isinstance(encoder, keras.Model):
        built = build_from_model(encoder, size)
    else:
        raise InputError(f"image_encoder must be a name or a keras.Model, and got {type(encoder).__name__}.")
    set_trainable(built, False)
    return built


def _named(name: str, size: int, weights: str | None) -> keras.Model:
    if name == CUSTOM:
        raise InputError(
            f"The image encoder '{CUSTOM}' stands for a Keras model that was given in Python. Give the model "
            "itself as image_encoder, or the path of a .keras file."
        )
    if name == "resnet18":
        return build_resnet18(size, weights)
    if name in ("vgg16", "vgg19"):
        return build_vgg(name.upper(), size, weights)
    if name in APPLICATIONS:
        return build_application(APPLICATIONS[name], size, weights)
    return build_vit(name, size, weights)


def pretrained_encoder(settings: Any, pretrained: bool = True) -> keras.Model:
    """Frozen but for its last `fine_tune_blocks`. Without `pretrained`, no weights are downloaded."""
    chosen = settings.image_encoder if settings.own_encoder is None else settings.own_encoder
    encoder = build_image_encoder(
        chosen, settings.image_size, settings.encoder_weights if pretrained else None
    )
    unfreeze_last_blocks(encoder, settings.fine_tune_blocks)
    return encoder


# Each of NASNet's cells reads the two before it, so no single tensor separates them.
_NASNET_CELL_END = re.compile(r"(normal|reduction)_concat_\w+")


def unfreeze_last_blocks(encoder: keras.layers.Layer, blocks: int) -> None:
    """Make the last `blocks` blocks trainable, with whatever follows them, and freeze the rest.

    A block lies between two tensors through which all the data pass, and has a matrix or a kernel: a
    transformer block, a residual block, an Inception module, or else a single convolution or dense layer.
    Batch normalisation stays frozen, since small batches of one clinic would spoil its statistics.
    """
    segments = _segments(encoder)
    starts = [
        index
        for index, layers in enumerate(segments)
        if any(weight.ndim > 1 for layer in layers for weight in layer.weights)
    ]
    if not 0 <= blocks <= len(starts):
        raise InputError(f"Can't fine-tune {blocks} blocks: the image encoder has {len(starts)}.")
    chosen = segments[starts[-blocks] :] if blocks else []
    unfrozen = {
        id(inner)
        for layers in chosen
        for layer in layers
        for inner in all_layers(layer)
        if not isinstance(inner, keras.layers.BatchNormalization)
    }
    set_trainable(encoder, True)
    for layer in all_layers(encoder):
        # A layer that holds an unfrozen one can't be frozen, or it would hide that one's weights.
        if not any(id(inner) in unfrozen for inner in all_layers(layer)):
            layer.trainable = False


def _segments(model: keras.layers.Layer) -> list[list[keras.layers.Layer]]:
    """The layers in order, cut wherever one tensor carries everything. A nested model is cut likewise."""
    if not isinstance(model, keras.Model):
        return [[model]]
    is_functional = not isinstance(model, keras.Sequential) and getattr(model, "inputs", None)
    groups = _between_cuts(model) if is_functional else [[layer] for layer in model.layers]
    return [segment for group in groups for segment in (_segments(group[0]) if len(group) == 1 else [group])]


def _between_cuts(model: keras.Model) -> list[list[keras.layers.Layer]]:
    operations: list[dict[str, Any]] = model.get_config()["layers"]
    last_read = {
        part["keras_history"][0]: index
        for index, operation in enumerate(operations)
        for part in parts_of(operation["inbound_nodes"])
        if "keras_history" in part
    }
    layers = {layer.name: layer for layer in model.layers}
    groups: list[list[keras.layers.Layer]] = [[]]
    needed_until = 0
    for index, name in enumerate(operation["name"] for operation in operations):
        if name in layers:
            groups[-1].append(layers[name])
        if needed_until <= index or _NASNET_CELL_END.fullmatch(name):
            groups.append([])
        needed_until = max(needed_until, last_read.get(name, 0))
    return groups
