"""Keras layers, one idea a file."""

import retinacast.backend  # noqa: F401
