"""A researcher's own layer, loss or model, from its import path. Each is checked on what we pass it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from retinacast import parts
from retinacast.errors import InputError
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.layers.visit_order import Ignoring
from retinacast.losses import PerTarget, WeightedSum
from retinacast.models.base import SequenceModel
from retinacast.models.visits import DOWNLOADS, visit_inputs
from retinacast.settings import ForecasterSettings, Settings

# Setting -> the class that it must derive from, whether a function will do, and both in words.
_KINDS: dict[str, tuple[Any, bool, str]] = {
    "attention_layer": (
        TimeSensitiveAttention,
        False,
        "a subclass of retinacast.layers.TimeSensitiveAttention",
    ),
    "time_encoding_layer": (keras.layers.Layer, False, "a Keras layer's class that takes d_model"),
    "loss": (keras.losses.Loss, True, "a subclass of keras.losses.Loss, or a function of (targets, outputs)"),
    "model": ((), True, "a function that takes the settings and returns a functional Keras model"),
}


def own_part(settings: Settings, name: str) -> Any:
    """The class or function that a setting names, or None where the part is ours."""
    if not (path := settings.own_parts.get(name)):
        return None
    part, (base, may_be_function, expected) = parts.find(path), _KINDS[name]
    if not (issubclass(part, base) if inspect.isclass(part) else may_be_function and callable(part)):
        kind = f"subclass of {part.__base__.__name__}" if inspect.isclass(part) else type(part).__name__  # type: ignore[union-attr]
        raise InputError(f"Setting {name}: expected {expected}, but {path} is a {kind}.")
    if (
        not may_be_function
        and keras.saving.get_registered_object(keras.saving.get_registered_name(part)) is None
    ):
        raise InputError(
            f"{path} is not registered, so its run could not be opened again. Decorate it with "
            "@keras.saving.register_keras_serializable()."
        )
    return part


@contextmanager
def blamed_on(path: str, expected: str) -> Iterator[None]:
    """Turn a failure of the user's code into a message with their line. With no `path`, the code is ours."""
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, InputError) or not path:
            raise
        raise InputError(f"{path} failed. Expected {expected}. {parts.describe_failure(error)}") from error


def own_time_encoding(positions: Any, settings: ForecasterSettings) -> Any:
    path, shape = settings.time_encoding_layer, (None, None, settings.d_model)
    expected = f"a layer that takes d_model and name, and turns months (batch, visits) into {shape}"
    with blamed_on(path, expected):
        layer = own_part(settings, "time_encoding_layer")(settings.d_model, name="time_positional_encoding")
        encoding = layer(positions)
    if getattr(encoding, "shape", None) != shape:
        raise InputError(f"Expected {expected}, but {path} gives {getattr(encoding, 'shape', encoding)}.")
    return encoding


def own_loss(settings: Settings, train: Any) -> Any:
    """The loss that the settings name, or None. If it has `adapt`, that gets the targets of `train`."""
    if (loss := own_part(settings, "loss")) is None:
        return None
    with blamed_on(settings.loss, "a loss that needs no arguments, and gives a term for each target"):
        loss = loss() if inspect.isclass(loss) else loss
        if hasattr(loss, "adapt"):
            batches = train.plain_batches()
            loss.adapt(np.concatenate([targets[weights > 0] for _, targets, weights in batches]))
        if isinstance(settings, ForecasterSettings) and not isinstance(loss, WeightedSum):
            PerTarget(loss)([[0.0, 1.0]], [[0.3, 0.6]])
    return loss


def build_own(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """The user's model as a `SequenceModel` with all of GLIM-Net's inputs, whichever it reads."""
    expected, token = _KINDS["model"][2], DOWNLOADS.set(pretrained)
    try:
        with blamed_on(settings.model, expected):
            model = own_part(settings, "model")(settings)
    finally:
        DOWNLOADS.reset(token)
    if not isinstance(model, keras.Model):
        raise InputError(f"Expected {expected}, but {settings.model} returned a {type(model).__name__}.")
    inputs, given = visit_inputs(settings), getattr(model, "input", None)
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    if not isinstance(given, dict) or any(shapes.get(name) != each.shape for name, each in given.items()):
        raise InputError(
            f"Expected a functional model whose inputs are a dictionary from {shapes}, as "
            f"retinacast.models.visit_inputs(settings) gives, but {settings.model} takes {given}."
        )
    risks = model.output
    if getattr(risks, "ndim", None) != 2:
        raise InputError(
            "Expected one output (batch, visits), with the risk at each visit that the next is positive, but "
            f"{settings.model} gives {keras.tree.map_structure(lambda each: str(each.shape), risks)}."
        )
    if unused := [tensor for name, tensor in inputs.items() if name not in given]:
        risks = Ignoring(name="unused_inputs")(risks, unused)
    l2 = getattr(model, "l2", 0.0) or settings.l2
    return SequenceModel(inputs | given, risks, settings.short_name, l2=l2)
