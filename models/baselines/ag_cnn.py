"""AG-CNN (Li et al., CVPR 2019), without the ophthalmologists' maps that the original is also fitted to."""

import keras

from retinacast.layers.attention_maps import AttentionMap, GuidedClassifier
from retinacast.models.baselines.single_image import centred, from_latest_photograph
from retinacast.models.visits import one_photograph
from retinacast.settings import ForecasterSettings


def attention_network(settings: ForecasterSettings) -> AttentionMap:
    """Eight residual blocks, or four in a narrow network."""
    return AttentionMap(settings.cnn_width, 2 if settings.cnn_width >= 32 else 1, name="attention_map")


def build(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    photograph = one_photograph(settings)
    image = centred(photograph)
    classifier = GuidedClassifier(
        settings.cnn_width, settings.head_width, settings.dropout, name="classifier"
    )
    return from_latest_photograph(photograph, classifier(image, attention_network(settings)(image)), settings)
