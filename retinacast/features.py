"""Image features, computed once for each encoder and photograph, and cached on disk."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from retinacast.backend import keras
from retinacast.console import track
from retinacast.data.photographs.preparation import Prepared, prepare_photographs
from retinacast.data.records import Photograph
from retinacast.files import ArrayCache, digest_of
from retinacast.models.graph import at_least_two, encoder_function, graph_function
from retinacast.models.precision import through_bfloat16
from retinacast.screening import parts_of
from retinacast.settings.common import View

T = TypeVar("T")

_PIXELS_IN_A_BATCH = 8 * 224 * 224
_BOOKKEEPING = ("build_config", "compile_config", "shared_object_id")


class Encoded:
    """The views and features of the photographs that one model has met, each made once."""

    def __init__(self, view: View, size: int, encoder: Callable[[], Any], bfloat16: bool = False) -> None:
        self.view, self.size, self._encoder, self.bfloat16 = view, size, encoder, bfloat16
        self.views: dict[Photograph, Prepared] = {}
        self.features: dict[Photograph, np.ndarray] = {}

    def prepare(self, photographs: Iterable[Photograph]) -> list[Prepared]:
        photographs = list(photographs)
        if new := [photograph for photograph in dict.fromkeys(photographs) if photograph not in self.views]:
            self.views.update(zip(new, prepare_photographs(new, self.view, self.size), strict=True))
        return [self.views[photograph] for photograph in photographs]

    def encode(self, photographs: Iterable[Photograph]) -> None:
        if new := [
            photograph for photograph in dict.fromkeys(photographs) if photograph not in self.features
        ]:
            features = photograph_features(self._encoder(), self.prepare(new), self.function, self.bfloat16)
            self.features.update(zip(new, features, strict=True))

    @cached_property
    def function(self) -> Callable[[np.ndarray], np.ndarray]:
        """The encoder as a graph, which follows its weights as they are trained."""
        return _function_of(self._encoder(), self.size, self.bfloat16)


def _function_of(encoder: Any, size: int, bfloat16: bool) -> Callable[[np.ndarray], np.ndarray]:
    if not bfloat16:
        return encoder_function(encoder, (None, size, size, 3))
    # In bfloat16 any other order of rounding shows. So this is never eager, since a graph fuses operations,
    # and a short batch is filled with repeats, since oneDNN orders its sums by the batch's size.
    function = graph_function(through_bfloat16(encoder), (None, size, size, 3))
    shape = (max(_batch_size(size), 2), size, size, 3)
    return lambda pixels: function(np.resize(pixels, shape))[: len(pixels)]


def _batch_size(size: int) -> int:
    return max(1, _PIXELS_IN_A_BATCH // size**2)


def photograph_features(
    encoder: Any,
    prepared: Sequence[Prepared],
    function: Callable[[np.ndarray], np.ndarray] | None = None,
    bfloat16: bool = False,
) -> np.ndarray:
    """The encoder's output for each photograph: (photographs, features). `function` is its graph."""
    size = prepared[0].size
    function = function or _function_of(encoder, size, bfloat16)
    if not prepared[0].key:  # A frame is embedded in less time than a file is opened.
        return np.stack(list(embedded(function, prepared, lambda view: view.pixels(), size)))
    cache, computation = ArrayCache("features"), encoder_digest(encoder) + " in bfloat16" * bfloat16
    found = np.empty((len(prepared), *encoder.compute_output_shape((None, size, size, 3))[1:]), "float32")
    missing: dict[str, list[int]] = {}
    for row, photograph in enumerate(prepared):
        if entry := cache.get(key := digest_of(computation, photograph.key)):
            found[row] = entry["features"]
        else:
            missing.setdefault(key, []).append(row)
    fresh = embedded(function, list(missing.values()), lambda rows: prepared[rows[0]].pixels(), size)
    for key, features in zip(missing, track(fresh, "Embedding photographs", len(missing)), strict=True):
        cache.put(key, features=features)
        found[missing[key]] = features
    return found


def embedded(
    function: Callable[[np.ndarray], np.ndarray],
    items: Sequence[T],
    load: Callable[[T], np.ndarray],
    size: int,
) -> Iterator[np.ndarray]:
    """The features of each item's picture, made in batches of bounded memory."""
    step = _batch_size(size)
    for start in range(0, len(items), step):
        pixels = np.stack([load(item) for item in items[start : start + step]])
        yield from function(at_least_two(pixels))[: len(pixels)]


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
