"""Import TensorFlow and Keras, configured and without their start-up messages.

Outside `layers` and `models`, import them from here. Set TF_CPP_MIN_LOG_LEVEL=0 to see the messages.
"""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow leaves oneDNN off on AMD processors, where it saves about 30% of a training step.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# oneDNN compiles each convolution for each number of photographs in a batch, and would forget most of them.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
# Otherwise the first process to touch a GPU takes all its memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


@contextmanager
def _stderr_captured() -> Iterator[None]:
    """Hide what native code writes before it reads its log level, unless the import fails."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except Exception:
            captured.seek(0)
            os.write(screen, captured.read())
            raise
        finally:
            os.dup2(screen, 2)
            os.close(screen)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A tenth of the import would go to searching for garbage among objects that are all kept."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
with _collector_paused(), _stderr_captured() if _quiet else nullcontext():
    import keras  # noqa: F401
    import tensorflow as tf
    from keras import ops  # noqa: F401

    tf.config.list_physical_devices()  # The search for a GPU has messages of its own.
if _quiet:
    tf.get_logger().setLevel(logging.ERROR)
