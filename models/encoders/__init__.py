"""Pretrained image encoders: ours, those of keras.applications and of the hub, and a researcher's own."""

from pathlib import Path
from typing import Any

import keras

from retinacast.errors import InputError
from retinacast.layers.base import set_trainable
from retinacast.models.encoders.cnn import build_application, build_resnet18, build_vgg
from retinacast.models.encoders.custom import build_from_file, build_from_model
from retinacast.models.encoders.fine_tuning import unfreeze_last_blocks
from retinacast.models.encoders.vit import build_vit
from retinacast.settings.encoders import APPLICATIONS, CUSTOM, check_image_encoder

__all__ = ["build_image_encoder", "pretrained_encoder", "unfreeze_last_blocks"]


def build_image_encoder(encoder: str | keras.Model, size: int, weights: str | None = "") -> keras.Model:
    """A frozen model from (batch, size, size, 3) RGB in 0..255 to (batch, features).

    `encoder` is any of those in docs/forecasting.md. A Keras model is copied, and is never changed.

    `weights` is "" for the encoder's usual ones, or else a folder or hub name with a model.safetensors (for
    keras.applications, a weights file). None downloads no weights, and leaves a named encoder untrained.

    The layer "feature_map", if there is one, gives the (batch, rows, columns, channels) map for Grad-CAM.
    """
    if isinstance(encoder, str) and not encoder.endswith(".keras"):
        built = _named(check_image_encoder(encoder, (), size), size, weights)
    elif weights:
        raise InputError("encoder_weights can't be used with a Keras model, which has its own weights.")
    elif isinstance(encoder, str):
        built = build_from_file(Path(encoder).expanduser(), size)
    elif isinstance(encoder, keras.Model):
        built = build_from_model(encoder, size)
    else:
        raise InputError(f"image_encoder must be a name or a keras.Model, and got {type(encoder).__name__}.")
    set_trainable(built, False)
    return built


def _named(name: str, size: int, weights: str | None) -> keras.Model:
    if name == CUSTOM:
        raise InputError(
            f"The image encoder '{CUSTOM}' stands for a Keras model that was given in Python. Give the model "
            "itself as image_encoder, or the path of a .keras file."
        )
    if name == "resnet18":
        return build_resnet18(size, weights)
    if name in ("vgg16", "vgg19"):
        return build_vgg(name.upper(), size, weights)
    if name in APPLICATIONS:
        return build_application(APPLICATIONS[name], size, weights)
    return build_vit(name, size, weights)


def pretrained_encoder(settings: Any, pretrained: bool = True) -> keras.Model:
    """Frozen but for its last `fine_tune_blocks`. Without `pretrained`, no weights are downloaded."""
    chosen = settings.image_encoder if settings.own_encoder is None else settings.own_encoder
    encoder = build_image_encoder(
        chosen, settings.image_size, settings.encoder_weights if pretrained else None
    )
    unfreeze_last_blocks(encoder, settings.fine_tune_blocks)
    return encoder
