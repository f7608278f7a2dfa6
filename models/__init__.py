"""Functions that compose layers into functional models."""

import retinacast.backend  # noqa: F401
