"""The networks of keras.applications, each behind its own preprocessing."""

import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import keras
import numpy as np

from retinacast.errors import DownloadError, InputError
from retinacast.models.encoders.colours import IMAGENET_DEVIATIONS, centre_colours, standardise_colours
from retinacast.settings.encoders import Application

PATIENCE_SECONDS = 15


def build_vgg(name: str, size: int, weights: str | None) -> keras.Model:
    """(batch, 224, 224, 3) -> (batch, 4096), the layer fc2. `name` is "VGG16" or "VGG19"."""
    file = f"{name.lower()}_weights_tf_dim_ordering_tf_kernels.h5, which includes the dense layers"
    classifier = _network(name, weights, file)
    images = keras.Input((size, size, 3), name="images")
    x = centre_colours(classifier)(images)
    for layer in classifier.layers[1:-1]:
        if layer.name == "flatten":
            x = keras.layers.Identity(name="feature_map")(x)
        x = layer(x)
    return keras.Model(images, x, name="image_encoder")


def build_application(application: Application, size: int, weights: str | None) -> keras.Model:
    """(batch, size, size, 3) -> (batch, channels), the mean of the network's last map."""
    file = f"the one that keras.applications.{application.name}(include_top=False) downloads or saves"
    network = _network(application.name, weights, file, include_top=False, input_shape=(size, size, 3))
    if weights and application.name.startswith("EfficientNetB"):
        _correct_variances(network)

    x = images = keras.Input((size, size, 3), name="images")
    match application.preprocessing:
        case "caffe":
            x = centre_colours(network)(x)
        case "torch":
            x = standardise_colours()(x)
        case "tf":
            x = standardise_colours([0.5] * 3, [0.5] * 3)(x)
    feature_map = keras.layers.Identity(name="feature_map")(network(x))
    features = keras.layers.GlobalAveragePooling2D(name="features")(feature_map)
    return keras.Model(images, features, name="image_encoder")


def _correct_variances(network: keras.Model) -> None:
    """EfficientNet's ImageNet files hold deviations as variances. Keras corrects only what it downloads."""
    layer = next(layer for layer in network.layers if isinstance(layer, keras.layers.Normalization))
    mean, variance, count = layer.get_weights()
    if np.allclose(variance, IMAGENET_DEVIATIONS):
        layer.set_weights([mean, variance**2, count])
        layer.finalize_state()


def _network(name: str, weights: str | None, file: str, **options: Any) -> keras.Model:
    application = getattr(keras.applications, name)
    if weights is None:
        return application(weights=None, **options)
    if weights:
        path = Path(weights).expanduser()
        if not path.is_file():
            raise InputError(f"{path} is not a file. {name} needs a weights file such as {file}.")
        try:
            with warnings.catch_warnings():  # Another network's file gives hundreds before its error.
                warnings.filterwarnings("ignore", "Skipping nested container")
                return application(weights=str(path), **options)
        except (OSError, ValueError, KeyError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{path} does not hold the weights of {name} ({cause}). Give a file such as {file}."
            ) from error
    try:
        # Keras draws its progress bar on standard output.
        with _limited_patience(), redirect_stdout(sys.stderr):
            return application(weights="imagenet", **options)
    except MemoryError:
        raise
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise DownloadError(
            f"Could not fetch the ImageNet weights of {name} ({error}). Try again when online, or choose "
            f"the encoder resnet18 or dinov2-small. Or fetch a weights file elsewhere ({file}) and give its "
            "path as the setting encoder_weights."
        ) from error


@contextmanager
def _limited_patience() -> Iterator[None]:
    """Keras's download has no timeout, and would wait for ever behind a firewall that doesn't answer."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
