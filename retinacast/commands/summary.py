"""Keras's summary of a model."""

from typing import Any

from retinacast.console import stdout
from retinacast.settings import Settings, resolve


def summary(model: str, preset: str = "default", **settings: Any) -> None:
    """Print `model.summary()` without downloading any weights. Keyword arguments override settings."""
    print_summary(resolve(model, preset, **settings))


def print_summary(settings: Settings) -> None:
    from retinacast.models.registry import build_from  # A wrong setting should not wait for TensorFlow.

    width = min(stdout.width, 140) if stdout.is_terminal else 140
    model = build_from(settings, pretrained=False)
    model.summary(line_length=width, positions=(0.34, 0.6, 0.71, 1.0), print_fn=None)
