"""VGG16 and VGG19 (Simonyan and Zisserman, 2015) from keras.applications, up to the layer fc2."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import keras

from retinacast.errors import DownloadError, InputError
from retinacast.models import hub

_RGB_MEANS = (123.68, 116.779, 103.939)


def build_vgg(architecture: str, size: int, weights: str | None) -> keras.Model:
    """(batch, 224, 224, 3) -> (batch, 4096). `architecture` is "VGG16" or "VGG19"."""
    classifier = _classifier(architecture, weights)
    # The weights expect BGR. Reversing the first kernel saves reversing every image.
    first = classifier.get_layer("block1_conv1")
    kernel, bias = first.get_weights()
    first.set_weights([kernel[:, :, ::-1], bias])

    images = keras.Input((size, size, 3), name="images")
    x = keras.layers.Rescaling([1.0] * 3, [-mean for mean in _RGB_MEANS], name="centre_colours")(images)
    for layer in classifier.layers[1:-1]:
        if layer.name == "flatten":
            x = keras.layers.Identity(name="feature_map")(x)
        x = layer(x)
    return keras.Model(images, x, name="image_encoder")


def _classifier(architecture: str, weights: str | None) -> keras.Model:
    application = getattr(keras.applications, architecture)
    filename = f"{architecture.lower()}_weights_tf_dim_ordering_tf_kernels.h5"
    if weights is None:
        return application(weights=None)
    if weights:
        path = Path(weights).expanduser()
        if not path.is_file():
            raise InputError(f"{path} is not a file. {architecture} needs a weights file such as {filename}.")
        try:
            return application(weights=str(path))
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{path} does not hold the weights of {architecture} with its dense layers, as {filename} "
                f"does: {str(error).strip().partition(chr(10))[0]}"
            ) from error
    try:
        # Keras draws its progress bar on standard output.
        with _limited_patience(), redirect_stdout(sys.stderr):
            return application(weights="imagenet")
    except MemoryError:
        raise
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise DownloadError(
            f"Could not fetch the ImageNet weights of {architecture} ({error}). Try again when online, or "
            f"download {filename} elsewhere and give its path as the setting encoder_weights, or choose the "
            "encoder resnet18 or dinov2-small."
        ) from error


@contextmanager
def _limited_patience() -> Iterator[None]:
    """Keras's download has no timeout, and would wait for ever behind a firewall that doesn't answer."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(hub.PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
