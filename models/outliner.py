"""The outliner: small heads on the first half of frozen DINOv2-small, which find and outline disc and cup.

The finder is a head like the tracer, with one map. It ships fitted, and is described in the model card.
"""

from collections.abc import Mapping, Sequence

import keras
import numpy as np

from retinacast.models.encoders import build_image_encoder

VIEW_SIZE = 154
# How far a close view reaches to each side of the disc's centre, in disc diameters.
CLOSE_REACH = 0.6
MAP_SIZE = 44

# Weights (or one number for all of them), and a bias.
Linear = tuple[np.ndarray | float, float]

_SIDE, _BLOCKS, _WIDTH, _ZONES = VIEW_SIZE // 14, (3, 5), 48, 6
PATCHES_SHAPE = (_SIDE, _SIDE, 384 * len(_BLOCKS))


def build_patch_encoder() -> keras.Model:
    """(batch, VIEW_SIZE, VIEW_SIZE, 3) RGB in 0..255 -> (batch, *PATCHES_SHAPE).

    It stops after the sixth of the twelve blocks, which halves the cost.
    """
    encoder = build_image_encoder("dinov2-small", VIEW_SIZE, "")
    tokens = [
        keras.layers.LayerNormalization(center=False, scale=False)(encoder.get_layer(f"block_{index}").output)
        for index in _BLOCKS
    ]
    patches = keras.layers.Cropping1D((1, 0))(keras.layers.Concatenate()(tokens))
    return keras.Model(encoder.input, keras.layers.Reshape(PATCHES_SHAPE)(patches), name="patch_encoder")


def build_tracer(mean: list[float], variance: list[float], name: str) -> keras.Model:
    """The patches of a close view -> logits (batch, MAP_SIZE, MAP_SIZE, 2) of the disc and the cup.

    `mean` and `variance` are those of each of the patches' channels in the training set.
    """
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    scaled = keras.layers.Normalization(mean=mean, variance=variance)(patches)
    hidden = keras.layers.Dense(_WIDTH)(keras.layers.SpatialDropout2D(0.2)(scaled))
    for _ in range(3):
        near = keras.layers.DepthwiseConv2D(3, padding="same")(hidden)
        everywhere = keras.layers.Dense(_WIDTH)(keras.layers.GlobalAveragePooling2D(keepdims=True)(hidden))
        wide = keras.layers.Dense(2 * _WIDTH, "relu")(keras.layers.Add()([near, everywhere]))
        hidden = keras.layers.Add()([hidden, keras.layers.Dense(_WIDTH, kernel_initializer="zeros")(wide)])
    hidden = keras.layers.Dense(_WIDTH, "relu")(hidden)

    # Each patch gives its own square of each map: a sub-pixel convolution.
    cells = MAP_SIZE // _SIDE
    squares = keras.layers.Dense(cells * cells * 2)(hidden)
    squares = keras.layers.Reshape((_SIDE, _SIDE, cells, cells * 2))(squares)
    rows = keras.layers.Permute((1, 3, 2, 4))(squares)
    return keras.Model(patches, keras.layers.Reshape((MAP_SIZE, MAP_SIZE, 2), name="map")(rows), name=name)


def zone_weights() -> np.ndarray:
    """(patches, zones): averages over rings around the view's centre, above and below it or to its sides."""
    down, across = (np.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5) / _SIDE * 2 - 1
    radius = np.hypot(across, down) * 2 * CLOSE_REACH  # In disc radii.
    upright = (down**2 + 1e-6) / (across**2 + down**2 + 2e-6)
    rings = [np.exp(-(((radius - middle) / 0.2) ** 2)) for middle in (0.15, 0.5, 0.8, 1.2)]
    zones = np.column_stack(
        [rings[0], rings[3], *(r * side for r in rings[1:3] for side in (upright, 1 - upright))]
    )
    return (zones / zones.sum(axis=0)).astype(np.float32)


def join_outliner(tracers: Sequence[keras.Model], linear: Mapping[str, Linear]) -> keras.Model:
    """What is saved: the patches of a close view -> "outlines", the tracers' mean probabilities.

    Each of `linear` gives a further output (batch, 1), which is linear in the zones' mean features.
    """
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    # Fresh wrappers, so that no optimiser's state is saved.
    logits = [keras.Model(each.input, each.output, name=each.name)(patches) for each in tracers]
    maps = [keras.layers.Activation("sigmoid")(each) for each in logits]
    outputs = {"outlines": keras.layers.Average()(maps) if len(maps) > 1 else maps[0]}

    channels = keras.layers.Permute((2, 1))(keras.layers.Reshape((_SIDE**2, -1))(patches))
    zones = keras.layers.Dense(_ZONES, use_bias=False, name="zones")
    pooled = keras.layers.Flatten()(zones(channels))
    zones.set_weights([zone_weights()])
    for name, (weights, bias) in linear.items():
        layer = keras.layers.Dense(1, name=name)
        outputs[name] = layer(pooled)
        layer.set_weights([np.broadcast_to(weights, pooled.shape[1:])[:, None], np.array([bias])])
    return keras.Model(patches, outputs, name="outliner")
