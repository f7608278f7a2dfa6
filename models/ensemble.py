"""Several forecasters in one model, which share its image encoder."""

from typing import Any

import keras
from keras import ops

from retinacast.layers.base import Float32Layer, register
from retinacast.models.base import SequenceModel
from retinacast.models.visits import from_features


@register
class StackMembers(Float32Layer):
    """The members' outputs along a new last axis."""

    def call(self, outputs: list[Any]) -> Any:
        return ops.stack(outputs, axis=-1)


def ensemble(first: keras.Model, members: int) -> keras.Model:
    """Copies of `first` with their own first weights, named member_1 and so on. The output gains an axis."""
    inputs = _inputs_like(first)
    shared, rest = dict(inputs), from_features(first)
    if "images" in inputs:
        embedding = first.get_layer("image_embedding")
        shared["features"] = embedding(*(inputs[tensor.name] for tensor in embedding.input))
        del shared["images"]
    outputs = []
    for number in range(1, members + 1):
        member = keras.models.clone_model(rest, _inputs_like(rest))
        member.name = f"member_{number}"
        for own, firsts in zip(layers_named(member, "logit"), layers_named(rest, "logit"), strict=True):
            own.set_weights(firsts.get_weights())  # A builder may have set some by hand.
        outputs.append(member(shared))
    stacked = StackMembers(name="risk_by_member")(outputs)
    return SequenceModel(inputs, stacked, first.name, l2=first.l2 / members, l2_rule=first.l2_rule)


def _inputs_like(model: keras.Model) -> dict[str, Any]:
    return {name: keras.Input(tensor.shape[1:], name=name) for name, tensor in model.input.items()}


def members_of(model: keras.Model) -> list[keras.Model]:
    """An ensemble's members, which take `features` in place of `images`. Any other model is its only one."""
    return [layer for layer in model.layers if layer.name.startswith("member_")] or [model]


def layers_named(model: keras.Model, *names: str) -> list[keras.layers.Layer]:
    """Those of the model, or of each of its members."""
    return [layer for member in members_of(model) for layer in member.layers if layer.name in names]
