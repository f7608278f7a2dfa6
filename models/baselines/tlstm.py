"""tLSTM (Santeramo et al., 2018): an LSTM on each photograph's features, its label and the time elapsed."""

import keras

from retinacast.layers.time_lstm import OverVisits
from retinacast.layers.visit_embedding import LabelEmbedding
from retinacast.models import visits
from retinacast.settings.baselines import BaselineSettings


def build(settings: BaselineSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    images = visits.image_tokens(inputs, settings, settings.d_model, pretrained)
    # With a vector for each of the three values, "unknown" does not lie on a line with the other two.
    labels = LabelEmbedding(3, learned=True, name="label_embedding")(inputs["labels"], inputs["mask"])
    tokens = keras.layers.Concatenate(name="images_and_labels")([images, labels])
    lstm = OverVisits("time-modulated", settings.d_model, settings.time_unit_months, name="lstm")
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return visits.baseline(inputs, visits.risks_of_states(states, inputs, settings), settings)
