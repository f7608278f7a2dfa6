"""An approximation of CoG-Net (Juneja et al., 2022), whose source we did not find: Xception on disc crops."""

from typing import Any

import keras
from keras import layers

from retinacast.layers.convolution import NormalizedConvolution
from retinacast.models.baselines.single_image import centred, from_latest_photograph, normalization
from retinacast.models.visits import hidden_head, one_photograph
from retinacast.settings import ForecasterSettings


def build(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """A `cnn_width` of 32 with eight `encoder_layers` has Xception's sizes, which Keras's can't vary."""

    def scaled(filters: int) -> int:
        return max(1, filters * settings.cnn_width // 32)

    def separable(maps: Any, *filters: int) -> Any:
        for count in filters:
            convolution = layers.SeparableConv2D(scaled(count), 3, padding="same", use_bias=False)
            maps = normalization()(convolution(layers.ReLU()(maps)))
        return maps

    def halved(maps: Any, *filters: int) -> Any:
        shortcut = NormalizedConvolution(scaled(filters[-1]), 1, 2)(maps)
        return layers.Add()([layers.MaxPooling2D(3, 2, "same")(separable(maps, *filters)), shortcut])

    photograph = one_photograph(settings)
    maps = NormalizedConvolution(scaled(32), 3, 2, relu=True)(centred(photograph))
    maps = NormalizedConvolution(scaled(64), 3, relu=True)(maps)
    for filters in (128, 256, 728):
        maps = halved(maps, filters, filters)
    for _ in range(settings.encoder_layers):
        maps = layers.Add()([separable(maps, 728, 728, 728), maps])
    maps = layers.ReLU(name="feature_map")(separable(halved(maps, 728, 1024), 1536, 2048))
    features = hidden_head(layers.GlobalAveragePooling2D()(maps), settings)
    return from_latest_photograph(photograph, features, settings)
