"""Saving a run's model, and loading it."""

from pathlib import Path

import keras

from retinacast.errors import InputError
from retinacast.layers.freezing import UnfreezableModel
from retinacast.models.penalty import functional_model, penalty_of


def save_model(model: keras.Model, path: Path) -> None:
    """Save a twin that was never compiled, which keeps the optimiser and the user's loss out of the file."""
    functional_model(model.input, model.output, model.name, *penalty_of(model)).save(path)


def load_model(path: Path, l2: float = 0.0) -> keras.Model:
    """Load a `.keras` file in safe mode, which refuses any that carries code.

    `l2` is the penalty for a model that was saved as a plain functional one, and so without it.
    """
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras reports a malformed file with errors of every type.
        cause = (str(error).strip() or repr(error)).splitlines()[-1][:300]
        raise InputError(f"{path} is not a model that this release can load safely: {cause}") from error
    if isinstance(model, UnfreezableModel):
        return model
    return functional_model(model.input, model.output, model.name, l2)
