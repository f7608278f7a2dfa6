"""DeepGF (Li et al., MICCAI 2020): two multi-scale networks, then an LSTM that forgets with time."""

import keras
from keras import layers

from retinacast.layers.polar import PolarTransform
from retinacast.layers.time_lstm import OverVisits
from retinacast.models import visits
from retinacast.models.baselines.ag_cnn import attention_network
from retinacast.models.baselines.single_image import centred
from retinacast.settings.baselines import BaselineSettings


def build(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    inputs, own = visits.visit_inputs(settings), settings.image_encoder == "own"
    tokens = visits.image_tokens(
        inputs, settings, settings.d_model, pretrained, _encoder(settings) if own else None
    )
    lstm = OverVisits("variable-interval", settings.d_model, settings.time_unit_months, name="lstm")
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return visits.baseline(
        inputs, visits.risks_of_states(states, inputs, settings), settings, inputs["labels"]
    )


def _encoder(settings: BaselineSettings) -> keras.Model:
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
