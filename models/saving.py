"""Loading a saved model."""

from pathlib import Path

import keras

import retinacast.models.registry  # noqa: F401  (importing the builders registers every custom layer)
from retinacast.errors import InputError


def load_model(path: Path) -> keras.Model:
    """Load a `.keras` file in safe mode, which refuses any that carries code."""
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras reports a malformed file with errors of every type.
        cause = (str(error).strip() or repr(error)).splitlines()[-1][:300]
        raise InputError(f"{path} is not a model that this release can load safely: {cause}") from error
