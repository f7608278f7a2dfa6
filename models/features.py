"""Image features, computed once for each encoder and photograph, and cached on disk."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Protocol

import keras
import numpy as np

from retinacast.console import track
from retinacast.files import ArrayCache, digest_of
from retinacast.models.graph import at_least_two, encoder_function, graph_function, in_bfloat16
from retinacast.screening import parts_of

_PIXELS_IN_A_BATCH = 8 * 224 * 224
_BOOKKEEPING = ("build_config", "compile_config", "shared_object_id")


class View(Protocol):
    """A prepared photograph, `size` pixels square. `key` names its pixels in the cache, or is empty."""

    @property
    def key(self) -> str: ...

    @property
    def size(self) -> int: ...

    def pixels(self) -> np.ndarray: ...


@lru_cache(maxsize=1)
def _function_of(encoder: Any, size: int, bfloat16: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The encoder as a graph, which follows its weights as they are trained."""
    if not bfloat16:
        return encoder_function(encoder, (None, size, size, 3))

    def encode(pixels: Any, training: bool) -> Any:
        with in_bfloat16([encoder]):
            return keras.ops.cast(encoder(pixels, training=training), "float32")

    # In bfloat16 any other order of rounding shows. So this is never eager, since a graph fuses operations,
    # and a short batch is filled with repeats, since oneDNN orders its sums by the batch's size.
    function = graph_function(encode, (None, size, size, 3))
    shape = (max(_batch_size(size), 2), size, size, 3)
    return lambda pixels: function(np.resize(pixels, shape))[: len(pixels)]


def _batch_size(size: int) -> int:
    return max(1, _PIXELS_IN_A_BATCH // size**2)


def photograph_features(encoder: Any, views: Sequence[View], bfloat16: bool = False) -> np.ndarray:
    """The encoder's output for each photograph: (photographs, features). Memory is bounded by a batch."""
    size = views[0].size
    found = np.empty((len(views), *encoder.compute_output_shape((None, size, size, 3))[1:]), "float32")
    cache = ArrayCache("features")
    computation = encoder_digest(encoder) + (" in bfloat16" if bfloat16 else "")
    missing: dict[str | int, list[int]] = {}
    for row, view in enumerate(views):
        if not view.key:  # A frame is embedded in less time than a file is opened.
            missing[row] = [row]
        elif entry := cache.get(key := digest_of(computation, view.key)):
            found[row] = entry["features"]
        else:
            missing.setdefault(key, []).append(row)
    keys, step = list(missing), _batch_size(size)
    for start in track(range(0, len(keys), step), "Embedding photographs"):
        batch = keys[start : start + step]
        pixels = np.stack([views[missing[each][0]].pixels() for each in batch])
        for each, features in zip(
            batch, _function_of(encoder, size, bfloat16)(at_least_two(pixels)), strict=False
        ):
            found[missing[each]] = features
            if isinstance(each, str):
                cache.put(each, features=features)
    return found


def encoder_digest(encoder: Any) -> str:
    """A key for what an encoder computes: its layers, their arguments and connections, and its weights."""
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(encoder)), object_hook=_computation)
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for weight in encoder.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def _computation(part: dict[str, Any]) -> Any:
    """One dictionary of a model's description, without what freezing, naming or saving would change."""
    if part.get("class_name") == "__tuple__":
        return part["config"]
    if "input_layers" in part:
        places = {layer.pop("name"): place for place, layer in enumerate(part["layers"])}
        for layer in part["layers"]:
            for tensor in parts_of(layer["inbound_nodes"]):
                if history := tensor.get("keras_history"):
                    history[0] = places[history[0]]
        for ends in ("input_layers", "output_layers"):
            part[ends] = [places.get(item, item) for item in keras.tree.flatten(part[ends])]
    if "class_name" in part and isinstance(config := part.get("config"), dict):
        # The name of a dtype policy is its precision.
        ignored = () if "DTypePolicy" in part["class_name"] else ("name", "trainable", "build_input_shape")
        part["config"] = {key: value for key, value in config.items() if key not in ignored}
    return {key: value for key, value in part.items() if key not in _BOOKKEEPING}
