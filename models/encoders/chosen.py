"""The pretrained image encoder that a model's settings choose."""

from typing import Any

import keras

from retinacast.models.encoders import build_image_encoder, unfreeze_last_blocks


def pretrained_encoder(settings: Any, pretrained: bool = True) -> keras.Model:
    """Frozen but for its last `fine_tune_blocks`. Without `pretrained`, no weights are downloaded."""
    chosen = settings.image_encoder if settings.own_encoder is None else settings.own_encoder
    encoder = build_image_encoder(
        chosen, settings.image_size, settings.encoder_weights if pretrained else None
    )
    unfreeze_last_blocks(encoder, settings.fine_tune_blocks)
    return encoder
