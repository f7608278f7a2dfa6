"""Keras's summary of a model, or of a run's model."""

import os
import re
from pathlib import Path
from typing import Any
from unittest.mock import patch

from retinacast.console import say, stdout
from retinacast.errors import InputError
from retinacast.runs import Run
from retinacast.settings import MODELS, combine

_WIDEST = 140


def summary(
    model: str | Path | Run, preset: str | None = None, *, expand_nested: bool = False, **settings: Any
) -> None:
    """Print `model.summary()` for a model's name or a run. No weights are downloaded.

    `expand_nested` also lists the layers of the models within it. Other keywords override settings.
    """
    print_summary(model, preset, None, settings, expand_nested)


def print_summary(
    name: str | Path | Run, preset: str | None, config: Path | None, settings: dict[str, Any], expand: bool
) -> None:
    if isinstance(name, str) and (
        name in MODELS or not (Path(name).exists() or re.search(r"[/\\]|zip$", name))
    ):
        chosen = combine(name, preset, config, settings)

        from retinacast.models.registry import build_from  # A wrong setting should not wait for TensorFlow.

        model = build_from(chosen, pretrained=False)
    elif preset or config or settings:
        raise InputError("A run's model is built already, so it takes no preset or settings.")
    else:
        run = Run.open(name)
        model, chosen = run.model, run.settings
    if chosen.own_parts:  # Keras lists a block without the attention within it.
        say(chosen.full_name)
    width = min(stdout.width, _WIDEST) if stdout.is_terminal else _WIDEST
    # Keras cuts its table off at the console's width, even in a pipe.
    with patch.dict(os.environ, COLUMNS=str(width)):
        model.summary(line_length=width, positions=(0.34, 0.6, 0.71, 1.0), expand_nested=expand)
