"""A classifier of photographs as a forecaster: the next visit's label, from the latest photograph."""

from typing import Any

import keras

from retinacast.models.visits import baseline, image_tokens, risks_from, visit_inputs
from retinacast.settings import ForecasterSettings


def centred(photograph: Any) -> Any:
    """0..255 -> -1..1."""
    return keras.layers.Rescaling(1 / 127.5, -1)(photograph)


def from_latest_photograph(
    photograph: Any, features: Any, settings: ForecasterSettings, logit: keras.layers.Layer | None = None
) -> keras.Model:
    """The forecaster whose image encoder leads from the input `photograph` to `features`."""
    inputs, encoder = visit_inputs(settings), keras.Model(photograph, features, name="image_encoder")
    tokens = image_tokens(inputs, settings, settings.d_model, False, encoder, latest=True)
    risks = risks_from(tokens, logit)
    return baseline(inputs, risks, settings, inputs["months"], inputs["labels"])


def normalization() -> keras.layers.BatchNormalization:
    """As GLIM-Net's: moving statistics that settle within a short training, taken over all devices."""
    return keras.layers.BatchNormalization(momentum=0.9, synchronized=True)
