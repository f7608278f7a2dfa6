"""The controls that the paper lacks, as models of their own. Each report also fits them beside its model."""

from typing import Any

import keras

from retinacast.layers.visit_order import LatestLabel, VisitTimes
from retinacast.models import visits
from retinacast.settings import ForecasterSettings


def always_negative(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    risks = keras.layers.Rescaling(0.0, dtype="float32", name="risk")(inputs["mask"])
    return _blind(inputs, risks, settings, "months", "labels")


def carry_forward(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    return _blind(inputs, LatestLabel(name="risk")(inputs["labels"], inputs["mask"]), settings, "months")


def times_regression(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    times = VisitTimes(name="visit_times")(visits.elapsed_months(inputs), inputs["mask"])
    logit = visits.logit_layer(visits.near_zero())
    return _blind(inputs, visits.risks_from(times, logit), settings, "labels")


def photograph_regression(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """Linear in the latest photograph's features and the covariates. An encoder that is not frozen learns."""
    inputs = visits.visit_inputs(settings)
    tokens = visits.image_tokens(inputs, settings, settings.d_model, pretrained, latest=True)
    logit = visits.logit_layer(visits.near_zero())
    risks = visits.risks_from(tokens, logit, visits.covariate_logits(inputs, settings))
    return visits.baseline(inputs, risks, settings, inputs["months"], inputs["labels"])


def _blind(inputs: dict[str, Any], risks: Any, settings: ForecasterSettings, *unused: str) -> keras.Model:
    """Every forecaster has an image embedding. This one's is the mean colour, which nothing reads."""
    photograph = visits.one_photograph(settings)
    encoder = keras.Model(photograph, keras.layers.GlobalAveragePooling2D()(photograph), name="image_encoder")
    tokens = visits.image_tokens(inputs, settings, 3, False, encoder)
    return visits.baseline(inputs, risks, settings, tokens, *(inputs[name] for name in unused))
