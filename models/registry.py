"""Every model by name, with its builder and its objective."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras

from retinacast.errors import InputError
from retinacast.models.baselines import controls, recurrent, single_image
from retinacast.models.captioner import build_captioner
from retinacast.models.ensemble import ensemble
from retinacast.models.glim import build_conditional_glim, build_glim, build_survival_glim
from retinacast.models.objectives import AtHorizon, ByHorizon, NextVisit, NextWord
from retinacast.settings import Settings, resolve


class Entry(NamedTuple):
    """A model's presets are under the same name in `settings.MODELS`, which is read without TensorFlow."""

    build: Callable[..., keras.Model]
    objective: Any = NextVisit()


REGISTRY = {
    "glim": Entry(build_glim),
    "c-glim": Entry(build_conditional_glim, AtHorizon()),
    "glim-survival": Entry(build_survival_glim, ByHorizon()),
    "captioner": Entry(build_captioner, NextWord()),
    "transformer": Entry(partial(build_glim, name="transformer")),
    "deepgf": Entry(recurrent.build_deepgf),
    "dlstm": Entry(recurrent.build_dlstm),
    "tlstm": Entry(recurrent.build_tlstm),
    "ag-cnn": Entry(single_image.build_ag_cnn),
    "deep-cnn": Entry(single_image.build_deep_cnn),
    "mil-vt": Entry(single_image.build_mil_vt),
    "cabnet": Entry(single_image.build_cabnet),
    "cog-net": Entry(single_image.build_cog_net),
    "always-negative": Entry(controls.always_negative),
    "carry-forward": Entry(controls.carry_forward),
    "times-regression": Entry(controls.times_regression),
    "photograph-regression": Entry(controls.photograph_regression),
}

# The settings that each living model was built or opened with, for `save_run`.
SETTINGS_OF: WeakKeyDictionary[keras.Model, Settings] = WeakKeyDictionary()


def build(name: str, preset: str = "default", *, adapt_to: Any = None, **settings: Any) -> keras.Model:
    """A functional model, untrained but for its pretrained encoders.

    Args:
        name: "glim", "c-glim", "glim-survival", "captioner" or a baseline.
        preset: the settings to start from.
        adapt_to: the `train` of `retinacast.datasets`. The model takes the settings that were given there,
            and its statistics from the training rows: the covariates' scales, a pretrained encoder's
            principal components, a captioner's vocabulary.
        settings: single settings to override. The first weights follow from `seed`.
    """
    if adapt_to is None:
        return build_from(resolve(name, preset, **settings))
    if (data := getattr(adapt_to, "source", None)) is None:
        raise InputError("adapt_to takes the `train` of retinacast.datasets, and no other split or data set.")
    return data.adapted_model(data.matching(resolve(name, preset, **{**data.overrides, **settings})))


def build_from(settings: Settings, pretrained: bool = True, **arguments: Any) -> keras.Model:
    """With `pretrained=False` nothing is downloaded, which suits only looking at the architecture."""
    with seeded(settings.seed):
        model = REGISTRY[settings.model].build(settings, pretrained=pretrained, **arguments)
        if (members := getattr(settings, "members", 1)) > 1:
            model = ensemble(model, members)
    SETTINGS_OF[model] = settings
    return model


def objective_of(settings: Settings) -> Any:
    return REGISTRY[settings.model].objective


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras seeds initialisers and dropout from Python's generator. The caller's state is put back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
