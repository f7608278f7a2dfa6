"""ResNet-18 (He et al., 2016) from timm's weights, with batch normalisation folded into the convolutions."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from retinacast.models.encoders.colours import standardise_colours
from retinacast.models.hub import check_shapes, fetch_file, read_safetensors

_USUAL_WEIGHTS = "timm/resnet18.a1_in1k"
_NORM_EPSILON = 1e-5
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def build_resnet18(size: int, weights: str | None) -> keras.Model:
    """(batch, size, size, 3) -> (batch, 512), the mean of the last map."""
    path = None if weights is None else fetch_file(weights or _USUAL_WEIGHTS, "model.safetensors")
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
        _load(convolutions, path)
    return keras.Model(images, features, name="image_encoder")


def _norm_after(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")


def _load(convolutions: dict[str, keras.layers.Conv2D], path: Path) -> None:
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
