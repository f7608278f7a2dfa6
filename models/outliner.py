"""The outliner: small heads on the first half of frozen DINOv2-small, which find and outline disc and cup."""

from typing import Any

import keras
import numpy as np

from retinacast.models.encoders import build_image_encoder

VIEW_SIZE = 154
# How far a close view reaches to each side of the disc's centre, in disc diameters.
CLOSE_REACH = 0.6
MAP_SIZE = 44

_SIDE, _BLOCKS, _WIDTH = VIEW_SIZE // 14, (3, 5), 48
PATCHES_SHAPE = (_SIDE, _SIDE, 384 * len(_BLOCKS))


def build_patch_encoder(weights: str | None = "") -> keras.Model:
    """(batch, VIEW_SIZE, VIEW_SIZE, 3) RGB in 0..255 -> (batch, *PATCHES_SHAPE).

    It stops after the sixth of the twelve blocks, which halves the cost.
    """
    encoder = build_image_encoder("dinov2-small", VIEW_SIZE, weights)
    tokens = [
        keras.layers.LayerNormalization(center=False, scale=False)(encoder.get_layer(f"block_{index}").output)
        for index in _BLOCKS
    ]
    patches = keras.layers.Cropping1D((1, 0))(keras.layers.Concatenate()(tokens))
    return keras.Model(encoder.input, keras.layers.Reshape(PATCHES_SHAPE)(patches), name="patch_encoder")


def build_finder(mean: Any = 0.0, variance: Any = 1.0) -> keras.Model:
    """Patches -> logits: "map" (batch, MAP_SIZE, MAP_SIZE, 1) of the disc, and "present" (batch, 1).

    `mean` and `variance` are those of each of the patches' channels in the training set.
    """
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    hidden = _trunk(patches, mean, variance)
    present = keras.layers.Dense(1, name="present")(keras.layers.GlobalMaxPooling2D()(hidden))
    return keras.Model(patches, {"map": _maps(hidden, 1), "present": present}, name="finder")


def build_tracer(mean: Any = 0.0, variance: Any = 1.0) -> keras.Model:
    """The patches of a close view -> logits "map" (batch, MAP_SIZE, MAP_SIZE, 2) of the disc and the cup."""
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    return keras.Model(patches, {"map": _maps(_trunk(patches, mean, variance), 2)}, name="tracer")


def zone_weights() -> np.ndarray:
    """(patches, zones): averages over rings round the view's centre, above and below it or to its sides."""
    down, across = (np.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5) / _SIDE * 2 - 1
    radius = np.hypot(across, down) * 2 * CLOSE_REACH  # In disc radii.
    upright = (down**2 + 1e-6) / (across**2 + down**2 + 2e-6)
    rings = [np.exp(-(((radius - middle) / 0.2) ** 2)) for middle in (0.15, 0.5, 0.8, 1.2)]
    zones = np.column_stack(
        [rings[0], rings[3], *(r * side for r in rings[1:3] for side in (upright, 1 - upright))]
    )
    return (zones / zones.sum(axis=0)).astype(np.float32)


def build_ratio_regression() -> keras.Model:
    """The patches of a close view -> (batch, 1): the ratio, linear in the zones' mean features."""
    patches, weights = keras.Input(PATCHES_SHAPE, name="patches"), zone_weights()
    channels = keras.layers.Permute((2, 1))(keras.layers.Reshape((_SIDE**2, -1))(patches))
    zones = keras.layers.Dense(weights.shape[1], use_bias=False, trainable=False, name="zones")
    pooled = keras.layers.Flatten(name="pooled")(zones(channels))
    zones.set_weights([weights])
    return keras.Model(patches, keras.layers.Dense(1, name="ratio")(pooled), name="ratio_regression")


def build_novelty(mean: np.ndarray, variance: np.ndarray, components: int) -> keras.Model:
    """The patches of a close view -> (batch, 1): its squared Mahalanobis distance from the training views.

    Under probabilistic PCA, that is a squared length less the part of it that the components explain.
    """
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    pooled = keras.layers.GlobalAveragePooling2D()(patches)
    scaled = keras.layers.Normalization(mean=mean.tolist(), variance=variance.tolist())(pooled)
    explained = keras.layers.Dense(components, use_bias=False, name="explained")(scaled)
    lengths = [keras.layers.Dot(axes=1)([each, each]) for each in (scaled, explained)]
    return keras.Model(patches, keras.layers.Subtract()(lengths), name="novelty")


def join_heads(
    finder: keras.Model, tracer: keras.Model, regression: keras.Model, novelty: keras.Model
) -> keras.Model:
    """What is saved: patches -> probabilities "map", "present" and "outlines", then "ratio" and "novelty"."""
    patches = keras.Input(PATCHES_SHAPE, name="patches")
    # Fresh wrappers, so that no optimiser's state is saved.
    finder, tracer = (keras.Model(head.input, head.output, name=head.name) for head in (finder, tracer))
    logits = finder(patches) | {"outlines": tracer(patches)["map"]}
    outputs = {name: keras.layers.Activation("sigmoid", name=name)(each) for name, each in logits.items()}
    outputs |= {"ratio": regression(patches), "novelty": novelty(patches)}
    return keras.Model(patches, outputs, name="outliner")


def _trunk(patches: Any, mean: Any, variance: Any) -> Any:
    scaled = keras.layers.Normalization(mean=mean, variance=variance)(patches)
    hidden = keras.layers.Dense(_WIDTH)(keras.layers.SpatialDropout2D(0.2)(scaled))
    for _ in range(3):
        near = keras.layers.DepthwiseConv2D(3, padding="same")(hidden)
        everywhere = keras.layers.Dense(_WIDTH)(keras.layers.GlobalAveragePooling2D(keepdims=True)(hidden))
        wide = keras.layers.Dense(2 * _WIDTH, "relu")(keras.layers.Add()([near, everywhere]))
        hidden = keras.layers.Add()([hidden, keras.layers.Dense(_WIDTH, kernel_initializer="zeros")(wide)])
    return keras.layers.Dense(_WIDTH, "relu")(hidden)


def _maps(hidden: Any, count: int) -> Any:
    """Each patch gives its own square of each map: a sub-pixel convolution."""
    cells = MAP_SIZE // _SIDE
    squares = keras.layers.Dense(cells * cells * count)(hidden)
    squares = keras.layers.Reshape((_SIDE, _SIDE, cells, cells * count))(squares)
    rows = keras.layers.Permute((1, 3, 2, 4))(squares)
    return keras.layers.Reshape((MAP_SIZE, MAP_SIZE, count), name="map")(rows)
