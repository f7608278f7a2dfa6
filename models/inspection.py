"""What a trained forecaster has learned."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from retinacast.errors import InputError
from retinacast.layers.base import all_layers
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.models.ensemble import layers_named, members_of

# A visit's own embedding is the output of the first of these layers that a model has.
_EMBEDDINGS = ("images_and_covariates", "feature_projection", "covariate_embedding", "image_embedding")


def time_parameters(model: keras.Model) -> dict[str, dict[str, float]]:
    """A and B of Eq. 6 for each attention layer: {"encoder_1/self_attention": {"A": 0.9, "B": 2.0}, ...}.

    A model without time-sensitive attention has none. In an ensemble, names start with "member_1/" and so on.
    """
    found = {}
    for member in members_of(model):
        prefix = "" if member is model else f"{member.name}/"
        for block in member.layers:
            for layer in all_layers(block):
                if isinstance(layer, TimeSensitiveAttention) and layer.use_time:
                    name = block.name if layer is block else f"{block.name}/{layer.name}"
                    found[prefix + name] = {"A": float(layer.a.numpy()), "B": float(layer.b.numpy())}
    return found


def visit_embeddings(model: keras.Model, inputs: Mapping[str, Any], layer: str | None = None) -> np.ndarray:
    """A vector for each visit of a batch of the model's inputs: (batch, visits, features).

    By default it is the visit's own embedding, of its photograph and any covariates, before it meets other
    visits. `layer` names another layer of `model.summary()`, such as "decoder_1" for it in its history.
    Of an ensemble, it is the first member's.
    """
    if (member := members_of(model)[0]) is not model:
        given = dict(inputs)
        if "images" in model.input:
            embedding = model.get_layer("image_embedding")
            arguments = (keras.ops.convert_to_tensor(given[each.name], "float32") for each in embedding.input)
            given["features"] = keras.ops.convert_to_numpy(embedding(*arguments))
            del given["images"]
        is_shared = layer == "image_embedding" or not (layer or layers_named(member, *_EMBEDDINGS))
        return (
            given["features"] if is_shared and "features" in given else visit_embeddings(member, given, layer)
        )
    names = [each.name for each in model.layers]
    layer = layer or next((name for name in _EMBEDDINGS if name in names), _EMBEDDINGS[-1])
    if layer not in names:
        raise InputError(f"The model has no layer '{layer}'. It has: {', '.join(names)}.")
    if "time_condition" in names and names.index(layer) >= names.index("time_condition"):
        raise InputError(f"C-GLIM-Net's {layer} has a row for each visit and horizon. Name an earlier layer.")
    tapped = keras.Model(model.input, [model.get_layer(layer).output, model.output])
    given = dict(inputs)
    if "horizon_months" in model.input:  # A visit's own embedding does not depend on it.
        given.setdefault("horizon_months", np.full((*np.shape(given["mask"]), 1), -1, "float32"))
    return keras.ops.convert_to_numpy(tapped(given, training=False)[0])
