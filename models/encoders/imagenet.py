"""The colour statistics that encoders trained with PyTorch expect."""

import keras

_MEANS = (0.485, 0.456, 0.406)
_DEVIATIONS = (0.229, 0.224, 0.225)


def standardise_colours() -> keras.layers.Layer:
    """A layer from RGB in 0..255 to ImageNet's zero mean and unit variance in each channel."""
    return keras.layers.Rescaling(
        scale=[1 / (255 * deviation) for deviation in _DEVIATIONS],
        offset=[-mean / deviation for mean, deviation in zip(_MEANS, _DEVIATIONS, strict=True)],
        name="standardise_colours",
    )
