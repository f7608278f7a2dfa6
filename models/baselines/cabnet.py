"""CABNet (He et al., IEEE Transactions on Medical Imaging, 2021): MobileNet and two attention blocks."""

import keras
from keras import layers

from retinacast.errors import InputError
from retinacast.layers.classifier_parts import CategoryAttention, GlobalAttention
from retinacast.models.baselines.single_image import centred, from_latest_photograph, normalization
from retinacast.models.visits import one_photograph
from retinacast.settings import ForecasterSettings


def build(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """A `cnn_width` of 32 is the whole MobileNet. Under 128 px its last halving is left out."""
    if settings.image_size < 32:
        raise InputError(f"cabnet needs an image_size of 32 or more, and got {settings.image_size}.")
    photograph = one_photograph(settings)
    backbone = keras.applications.MobileNet(
        photograph.shape[1:], alpha=settings.cnn_width / 32, include_top=False, weights=None
    )
    maps = centred(photograph)
    for layer in backbone.layers[1:]:
        maps = (normalization() if isinstance(layer, layers.BatchNormalization) else layer)(maps)
        if layer.name == "conv_pw_11_relu" and settings.image_size < 128:
            break
    maps = CategoryAttention(name="feature_map")(GlobalAttention(name="global_attention")(maps))
    return from_latest_photograph(photograph, layers.GlobalAveragePooling2D()(maps), settings)
