"""The models that GLIM-Net is compared with: on the latest photograph, with an LSTM, and simple controls.

docs/forecasting.md says how each differs from its original. The paper has no controls.
"""

from typing import Any

import keras
from keras import layers

from retinacast.errors import InputError
from retinacast.layers.attention_maps import AttentionMap, GuidedClassifier
from retinacast.layers.baseline_parts import (
    CategoryAttention,
    GlobalAttention,
    InstancePooling,
    PolarTransform,
    ResponseNormalization,
    TwoHeads,
)
from retinacast.layers.image_embedding import NormalizedConvolution
from retinacast.layers.time_lstm import ConvolutionalDistancedLSTM, DistancedLSTM, OverVisits
from retinacast.layers.visit_embedding import LabelEmbedding
from retinacast.layers.visit_order import LatestLabel, VisitTimes
from retinacast.layers.vit import NORM_EPSILON, PatchTokens, VisionTransformerBlock
from retinacast.models import visits
from retinacast.settings import ForecasterSettings
from retinacast.settings.baselines import BaselineSettings


def attention_network(settings: ForecasterSettings) -> AttentionMap:
    """Eight residual blocks, or four in a narrow network."""
    return AttentionMap(settings.cnn_width, 2 if settings.cnn_width >= 32 else 1, name="attention_map")


def build_ag_cnn(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """AG-CNN (Li et al., CVPR 2019), without the ophthalmologists' maps that the original is fitted to."""
    photograph = visits.one_photograph(settings)
    image = centred(photograph)
    classifier = GuidedClassifier(
        settings.cnn_width, settings.head_width, settings.dropout, name="classifier"
    )
    return from_latest_photograph(photograph, classifier(image, attention_network(settings)(image)), settings)


def build_deep_cnn(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """Deep CNN (Chen et al., EMBC 2015): four convolutions and two dense layers, on a crop of the disc.

    With a `cnn_width` of 96, the convolutions have 96, 256, 384 and 256 filters.
    """
    photograph, width = visits.one_photograph(settings), settings.cnn_width
    maps = centred(photograph)
    first = (11, 4) if settings.image_size >= 128 else (7, 2)
    for filters, (window, stride) in ((width, first), (width * 8 // 3, (5, 1))):
        maps = layers.Conv2D(filters, window, stride, "same", activation="relu")(maps)
        maps = layers.MaxPooling2D(3, 2, "same")(ResponseNormalization()(maps))
    maps = layers.Conv2D(4 * width, 3, padding="same", activation="relu")(maps)
    maps = layers.Conv2D(width * 8 // 3, 3, padding="same", activation="relu", name="feature_map")(maps)
    features = layers.Dropout(settings.dropout)(layers.Flatten()(layers.MaxPooling2D(3, 2, "same")(maps)))
    return from_latest_photograph(photograph, visits.hidden_head(features, settings), settings)


def build_mil_vt(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """MIL-VT (Yu et al., MICCAI 2021): a vision transformer with a second head on its patches."""
    photograph, patch = visits.one_photograph(settings), 16 if settings.image_size >= 128 else 8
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
    photograph = visits.one_photograph(settings)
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

    photograph = visits.one_photograph(settings)
    maps = NormalizedConvolution(scaled(32), 3, 2, relu=True)(centred(photograph))
    maps = NormalizedConvolution(scaled(64), 3, relu=True)(maps)
    for filters in (128, 256, 728):
        maps = halved(maps, filters, filters)
    for _ in range(settings.encoder_layers):
        maps = layers.Add()([separable(maps, 728, 728, 728), maps])
    maps = layers.ReLU(name="feature_map")(separable(halved(maps, 728, 1024), 1536, 2048))
    features = visits.hidden_head(layers.GlobalAveragePooling2D()(maps), settings)
    return from_latest_photograph(photograph, features, settings)


def centred(photograph: Any) -> Any:
    """0..255 -> -1..1."""
    return layers.Rescaling(1 / 127.5, -1)(photograph)


def from_latest_photograph(
    photograph: Any, features: Any, settings: ForecasterSettings, logit: layers.Layer | None = None
) -> keras.Model:
    """The forecaster whose image encoder leads from the input `photograph` to `features`."""
    inputs, encoder = visits.visit_inputs(settings), keras.Model(photograph, features, name="image_encoder")
    tokens = visits.image_tokens(inputs, settings, settings.d_model, False, encoder, latest=True)
    risks = visits.risks_from(tokens, logit)
    return visits.baseline(inputs, risks, settings, inputs["months"], inputs["labels"])


def normalization() -> layers.BatchNormalization:
    """As GLIM-Net's: moving statistics that converge within a short training, taken over all devices."""
    return layers.BatchNormalization(momentum=0.9, synchronized=True)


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
        encoder = keras.Model(photograph, layers.Flatten()(centred(photograph)), name="image_encoder")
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
    tokens = layers.Concatenate(name="images_and_labels")([images, labels])
    lstm = OverVisits("time-modulated", settings.d_model, settings.time_unit_months, name="lstm")
    states = lstm(tokens, visits.elapsed_months(inputs), inputs["mask"])
    return _forecaster(states, inputs, settings)


def _forecaster(states: Any, inputs: dict[str, Any], settings: BaselineSettings, *unused: Any) -> keras.Model:
    """GLIM-Net's head on an LSTM's states (batch, visits, units)."""
    hidden = visits.hidden_head(states, settings)
    risks = visits.risks_from(hidden, shortcut=visits.covariate_logits(inputs, settings))
    return visits.baseline(inputs, risks, settings, *unused)


def always_negative(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    risks = layers.Rescaling(0.0, dtype="float32", name="risk")(inputs["mask"])
    return _blind(inputs, risks, settings, "months", "labels")


def carry_forward(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    return _blind(inputs, LatestLabel(name="risk")(inputs["labels"], inputs["mask"]), settings, "months")


def times_regression(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    inputs = visits.visit_inputs(settings)
    times = VisitTimes(name="visit_times")(visits.elapsed_months(inputs), inputs["mask"])
    logit = visits.logit_layer(visits.near_zero())
    return _blind(inputs, visits.risks_from(times, logit), settings, "labels")


def photograph_regression(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """Linear in the latest photograph's features and the covariates. An encoder that is not frozen learns."""
    inputs = visits.visit_inputs(settings)
    tokens = visits.image_tokens(inputs, settings, settings.d_model, pretrained, latest=True)
    logit = visits.logit_layer(visits.near_zero())
    risks = visits.risks_from(tokens, logit, visits.covariate_logits(inputs, settings))
    return visits.baseline(inputs, risks, settings, inputs["months"], inputs["labels"])


def _blind(inputs: dict[str, Any], risks: Any, settings: ForecasterSettings, *unused: str) -> keras.Model:
    """Every forecaster has an image embedding. This one's is the mean colour, which nothing reads."""
    photograph = visits.one_photograph(settings)
    encoder = keras.Model(photograph, layers.GlobalAveragePooling2D()(photograph), name="image_encoder")
    tokens = visits.image_tokens(inputs, settings, 3, False, encoder)
    return visits.baseline(inputs, risks, settings, tokens, *(inputs[name] for name in unused))
