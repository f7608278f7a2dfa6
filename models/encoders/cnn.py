"""Pretrained convolutional networks: those of keras.applications, and timm's ResNet-18 and VGG."""

import socket
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import keras
import numpy as np

from retinacast.errors import DownloadError, InputError
from retinacast.models.hub import check_shapes, fetch_file, read_safetensors
from retinacast.settings.encoders import Application

TIMEOUT_SECONDS = 15
_RESNET_WEIGHTS = "timm/resnet18.a1_in1k"
_NORM_EPSILON = 1e-5
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
IMAGENET_MEANS = (0.485, 0.456, 0.406)
IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)
_CAFFE_MEANS = (123.68, 116.779, 103.939)


def build_vgg(name: str, size: int, weights: str | None) -> keras.Model:
    """(batch, 224, 224, 3) -> (batch, 4096), the layer fc2. `name` is "VGG16" or "VGG19".

    `weights` is a file of Keras's, or a folder or hub name with timm's model.safetensors.
    """
    file = f"{name.lower()}_weights_tf_dim_ordering_tf_kernels.h5, which includes the dense layers"
    if weights and not weights.endswith((".h5", ".hdf5", ".keras")):
        path = fetch_file(weights, "model.safetensors")
        _load_vgg(classifier := _network(name, None, file), path)
        colours = standardise_colours()
    else:
        colours = centre_colours(classifier := _network(name, weights, file))
    x = colours(images := keras.Input((size, size, 3), name="images"))
    for layer in classifier.layers[1:-1]:
        if layer.name == "flatten":
            x = keras.layers.Identity(name="feature_map")(x)
        x = layer(x)
    return keras.Model(images, x, name="image_encoder")


def _load_vgg(classifier: keras.Model, path: Path) -> None:
    """timm numbers the convolutions, their ReLUs and the poolings, and has fc1 and fc2 as convolutions."""
    layers, number = {}, 0
    expected: dict[str, tuple[int, ...]] = {}
    for layer in classifier.layers[1:-1]:
        if layer.weights:
            name = f"features.{number}" if layer.kernel.ndim == 4 else f"pre_logits.{layer.name}"
            window = layer.kernel.shape[:-1] if layer.kernel.ndim == 4 else (1, 1, layer.kernel.shape[0])
            if layer.name == "fc1":
                window = classifier.get_layer("flatten").input.shape[1:]
            layers[name], filters = layer, layer.kernel.shape[-1]
            expected |= {f"{name}.weight": (filters, window[2], *window[:2]), f"{name}.bias": (filters,)}
        number += 2 if layer.weights else 1
    arrays = {name: array for name, array in read_safetensors(path).items() if not name.startswith("head.")}
    check_shapes(expected, arrays, path)
    for name, layer in layers.items():
        kernel = arrays[f"{name}.weight"].transpose(2, 3, 1, 0).reshape(layer.kernel.shape)
        layer.set_weights([kernel, arrays[f"{name}.bias"]])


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
    # Keras's download has no timeout, and would wait for ever behind a firewall that doesn't answer.
    timeout_before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        # Keras draws its progress bar on standard output.
        with redirect_stdout(sys.stderr):
            return application(weights="imagenet", **options)
    except MemoryError:
        raise
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise DownloadError(
            f"Could not fetch the ImageNet weights of {name} ({error}). Try again when online, or choose "
            f"the encoder resnet18 or dinov2-small. Or fetch a weights file elsewhere ({file}) and give its "
            "path as the setting encoder_weights."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout_before)


def build_resnet18(size: int, weights: str | None) -> keras.Model:
    """ResNet-18 (He et al., 2016) from timm's weights, with batch normalisation folded into the kernels.

    (batch, size, size, 3) -> (batch, 512), the mean of the last map.
    """
    path = None if weights is None else fetch_file(weights or _RESNET_WEIGHTS, "model.safetensors")
    convolutions: dict[str, keras.layers.Conv2D] = {}

    def convolve(x: Any, name: str, filters: int, kernel: int, stride: int, activation: str | None) -> Any:
        if stride > 1 and kernel > 1:
            # With a stride, Keras's "same" pads one side more than the other, and PyTorch doesn't.
            x = keras.layers.ZeroPadding2D(kernel // 2, name=f"{name}.pad".replace(".", "_"))(x)
        convolutions[name] = keras.layers.Conv2D(
            filters,
            kernel,
            stride,
            padding="same" if stride == 1 else "valid",
            activation=activation,
            kernel_initializer="zeros" if path else "glorot_uniform",
            name=name.replace(".", "_"),
        )
        return convolutions[name](x)

    images = keras.Input((size, size, 3), name="images")
    x = convolve(standardise_colours()(images), "conv1", 64, 7, 2, "relu")
    x = keras.layers.ZeroPadding2D(1, name="pool_pad")(x)
    x = keras.layers.MaxPooling2D(3, 2, name="pool")(x)
    for stage, filters in enumerate((64, 128, 256, 512), start=1):
        for block in range(2):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            shortcut = x if stride == 1 else convolve(x, f"{name}.downsample.0", filters, 1, stride, None)
            x = convolve(x, f"{name}.conv1", filters, 3, stride, "relu")
            x = convolve(x, f"{name}.conv2", filters, 3, 1, None)
            x = keras.layers.Add(name=f"layer{stage}_{block}_sum")([x, shortcut])
            x = keras.layers.ReLU(name="feature_map" if name == "layer4.1" else f"layer{stage}_{block}")(x)
    features = keras.layers.GlobalAveragePooling2D(name="features")(x)

    if path:
        _load_resnet(convolutions, path)
    return keras.Model(images, features, name="image_encoder")


def _norm_after(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")


def _load_resnet(convolutions: dict[str, keras.layers.Conv2D], path: Path) -> None:
    arrays = {
        name: array
        for name, array in read_safetensors(path).items()
        if not name.startswith("fc.") and not name.endswith(".num_batches_tracked")
    }
    expected: dict[str, tuple[int, ...]] = {}
    for name, layer in convolutions.items():
        rows, columns, channels, filters = layer.kernel.shape
        expected[f"{name}.weight"] = (filters, channels, rows, columns)
        expected |= {f"{_norm_after(name)}.{part}": (filters,) for part in _NORM_PARTS}
    check_shapes(expected, arrays, path)

    for name, layer in convolutions.items():
        gain, shift, mean, variance = (
            arrays[f"{_norm_after(name)}.{part}"].astype(np.float32) for part in _NORM_PARTS
        )
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        layer.set_weights([arrays[f"{name}.weight"].transpose(2, 3, 1, 0) * scale, shift - mean * scale])


def standardise_colours(
    means: Sequence[float] = IMAGENET_MEANS, deviations: Sequence[float] = IMAGENET_DEVIATIONS
) -> keras.layers.Layer:
    """A layer from RGB in 0..255 to (RGB / 255 - means) / deviations."""
    return keras.layers.Rescaling(
        scale=[1 / (255 * deviation) for deviation in deviations],
        offset=[-mean / deviation for mean, deviation in zip(means, deviations, strict=True)],
        name="standardise_colours",
    )


def centre_colours(network: keras.Model) -> keras.layers.Layer:
    """The layer to put before a network trained with Caffe, which this changes to read RGB and not BGR."""
    # Reversing the first kernel saves reversing every image.
    kernel = next(layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)).kernel
    kernel.assign(kernel.numpy()[:, :, ::-1])
    return keras.layers.Rescaling([1.0] * 3, [-mean for mean in _CAFFE_MEANS], name="centre_colours")
