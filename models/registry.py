"""Every model by name, with its builder."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import keras

from retinacast.errors import InputError
from retinacast.models import baselines
from retinacast.models.captioner import build_captioner
from retinacast.models.ensemble import ensemble
from retinacast.models.glim import build_conditional_glim, build_glim, build_survival_glim
from retinacast.models.own import blamed_on, build_own
from retinacast.models.statistics import Statistics, adapt_captioner, adapt_forecaster
from retinacast.settings import Settings, resolve

# A model's presets are under the same name in `settings.MODELS`, which is read without TensorFlow.
REGISTRY: dict[str, Callable[..., keras.Model]] = {
    "glim": build_glim,
    "c-glim": build_conditional_glim,
    "glim-survival": build_survival_glim,
    "captioner": build_captioner,
    "transformer": partial(build_glim, name="transformer"),
    "deepgf": baselines.build_deepgf,
    "dlstm": baselines.build_dlstm,
    "tlstm": baselines.build_tlstm,
    "ag-cnn": baselines.build_ag_cnn,
    "deep-cnn": baselines.build_deep_cnn,
    "mil-vt": baselines.build_mil_vt,
    "cabnet": baselines.build_cabnet,
    "cog-net": baselines.build_cog_net,
    "always-negative": baselines.always_negative,
    "carry-forward": baselines.carry_forward,
    "times-regression": baselines.times_regression,
    "photograph-regression": baselines.photograph_regression,
}
_ADAPT: dict[str, Callable[..., None]] = {"forecasting": adapt_forecaster, "captioning": adapt_captioner}

# The settings that each living model was built or opened with, for `save_run`.
SETTINGS_OF: WeakKeyDictionary[keras.Model, Settings] = WeakKeyDictionary()


def build(name: str, preset: str = "default", *, adapt_to: Any = None, **settings: Any) -> keras.Model:
    """A functional model, untrained but for its pretrained encoders.

    Args:
        name: "glim", "c-glim", "glim-survival", "captioner", a baseline, or the import path of your own
            builder, such as "variants:build_gru".
        preset: the settings to start from.
        adapt_to: the `train` of `retinacast.datasets`. The model takes the settings that were given there,
            and its statistics from the training rows: the covariates' scales, a pretrained encoder's
            principal components, a captioner's vocabulary.
        settings: single settings to override. The first weights follow from `seed`.
    """
    if adapt_to is None:
        return build_from(resolve(name, preset, **settings))
    if (statistics := getattr(adapt_to, "statistics", None)) is None:
        raise InputError("adapt_to takes the `train` of retinacast.datasets, and no other split or data set.")
    chosen = resolve(name, preset, **{**statistics.overrides, **settings})
    chosen.require_suiting(statistics.settings)
    return build_from(chosen, statistics=statistics)


def build_from(
    settings: Settings, pretrained: bool = True, statistics: Statistics | None = None
) -> keras.Model:
    """With `pretrained=False` nothing is downloaded, which suits only looking at the architecture."""
    builder = REGISTRY.get(settings.model, build_own)
    in_effect = settings.model_copy(update=statistics.forced) if statistics else settings
    own = settings.full_name if settings.own_parts else ""
    with seeded(settings.seed), blamed_on(own, "layers that take the arguments of ours"):
        model = builder(in_effect, pretrained=pretrained, **(statistics.arguments if statistics else {}))
        if (members := getattr(settings, "members", 1)) > 1:
            model = ensemble(model, members)
    if statistics:
        _ADAPT[settings.task](model, in_effect, statistics)
    SETTINGS_OF[model] = settings
    return model


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras seeds initialisers and dropout from Python's generator. The caller's state is put back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
