"""Deep CNN (Chen et al., EMBC 2015): four convolutions and two dense layers, on a crop of the disc."""

import keras
from keras import layers

from retinacast.layers.classifier_parts import ResponseNormalization
from retinacast.models.baselines.single_image import centred, from_latest_photograph
from retinacast.models.visits import hidden_head, one_photograph
from retinacast.settings import ForecasterSettings


def build(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """With a `cnn_width` of 96, the convolutions have 96, 256, 384 and 256 filters."""
    photograph, width = one_photograph(settings), settings.cnn_width
    maps = centred(photograph)
    first = (11, 4) if settings.image_size >= 128 else (7, 2)
    for filters, (window, stride) in ((width, first), (width * 8 // 3, (5, 1))):
        maps = layers.Conv2D(filters, window, stride, "same", activation="relu")(maps)
        maps = layers.MaxPooling2D(3, 2, "same")(ResponseNormalization()(maps))
    maps = layers.Conv2D(4 * width, 3, padding="same", activation="relu")(maps)
    maps = layers.Conv2D(width * 8 // 3, 3, padding="same", activation="relu", name="feature_map")(maps)
    features = layers.Dropout(settings.dropout)(layers.Flatten()(layers.MaxPooling2D(3, 2, "same")(maps)))
    return from_latest_photograph(photograph, hidden_head(features, settings), settings)
