"""A tiny model of each kind of forecaster, and made-up inputs for it."""

import numpy as np

from retinacast.layers.base import AdaptedLayer, all_layers
from retinacast.models.registry import build_from
from retinacast.settings import preset_values, validate

LINEAR, ALL = {"image_encoder": "linear"}, {"images", "months", "labels"}
MEASURED, DATED = {**LINEAR, "covariates": ["iop"]}, ALL | {"covariates", "horizon_months"}
# Variant -> (model, settings, the inputs that it reads).
VARIANTS = {
    "glim": ("glim", {"cnn_blocks": 2}, ALL),
    "c-glim": ("c-glim", MEASURED, DATED),
    "glim-survival": ("glim-survival", MEASURED, DATED),
    "without TPE": ("glim", {**LINEAR, "time_encoding": False}, ALL),
    "without TMSA": ("glim", {**LINEAR, "time_attention": False}, ALL),
    "with trends": ("glim-survival", {**MEASURED, "covariate_trends": True}, DATED),
    "change": ("glim", {"image_encoder": "change"}, ALL),
    "transformer": ("transformer", LINEAR, {"images", "labels"}),
    "deepgf": ("deepgf", {}, {"images", "months"}),
    "dlstm": ("dlstm", LINEAR, {"images", "months"}),
    "convolutional dlstm": ("dlstm", {"image_encoder": "own"}, {"images", "months"}),
    "tlstm": ("tlstm", LINEAR, ALL),
    **{name: (name, {}, {"images"}) for name in ("ag-cnn", "deep-cnn", "mil-vt", "cabnet", "cog-net")},
    "always-negative": ("always-negative", {}, set()),
    "carry-forward": ("carry-forward", {}, {"labels"}),
    "times-regression": ("times-regression", {}, {"months"}),
    "photograph-regression": ("photograph-regression", LINEAR, {"images"}),
}


def built(variant):
    name, settings, _ = VARIANTS[variant]
    sizes = {"image_size": 32, "cnn_width": 4, "d_model": 16, "model": name}
    model = build_from(validate(preset_values(name, "small") | sizes | settings))
    for layer in all_layers(model):
        if isinstance(layer, AdaptedLayer):
            layer.adapt(np.array([[-1.0], [2.0]]))
    return model


def inputs_for(model, eyes, visits):
    rng = np.random.default_rng(0)
    values = {
        "images": rng.uniform(0, 255, (eyes, visits, 32, 32, 3)),
        "months": rng.uniform(0.03, 40, (eyes, visits)).cumsum(axis=1),
        "labels": rng.integers(0, 2, (eyes, visits)),
        "mask": np.ones((eyes, visits)),
        "covariates": rng.normal(size=(eyes, visits, 1)),
        "horizon_months": rng.uniform(1, 60, (eyes, visits, 2)),
    }
    return {name: values[name].astype("float32") for name in model.input}
