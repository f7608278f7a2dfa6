"""A researcher's own Keras model as an image encoder."""

import tempfile
import warnings
from itertools import dropwhile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from retinacast.errors import InputError
from retinacast.screening import full_name, is_unsafe, parts_of, read_config

_OUR_NAMES = ("images", "feature_map", "features")


def build_from_model(model: keras.Model, size: int) -> keras.Model:
    """An encoder around a copy of `model`, made by saving and opening it as a run will."""
    what = f"The image encoder '{model.name}'"
    if not model.built:
        raise InputError(f"{what} has no weights yet. Start it with keras.Input, or call it on a batch.")
    copy = saved_and_opened(model, what)
    encoder = _as_encoder(copy, size, what)
    images = np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype("float32")
    before, after = (
        np.asarray(_only(_called(each, images), what, "output"), "float32") for each in (model, copy)
    )
    if not np.isfinite(before).all():
        raise InputError(f"{what} gives values that are not finite for RGB in 0..255.")
    if before.shape != after.shape or np.abs(after - before).max() > 1e-3 * np.abs(before).max():
        raise InputError(
            f"{what} gives other features after it is saved and opened again. Check that each of its "
            "layers returns all its arguments from get_config, and that none is random outside training."
        )
    return encoder


def saved_and_opened(model: keras.Model, what: str) -> keras.Model:
    """A copy. Raises InputError, which calls the model `what`, unless a run can hold it."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The object being serialized includes a `lambda`")
        path = Path(folder) / "model.keras"
        try:
            model.save(path)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(f"{what} can't be saved in a run: {_cause(error)}") from error
        return _opened(path, what)


def build_from_file(path: Path, size: int) -> keras.Model:
    if not path.is_file():
        raise InputError(f"The image encoder {path} is not a file.")
    what = f"The image encoder {path}"
    return _as_encoder(_opened(path, what), size, what)


def _opened(path: Path, what: str) -> keras.Model:
    """The model in a `.keras` file, without its optimizer and loss, if a run may hold it."""
    config = read_config(path)
    for part in parts_of(config):
        part.pop("compile_config", None)
        name = part.get("config") if part.get("class_name") == "function" else part.get("registered_name")
        if is_unsafe(part):
            raise InputError(
                f"{what} has {_described(part)}, which a run can't hold, since opening it could run code. "
                "Use Keras's own layers, such as Rescaling, or keras.ops, or a registered layer."
            )
        if name is None or full_name(part).startswith("keras") or hasattr(keras.activations, str(name)):
            continue
        if ">" not in str(name) or keras.saving.get_registered_object(str(name)) is None:
            raise InputError(
                f"{what} has {_described(part)}, which is not registered, so the run could not be opened "
                "again. Decorate it with @keras.saving.register_keras_serializable(), and import it first."
            )
    try:
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        model.load_weights(path)
    except Exception as error:  # Keras reports a malformed model with errors of every type.
        raise InputError(f"{what} can't be opened from a saved file: {_cause(error)}") from error
    return model


def _described(part: dict[str, Any]) -> str:
    kind, config = full_name(part).rpartition(".")[2], part.get("config")
    named = isinstance(config, dict) and config.get("name")
    return f"the {kind} '{named}'" if named else f"'{kind}'"


def _cause(error: Exception) -> str:
    return " ".join(str(error).rpartition("Exception encountered:")[2].split())[:300]


def _only(tensors: Any, what: str, kind: str) -> Any:
    if len(flat := keras.tree.flatten(tensors)) != 1:
        raise InputError(f"{what} must have one {kind}, and has {len(flat)}.")
    return flat[0]


def _called(model: keras.Model, images: Any) -> Any:
    """A functional model may want its one input in a list or a dictionary."""
    if _is_graph(model) and not isinstance(model, keras.Sequential):
        return model(keras.tree.pack_sequence_as(model.input, [images]))
    return model(images)


def _is_graph(model: keras.Model) -> bool:
    return bool(getattr(model, "inputs", None))


def _as_encoder(model: keras.Model, size: int, what: str) -> keras.Model:
    """(batch, size, size, 3) -> (batch, features), from the layers of `model`. A map is averaged."""
    if _is_graph(model):
        shape = _only(model.inputs, what, "input").shape
        if len(shape) != 4 or shape[0] is not None or shape[3] != 3:
            raise InputError(f"{what} must take RGB of the shape (None, size, size, 3), and takes {shape}.")
        if not set(shape[1:3]) <= {size, None}:
            raise InputError(
                f"{what} takes images of {shape[1]} x {shape[2]} pixels, but image_size is {size}."
            )
        _only(model.outputs, what, "output")
    images = keras.Input((size, size, 3), name="images")
    try:
        output = _with_feature_map(model, images) if _is_graph(model) else model(images)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{what} can't take images of {size} x {size} pixels: {_cause(error)}") from error
    output = _only(output, what, "output")
    if output.ndim not in (2, 4) or output.shape[-1] is None:
        raise InputError(
            f"{what} must give a vector (None, features) or a feature map (None, rows, columns, channels), "
            f"and gives {output.shape}."
        )
    if output.ndim == 4:
        feature_map = keras.layers.Identity(name="feature_map")(output)
        output = keras.layers.GlobalAveragePooling2D(name="features")(feature_map)
    return keras.Model(images, output, name="image_encoder")


def _with_feature_map(model: keras.Model, images: Any) -> Any:
    """`model`'s layers called on `images`. If they end in a vector, their last map is named for Grad-CAM."""
    learned = dropwhile(lambda layer: not layer.weights, model.layers)
    maps = [layer for layer in learned if _gives_a_map(layer) and model.outputs[0].ndim == 2]
    tapped = ([layer for layer in maps if layer.name == "feature_map"] or maps)[-1:]
    for layer in model.layers:
        if layer.name in _OUR_NAMES:
            layer.name = f"own_{layer.name}"

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        output = layer(*args, **kwargs)
        if layer not in tapped:
            return output
        tapped.clear()  # A shared layer is called again.
        return keras.layers.Identity(name="feature_map")(output)

    graph = keras.Model(model.inputs[0], model.outputs[0])
    return keras.models.clone_model(
        graph, images, clone_function=lambda same: same, call_function=call
    ).output


def _gives_a_map(layer: keras.layers.Layer) -> bool:
    shape: tuple = getattr(layer.output, "shape", ())
    return len(shape) == 4 and shape[1] != 1
