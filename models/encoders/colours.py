"""The scaling of colours that a pretrained encoder expects."""

from collections.abc import Sequence

import keras

IMAGENET_MEANS = (0.485, 0.456, 0.406)
IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)
_CAFFE_MEANS = (123.68, 116.779, 103.939)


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
