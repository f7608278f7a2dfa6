"""Functions that compose layers into functional models. Those named here are public."""

import retinacast.backend  # noqa: F401
from retinacast.models.gpt2 import load_gpt2
from retinacast.models.registry import build

__all__ = ["build", "load_gpt2"]
