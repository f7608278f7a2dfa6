"""Keras's summary of a model."""

import os
from typing import Any

from retinacast.console import stdout
from retinacast.settings import Settings, resolve

_WIDEST = 140


def summary(model: str, preset: str = "default", **settings: Any) -> None:
    """Print `model.summary()` without downloading any weights. Keyword arguments override settings."""
    print_summary(resolve(model, preset, **settings))


def print_summary(settings: Settings) -> None:
    from retinacast.models.registry import build_from  # A wrong setting should not wait for TensorFlow.

    model, columns = build_from(settings, pretrained=False), os.environ.get("COLUMNS")
    width = min(stdout.width, _WIDEST) if stdout.is_terminal else _WIDEST
    os.environ["COLUMNS"] = str(width)  # Keras cuts its table off at the console's width, even in a pipe.
    try:
        model.summary(line_length=width, positions=(0.34, 0.6, 0.71, 1.0))
    finally:
        del os.environ["COLUMNS"]
        if columns is not None:
            os.environ["COLUMNS"] = columns
