"""Fitting the outliner's heads to encoded views."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
from keras import ops
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from retinacast.console import remark
from retinacast.experiments.studies.outliner.augmentation import close_view, search_view, simulated
from retinacast.experiments.studies.outliner.features import Features, encode
from retinacast.experiments.studies.outliner.outlines import Outlined
from retinacast.experiments.studies.outliner.placing import placed_by
from retinacast.measuring.ellipses import Ellipse
from retinacast.measuring.views import MAP_TO_VIEW
from retinacast.models.outliner import (
    MAP_SIZE,
    build_finder,
    build_novelty,
    build_ratio_regression,
    build_tracer,
    join_heads,
    zone_weights,
)

_BATCH = 16
_SIMULATED_SHARE = 0.1
_RIDGE_PENALTY = 3.0
_MOST_COMPONENTS = 128


def fit_outliner(
    encoder: keras.Model,
    train: Sequence[Outlined],
    rounds: int,
    finder_epochs: int,
    tracer_epochs: int,
    cache: Path | None = None,
) -> keras.Model:
    """The joined heads, fitted on `train` and on a tenth as many simulated eyes."""
    made_up = simulated(math.ceil(_SIMULATED_SHARE * len(train)), np.random.default_rng(0))
    remark("Fitting the finder")
    placed = [eye for eye in train if eye.placed]
    finder = fit_finder(encode(encoder, [*placed, *made_up], search_view, rounds, cache), finder_epochs)

    remark("Fitting the tracer")
    eyes = [*placed_by(finder, encoder, train), *made_up]
    features = encode(encoder, eyes, close_view, rounds, cache)
    return join_heads(
        finder, fit_tracer(features, tracer_epochs), fit_regression(features), fit_novelty(features)
    )


def fit_finder(features: Features, epochs: int) -> keras.Model:
    maps = _target_maps(features.ellipses[:, :1])
    keras.utils.set_random_seed(0)
    finder = build_finder(*_moments(features))
    targets = {"map": maps, "present": (maps.max(axis=(1, 2)) > 0.5).astype(np.float32)}
    losses = {"map": _map_loss, "present": keras.losses.BinaryCrossentropy(from_logits=True)}
    _fit(finder, features, targets, losses, {"map": 1, "present": 0.1}, epochs)
    return finder


def fit_tracer(features: Features, epochs: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    tracer = build_tracer(*_moments(features))
    _fit(tracer, features, {"map": _target_maps(features.ellipses)}, {"map": _map_loss}, {"map": 1}, epochs)
    return tracer


def fit_regression(features: Features) -> keras.Model:
    """Ridge regression of the ratio on standardised features."""
    zones = zone_weights()
    pooled = np.stack(
        [(np.float32(each.reshape(len(zones), -1)).T @ zones).ravel() for each in features.patches]
    )
    mean, deviation = pooled.mean(axis=0), pooled.std(axis=0) + 1e-6
    ratios = features.ellipses[:, 1, 3] / features.ellipses[:, 0, 3]
    ridge = Ridge(_RIDGE_PENALTY * len(pooled)).fit((pooled - mean) / deviation, ratios)
    weights, regression = ridge.coef_ / deviation, build_ratio_regression()
    regression.get_layer("ratio").set_weights(
        [weights[:, None], np.array([ridge.intercept_ - mean @ weights])]
    )
    return regression


def fit_novelty(features: Features) -> keras.Model:
    """A distance that averages 1 over the training views."""
    pooled = features.patches.mean(axis=(1, 2), dtype=np.float64)
    mean, variance = pooled.mean(axis=0), pooled.var(axis=0) + 1e-9
    # With many components for few patients, every new patient would seem novel.
    components = min(_MOST_COMPONENTS, 2 * len(set(features.patients)))
    pca = PCA(components, svd_solver="covariance_eigh").fit((pooled - mean) / np.sqrt(variance))
    novelty = build_novelty(mean, variance * pca.noise_variance_ * len(mean), components)
    shares = 1 - pca.noise_variance_ / pca.explained_variance_
    novelty.get_layer("explained").set_weights([pca.components_.T * np.sqrt(shares)])
    return novelty


def _moments(features: Features) -> tuple[list[float], list[float]]:
    sample = features.patches[:: 1 + len(features.patches) // 400].astype(np.float32)
    return sample.mean(axis=(0, 1, 2)).tolist(), (sample.var(axis=(0, 1, 2)) + 1e-6).tolist()


def _target_maps(ellipses: np.ndarray) -> np.ndarray:
    """(views, count, 4) -> (views, MAP_SIZE, MAP_SIZE, count): the share of each cell that is inside."""
    to_map = np.linalg.inv(np.vstack([MAP_TO_VIEW, (0, 0, 1)]))[:2]

    def inside(values: np.ndarray) -> np.ndarray:
        ellipse = Ellipse(*values).moved(to_map)
        return np.clip(0.5 + (1 - ellipse.distance((MAP_SIZE, MAP_SIZE))) * ellipse.diameter / 2, 0, 1)

    return np.array([np.dstack([inside(values) for values in view]) for view in ellipses], np.float32)


def _map_loss(target: Any, logits: Any) -> Any:
    """Cross-entropy, and the Dice loss, under which a small disc counts as much as a large one."""
    found = ops.sigmoid(logits)
    overlap, total = ops.sum(target * found, axis=(1, 2)), ops.sum(target + found, axis=(1, 2))
    entropy = ops.mean(ops.binary_crossentropy(target, logits, from_logits=True), axis=(1, 2))
    return ops.mean(2 * entropy + 1 - (2 * overlap + 5) / (total + 5), axis=-1)


def _fit(
    model: keras.Model,
    features: Features,
    targets: Mapping[str, np.ndarray],
    losses: Mapping[str, Any],
    loss_weights: Mapping[str, float],
    epochs: int,
) -> None:
    count, rng = len(features.patches), np.random.default_rng(0)
    steps = math.ceil(count / _BATCH)

    def batches() -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        while True:
            for rows in np.resize(rng.permutation(count), (steps, _BATCH)):
                yield features.patches[rows], {name: values[rows] for name, values in targets.items()}

    rate = keras.optimizers.schedules.CosineDecay(
        1e-4, max(1, steps * epochs - steps // 2), warmup_target=3e-3, warmup_steps=steps // 2
    )
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.1), losses, loss_weights)
    model.fit(batches(), steps_per_epoch=steps, epochs=epochs, shuffle=False, verbose=2)
