"""Functions that compose layers into functional models. Those named here are public.

Importing this package lets `keras.saving.load_model` find every layer and loss of ours.
"""

import retinacast.backend  # noqa: F401
from retinacast.models.base import SequenceModel
from retinacast.models.gpt2 import load_gpt2
from retinacast.models.inspection import time_parameters, visit_embeddings
from retinacast.models.registry import build
from retinacast.models.visits import visit_inputs, visit_tokens

__all__ = [
    "SequenceModel",
    "build",
    "load_gpt2",
    "time_parameters",
    "visit_embeddings",
    "visit_inputs",
    "visit_tokens",
]
