"""Trying a forecaster that is not ours on made-up eyes: it must give risks, and read no later visit."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from retinacast.errors import InputError
from retinacast.layers.base import all_layers
from retinacast.models.encoders.custom import saved_and_opened
from retinacast.models.ensemble import layers_named
from retinacast.models.own import blamed_on
from retinacast.models.visits import from_features
from retinacast.screening import parts_of
from retinacast.settings import ForecasterSettings

_VISITS, _HORIZONS = 8, 2
# Eye n keeps its visits up to n, and the later ones are changed.
_IS_LATER = np.triu(np.ones((_VISITS - 1, _VISITS), bool), 1)
_IN_WORDS = {
    "features": "photograph",
    "months": "time",
    "labels": "label",
    "covariates": "covariates",
    "horizon_months": "horizons",
}
_PADDING = {"features": 0, "months": 0, "labels": -1, "mask": 0, "covariates": np.nan, "horizon_months": -1}
Inputs = dict[str, np.ndarray]


def require_sound(model: keras.Model, settings: ForecasterSettings) -> None:
    """Raise InputError unless the model gives risks, depends on no later visit, and survives saving.

    A weight that starts at zero would hide a leak until training moves it, so the weights are also tried
    with noise added and subtracted. They are then put back.
    """
    name = f"The model {settings.full_name if settings.own_parts else model.name}"
    with blamed_on(name, f"a model that takes any number of visits, and any of {', '.join(model.input)}"):
        part = _after_photographs(model, name)
        inputs, saved = _made_up(part, 0), [weight.numpy() for weight in part.trainable_weights]
        rng = np.random.default_rng(0)
        noise = [rng.normal(0, 0.3 / np.sqrt(np.prod(each.shape[:-1])), each.shape) for each in saved]
        try:
            for sign in (0, 1, -1):
                for weight, value, added in zip(part.trainable_weights, saved, noise, strict=True):
                    weight.assign(value + sign * added)
                    if sign and weight.constraint:  # As after a step of training.
                        weight.assign(weight.constraint(weight))
                _require_risks(risks := _risks(part, inputs), settings, name, as_built=not sign)
                if not settings.sees_future:
                    _require_no_leak(part, inputs, risks, name)
            opened = saved_and_opened(part, name)
            if np.nanmax(np.abs(_risks(opened, inputs) - risks), initial=0) > _tolerance(part):
                raise InputError(
                    f"{name} gives other risks after it is saved and opened again. Check that each of its "
                    "layers returns all its arguments from get_config."
                )
        finally:
            for weight, value in zip(part.trainable_weights, saved, strict=True):
                weight.assign(value)


def risks_of_own_layers(model: keras.Model) -> list[float]:
    """Risks for made-up eyes, if the user's code computes them. They show whether that code has changed."""
    packages = {type(layer).__module__.partition(".")[0] for layer in all_layers(model)}
    if packages <= {"keras", "retinacast"} or "months" not in model.input:
        return []
    part = from_features(model)
    return np.nan_to_num(_risks(part, _made_up(part, 0))[:, -1]).ravel().tolist()


def gives_risks(model: keras.Model, saved: list[float]) -> bool:
    """Whether `risks_of_own_layers` are still these, but for rounding."""
    risks = risks_of_own_layers(model)
    return len(risks) == len(saved) and np.allclose(risks, saved, 0, _tolerance(model))


def _after_photographs(model: keras.Model, name: str) -> keras.Model:
    """Forecasts embed each photograph alone, so nothing else in the model may touch the pixels."""
    if "images" in model.input:
        readers = [
            (layer["name"], layer["class_name"] in ("EachPhotograph", "ChangeEmbedding"))
            for layer in model.get_config()["layers"]
            for argument in parts_of(layer["inbound_nodes"])
            if argument.get("keras_history", [""])[0] == model.input["images"].name
        ]
        if readers != [("image_embedding", True)]:
            raise InputError(
                f"{name} must give its photographs to one layer only: retinacast.models.visit_tokens, or "
                "retinacast.layers.EachPhotograph(encoder, name='image_embedding')(images, mask). For a "
                "model that reads none, set image_encoder=none."
            )
    return from_features(model)


def _made_up(part: keras.Model, seed: int) -> Inputs:
    """Saved runs hold risks for these eyes, so they are part of the run format."""
    rng, shape = np.random.RandomState(seed), _IS_LATER.shape
    inputs = {
        "months": rng.uniform(1, 18, shape).cumsum(axis=1),
        "labels": rng.randint(-1, 2, shape),
        "mask": np.ones(shape),
        "horizon_months": np.sort(rng.uniform(1, 60, (*shape, _HORIZONS))),
    }
    for name, adapted in (("features", "feature_components"), ("covariates", "covariate_embedding")):
        if name in part.input:  # Values far from training's would give risks of 0 or 1, which can't move.
            layer = next(iter(layers_named(part, adapted)), None)
            mean, scale = np.array(getattr(layer, "mean", 0.0)), np.array(getattr(layer, "scale", 0.5))
            inputs[name] = mean + scale * rng.normal(size=(*shape, *part.input[name].shape[2:]))
            inputs[name][rng.uniform(size=shape) < 0.15] = _PADDING[name]
    return {name: inputs[name].astype("float32") for name in part.input}


def _with_later_changed(part: keras.Model, inputs: Inputs) -> Iterator[tuple[str, Inputs]]:
    def changed(name: str, later: Any) -> np.ndarray:
        values = inputs[name].copy()
        values[_IS_LATER] = later[_IS_LATER] if np.ndim(later) else later
        return values

    other = _made_up(part, 1)
    other |= {"months": inputs["months"] + other["months"], "labels": (inputs["labels"] + 2) % 3 - 1}
    for name in filter(inputs.__contains__, _IN_WORDS):
        yield f"a later visit's {_IN_WORDS[name]}", inputs | {name: changed(name, other[name])}
    yield "whether there is a later visit", {name: changed(name, _PADDING[name]) for name in inputs}
    yield "how many later visits there are", {name: each[:, : _VISITS // 2] for name, each in inputs.items()}


def _require_no_leak(part: keras.Model, inputs: Inputs, risks: np.ndarray, name: str) -> None:
    allowed = _tolerance(part) * np.clip(np.minimum(risks, 1 - risks), 0.01, None)
    for what, changed in [("", inputs), *_with_later_changed(part, inputs)]:
        now = _risks(part, changed)
        kept = np.s_[:, : now.shape[1]]
        moved = (np.abs(now - risks[kept]) > allowed[kept]) | (np.isnan(now) != np.isnan(risks[kept]))
        if not moved[~_IS_LATER[kept]].any():
            continue
        if not what:
            raise InputError(f"{name} gives other risks each time. It may be random only in training.")
        raise InputError(
            f"{name} sees the future: a forecast changed with {what}. The risk at a visit may depend only on "
            "that visit and earlier ones, so look for attention without a causal mask, a bidirectional "
            "layer, pooling or normalising over visits, or NaN from padding. To keep such a model, set "
            "sees_future=true. That also removes GLIM-Net's causal mask, and marks all results."
        )


def _require_risks(risks: np.ndarray, settings: ForecasterSettings, name: str, as_built: bool) -> None:
    shape = [*_IS_LATER.shape, *([_HORIZONS] if settings.conditional else [])]
    expected = (*shape, settings.members) if settings.members > 1 else tuple(shape)
    if risks.shape != expected:
        raise InputError(
            f"{name} must give a risk for each visit: expected {expected}, but got {risks.shape}."
        )
    # Noise may take a weight where its layer is undefined, such as under a root.
    if (as_built and np.isnan(risks).any()) or ((risks < 0) | (risks > 1)).any():
        raise InputError(
            f"{name} must give risks from 0 to 1, as a sigmoid does, but gave {risks.min():.3g} to "
            f"{risks.max():.3g}. A missing covariate is NaN in its input."
        )


def _tolerance(part: keras.Model) -> float:
    """Sums are rounded differently in batches of another shape."""
    return 1e-4 if all(layer.compute_dtype == "float32" for layer in all_layers(part)) else 0.05


def _risks(part: keras.Model, inputs: Inputs) -> np.ndarray:
    with tf.device("CPU"):  # A GPU's products may have less than float32's precision.
        return np.asarray(keras.ops.cast(part(inputs, training=False), "float32"))
