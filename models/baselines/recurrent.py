"""The baselines that read an eye's history with an LSTM: DeepGF, DLSTM and tLSTM."""

from typing import Any

import keras
from keras import layers

from retinacast.layers.baseline_parts import PolarTransform
from retinacast.layers.time_lstm import ConvolutionalDistancedLSTM, DistancedLSTM, OverVisits
from retinacast.layers.visit_embedding import LabelEmbedding
from retinacast.models import visits
from retinacast.models.baselines.single_image import attention_network, centred
from retinacast.settings.baselines import BaselineSettings


def build_deepgf(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    """DeepGF (Li et al., MICCAI 2020): two multi-scale networks, then an LSTM that forgets with time."""
    inputs, own = visits.visit_inputs(settings), settings.image_encoder == "own"
    tokens = visits.image_tokens(
        inputs, settings, settings.d_model, pretrained, _deepgf_encoder(settings) if own else None
    )
    lstm = OverVisits("variable-interval", settings.d_model, settings.time_unit_months, name="lstm")
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return _forecaster(states, inputs, settings, inputs["labels"])


def _deepgf_encoder(settings: BaselineSettings) -> keras.Model:
    """`d_model` features of the picture under its attention map, and a quarter as many of its polar image.

    The view "whole" is not centred on a disc, so it has no polar image.
    """
    photograph = visits.one_photograph(settings)
    attended = layers.Multiply()([photograph, attention_network(settings)(centred(photograph))])
    features = visits.multiscale_network(settings, settings.d_model, name="attended_network")(attended)
    if settings.view != "whole":
        polar = visits.multiscale_network(settings, max(settings.d_model // 4, 1), name="polar_network")
        features = layers.Concatenate()([features, polar(PolarTransform()(photograph))])
    return keras.Model(photograph, features, name="image_encoder")


def build_dlstm(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    """DLSTM (Gao et al., Medical Image Analysis, 2020): on each photograph's features, or on its pixels.

    With the image encoder "own" it is convolutional, with `cnn_width` channels, as on Tumor-CIFAR.
    """
    inputs, encoder = visits.visit_inputs(settings), None
    lstm = DistancedLSTM(settings.d_model, settings.time_unit_months, name="lstm")
    if settings.image_encoder == "own":
        photograph = visits.one_photograph(settings)
        encoder = keras.Model(photograph, keras.layers.Flatten()(centred(photograph)), name="image_encoder")
        lstm = ConvolutionalDistancedLSTM(settings.cnn_width, settings.time_unit_months, name="lstm")
    tokens = visits.image_tokens(inputs, settings, settings.d_model, pretrained, encoder)
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return _forecaster(states, inputs, settings, inputs["labels"])


def build_tlstm(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    """tLSTM (Santeramo et al., 2018): an LSTM on each visit's features, label and elapsed time."""
    inputs = visits.visit_inputs(settings)
    images = visits.image_tokens(inputs, settings, settings.d_model, pretrained)
    # With a vector for each of the three values, "unknown" does not lie on a line with the other two.
    labels = LabelEmbedding(3, learned=True, name="label_embedding")(inputs["labels"], inputs["mask"])
    tokens = keras.layers.Concatenate(name="images_and_labels")([images, labels])
    lstm = OverVisits("time-modulated", settings.d_model, settings.time_unit_months, name="lstm")
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return _forecaster(states, inputs, settings)


def _forecaster(states: Any, inputs: dict[str, Any], settings: BaselineSettings, *unused: Any) -> keras.Model:
    """GLIM-Net's head on an LSTM's states (batch, visits, units)."""
    hidden = visits.hidden_head(states, settings)
    risks = visits.risks_from(hidden, shortcut=visits.covariate_logits(inputs, settings))
    return visits.baseline(inputs, risks, settings, *unused)
