"""Choosing TensorFlow's CPU kernels, which can be done only before it is imported."""

import os

from retinacast.settings import ForecasterSettings, Settings

_NARROW_CNN = 32


def choose_kernels(settings: Settings) -> None:
    """Leave oneDNN off for a narrow network that is trained from scratch, unless the user has chosen.

    It compiles each convolution anew for each number of photographs in a batch. That doubles the time of
    the `small` preset's steps, and is lost in those of a wide network.
    """
    if not isinstance(settings, ForecasterSettings):
        return
    if settings.image_encoder == "multiscale" and settings.cnn_width < _NARROW_CNN:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
