"""DLSTM (Gao et al., Medical Image Analysis, 2020): on each photograph's features, or on its pixels."""

import keras

from retinacast.layers.distanced_lstm import ConvolutionalDistancedLSTM, DistancedLSTM
from retinacast.models import visits
from retinacast.models.baselines.single_image import centred
from retinacast.settings.baselines import BaselineSettings


def build(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    """With the image encoder "own" it is convolutional, with `cnn_width` channels, as on Tumor-CIFAR."""
    inputs, encoder = visits.visit_inputs(settings), None
    lstm = DistancedLSTM(settings.d_model, settings.time_unit_months, name="lstm")
    if settings.image_encoder == "own":
        photograph = visits.one_photograph(settings)
        encoder = keras.Model(photograph, keras.layers.Flatten()(centred(photograph)), name="image_encoder")
        lstm = ConvolutionalDistancedLSTM(settings.cnn_width, settings.time_unit_months, name="lstm")
    tokens = visits.image_tokens(inputs, settings, settings.d_model, pretrained, encoder)
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return visits.baseline(
        inputs, visits.risks_of_states(states, inputs, settings), settings, inputs["labels"]
    )
