"""Image features, computed once for each encoder and photograph, and cached on disk."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from retinacast.console import track
from retinacast.data.photographs.preparation import Prepared
from retinacast.files import ArrayCache, digest_of
from retinacast.models.graph import at_least_two, graph_function

_PIXELS_IN_A_BATCH = 8 * 224 * 224


def photograph_features(encoder: Any, prepared: Sequence[Prepared]) -> np.ndarray:
    """The encoder's output for each photograph: (photographs, features)."""
    cache, weights = ArrayCache("features"), _weights_digest(encoder)
    keys = [digest_of(weights, photograph.key) for photograph in prepared]
    distinct = dict(zip(keys, prepared, strict=True))
    found = {key: entry["features"] for key in distinct if (entry := cache.get(key))}
    missing = [key for key in distinct if key not in found]
    if missing:
        shape = distinct[missing[0]].pixels().shape
        encode = graph_function(encoder, (None, *shape))
        step = max(1, _PIXELS_IN_A_BATCH // (shape[0] * shape[1]))
        for start in track(range(0, len(missing), step), "Embedding photographs"):
            batch = missing[start : start + step]
            pixels = np.stack([distinct[key].pixels() for key in batch]).astype("float32")
            for key, features in zip(batch, encode(at_least_two(pixels))[: len(batch)], strict=True):
                cache.put(key, features=features)
                found[key] = features
    return np.stack([found[key] for key in keys])


def _weights_digest(encoder: Any) -> str:
    digest = hashlib.sha256()
    for weight in encoder.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()
