"""Frozen pretrained image encoders."""

from collections.abc import Callable
from functools import partial

import keras

from retinacast.errors import unknown_name
from retinacast.models.encoders.dinov2 import build_dinov2_small
from retinacast.models.encoders.resnet import build_resnet18
from retinacast.models.encoders.vgg import build_vgg
from retinacast.settings.common import PretrainedEncoder, require_image_size

__all__ = ["build_image_encoder"]

_BUILDERS: dict[str, Callable[[int, str | None], keras.Model]] = {
    "resnet18": build_resnet18,
    "dinov2-small": build_dinov2_small,
    "vgg16": partial(build_vgg, "VGG16"),
    "vgg19": partial(build_vgg, "VGG19"),
}


def build_image_encoder(name: PretrainedEncoder, size: int, weights: str | None = "") -> keras.Model:
    """A frozen model from (batch, size, size, 3) RGB in 0..255 to (batch, features).

    | name         | size             | features | usual weights                 |
    |--------------|------------------|----------|-------------------------------|
    | resnet18     | 32 or more       | 512      | timm/resnet18.a1_in1k         |
    | dinov2-small | a multiple of 14 | 768      | facebook/dinov2-small         |
    | vgg16, vgg19 | 224              | 4096     | keras.applications' ImageNet  |

    `weights` is "" for the usual ones, or else a folder or hub name with a model.safetensors (for VGG, a
    weights file). None leaves the model untrained and downloads nothing.

    The layer "feature_map" gives the (batch, rows, columns, channels) map for Grad-CAM.
    """
    if name not in _BUILDERS:
        raise unknown_name("image encoder", name, _BUILDERS)
    require_image_size(name, size)
    encoder = _BUILDERS[name](size, weights)
    encoder.trainable = False
    return encoder
