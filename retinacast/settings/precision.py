"""What the precision `auto` means on this machine. Until it is settled, it computes as float32 does."""

import os
from typing import TypeVar

from retinacast.hardware import has_fast_bfloat16, nvidia_gpus
from retinacast.settings.common import Settings
from retinacast.settings.encoders import APPLICATIONS, CUSTOM

S = TypeVar("S", bound=Settings)

# A narrower network spends its time outside the convolutions. Without pooling, half the width will do.
_LEAST_CNN_WIDTH = 32


def settled(settings: S, precision: str | None = None) -> S:
    """The settings with `auto` replaced by `precision`, or else by the one that suits this machine."""
    if settings.precision != "auto":
        return settings
    return settings.model_copy(update={"precision": precision or _advised(settings)})


def depends_on_machine(settings: Settings) -> bool:
    """Whether the precision is `auto`, and comes to bfloat16 on some machines."""
    left_to_us = settings.precision == "auto" and "mixed_precision" not in settings.model_fields_set
    return left_to_us and _gains(settings)


def _advised(settings: Settings) -> str:
    alone = not os.environ.get("TF_CONFIG")  # Its machines must agree, and their processors may differ.
    quicker = depends_on_machine(settings) and alone and has_fast_bfloat16() and not nvidia_gpus()
    return "bfloat16" if quicker else "float32"


def _gains(settings: Settings) -> bool:
    """A network of the user's, or of keras.applications, may have layers that bfloat16 spoils."""
    name = settings.image_encoder
    if settings.pretrained_encoder:
        return not (name == CUSTOM or name.endswith(".keras") or name in APPLICATIONS)
    least = _LEAST_CNN_WIDTH // 2 if getattr(settings, "stem_stride", None) == 1 else _LEAST_CNN_WIDTH
    return name == "multiscale" and getattr(settings, "cnn_width", 0) >= least
