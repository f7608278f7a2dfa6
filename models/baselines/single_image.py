"""Classifiers of photographs as forecasters: the next visit's label, from the latest photograph."""

from typing import Any

import keras
from keras import layers

from retinacast.errors import InputError
from retinacast.layers.attention_maps import AttentionMap, GuidedClassifier
from retinacast.layers.baseline_parts import (
    CategoryAttention,
    GlobalAttention,
    InstancePooling,
    ResponseNormalization,
    TwoHeads,
)
from retinacast.layers.image_embedding import NormalizedConvolution
from retinacast.layers.vit import NORM_EPSILON, PatchTokens, VisionTransformerBlock
from retinacast.models.visits import (
    baseline,
    hidden_head,
    image_tokens,
    one_photograph,
    risks_from,
    visit_inputs,
)
from retinacast.settings import ForecasterSettings


def attention_network(settings: ForecasterSettings) -> AttentionMap:
    """Eight residual blocks, or four in a narrow network."""
    return AttentionMap(settings.cnn_width, 2 if settings.cnn_width >= 32 else 1, name="attention_map")


def build_ag_cnn(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """AG-CNN (Li et al., CVPR 2019), without the ophthalmologists' maps that the original is fitted to."""
    photograph = one_photograph(settings)
    image = centred(photograph)
    classifier = GuidedClassifier(
        settings.cnn_width, settings.head_width, settings.dropout, name="classifier"
    )
    return from_latest_photograph(photograph, classifier(image, attention_network(settings)(image)), settings)


def build_deep_cnn(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """Deep CNN (Chen et al., EMBC 2015): four convolutions and two dense layers, on a crop of the disc.

    With a `cnn_width` of 96, the convolutions have 96, 256, 384 and 256 filters.
    """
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


def build_mil_vt(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """MIL-VT (Yu et al., MICCAI 2021): a vision transformer with a second head on its patches."""
    photograph, patch = one_photograph(settings), 16 if settings.image_size >= 128 else 8
    tokens = PatchTokens()(layers.Conv2D(settings.d_model, patch, patch, name="patches")(centred(photograph)))
    for n in range(1, settings.encoder_layers + 1):
        tokens = VisionTransformerBlock(settings.heads, name=f"block_{n}")(tokens)
    tokens = layers.LayerNormalization(epsilon=NORM_EPSILON)(tokens)
    features = InstancePooling(settings.head_width, settings.dropout, name="instance_pooling")(tokens)
    return from_latest_photograph(photograph, features, settings, TwoHeads(settings.d_model, name="logit"))


def build_cabnet(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """CABNet (He et al., IEEE Transactions on Medical Imaging, 2021): MobileNet and two attention blocks.

    A `cnn_width` of 32 is the whole MobileNet. Under 128 px its last halving is left out.
    """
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


def build_cog_net(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """An approximation of CoG-Net (Juneja et al., 2022), whose source we did not find: Xception on discs.

    A `cnn_width` of 32 with eight `encoder_layers` has Xception's sizes, which Keras's Xception can't vary.
    """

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
    """As GLIM-Net's: moving statistics that converge within a short training, taken over all devices."""
    return keras.layers.BatchNormalization(momentum=0.9, synchronized=True)
