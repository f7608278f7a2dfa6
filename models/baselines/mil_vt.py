"""MIL-VT (Yu et al., MICCAI 2021): a vision transformer with a second head on its patches."""

import keras
from keras import layers

from retinacast.layers.classifier_parts import InstancePooling, TwoHeads
from retinacast.layers.vit import NORM_EPSILON, PatchTokens, VisionTransformerBlock
from retinacast.models.baselines.single_image import centred, from_latest_photograph
from retinacast.models.visits import one_photograph
from retinacast.settings import ForecasterSettings


def build(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    photograph, patch = one_photograph(settings), 16 if settings.image_size >= 128 else 8
    tokens = PatchTokens()(layers.Conv2D(settings.d_model, patch, patch, name="patches")(centred(photograph)))
    for n in range(1, settings.encoder_layers + 1):
        tokens = VisionTransformerBlock(settings.heads, name=f"block_{n}")(tokens)
    tokens = layers.LayerNormalization(epsilon=NORM_EPSILON)(tokens)
    features = InstancePooling(settings.head_width, settings.dropout, name="instance_pooling")(tokens)
    return from_latest_photograph(photograph, features, settings, TwoHeads(settings.d_model, name="logit"))
