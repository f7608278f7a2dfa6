"""Unfreezing an encoder's last blocks."""

import re
from typing import Any

import keras

from retinacast.errors import InputError
from retinacast.layers.base import all_layers, set_trainable
from retinacast.screening import parts_of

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
