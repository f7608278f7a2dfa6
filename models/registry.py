"""From a model's name to the function that builds it."""

from collections.abc import Callable
from typing import Any

import keras

from retinacast.models.baselines import (
    ag_cnn,
    cabnet,
    cog_net,
    controls,
    deep_cnn,
    deepgf,
    dlstm,
    mil_vt,
    tlstm,
)
from retinacast.models.captioner import build_captioner
from retinacast.models.glim import build_conditional_glim, build_glim
from retinacast.settings import Settings, resolve

BUILDERS: dict[str, Callable[..., keras.Model]] = {
    "glim": build_glim,
    "c-glim": build_conditional_glim,
    "captioner": build_captioner,
    "transformer": build_glim,
    "deepgf": deepgf.build,
    "dlstm": dlstm.build,
    "tlstm": tlstm.build,
    "ag-cnn": ag_cnn.build,
    "deep-cnn": deep_cnn.build,
    "mil-vt": mil_vt.build,
    "cabnet": cabnet.build,
    "cog-net": cog_net.build,
    "always-negative": controls.always_negative,
    "carry-forward": controls.carry_forward,
    "times-regression": controls.times_regression,
    "photograph-regression": controls.photograph_regression,
}


def build(name: str, preset: str = "default", **settings: Any) -> keras.Model:
    """A functional model, untrained but for its pretrained encoders. Keyword arguments override settings.

    The initial weights follow from the `seed` setting.
    """
    return build_from(resolve(name, preset, **settings))


def build_from(settings: Settings, pretrained: bool = True) -> keras.Model:
    """With `pretrained=False` nothing is downloaded, which suits only looking at the architecture."""
    keras.utils.set_random_seed(settings.seed)
    return BUILDERS[settings.model](settings, pretrained=pretrained)
