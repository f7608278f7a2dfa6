"""Fitting the tracers and the linear outputs to augmented views, and calibrating the ratio."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from retinacast.backend import keras, ops
from retinacast.console import remark, track
from retinacast.data.photographs.views import Window
from retinacast.experiments.studies.outliner import augmentation
from retinacast.experiments.studies.outliner.outlines import Outlined, ratio_of, with_ratio
from retinacast.experiments.studies.outliner.scoring import measure_pixels
from retinacast.measuring.outliner import Outliner, search
from retinacast.models.outliner import (
    MAP_SIZE,
    PATCHES_SHAPE,
    VIEW_SIZE,
    Linear,
    build_tracer,
    join_outliner,
    zone_weights,
)

Draw = Callable[[Outlined, np.random.Generator], augmentation.View]

_BATCH = 16
_SIMULATED_SHARE = 0.1
# However few its photographs, the second clinic gets this many views for each of the first clinic's.
_SECOND_CLINIC_WEIGHT = 0.6
# The share of views that lie on their side, and the share that are swollen.
_SPOILT_SHARE = 0.1
_RIDGE_PENALTY, _LOGISTIC_C = 2000, 0.003
_COVERAGE = 0.9
_FEWEST_TO_CALIBRATE = 30


@dataclass(frozen=True)
class Fitted:
    """`members[k]` has not seen the second clinic's `folds[k]`, and `model` is the mean of the members."""

    model: keras.Model
    members: list[keras.Model]
    folds: list[list[Outlined]]


def fit_outliner(
    finder: Outliner,
    train: Sequence[Outlined],
    validation: Sequence[Outlined],
    second_clinic: Sequence[Outlined],
    *,
    offset: float,
    folds: int,
    views: int,
    steps: int,
) -> Fitted:
    """`offset` is how much larger the second clinic's readers draw the ratio. Each clinic moves by half."""
    patients = sorted({eye.patient for eye in second_clinic})
    parts = [[eye for eye in second_clinic if eye.patient in patients[k::folds]] for k in range(folds)]
    parts, half = (parts, offset / 2) if second_clinic else ([[]], 0)
    made_up = augmentation.simulated(math.ceil(_SIMULATED_SHARE * len(train)), np.random.default_rng(0))
    more = math.ceil(_SECOND_CLINIC_WEIGHT * views * len(train) / max(len(second_clinic), 1))
    work = [(eye, views, -1) for eye in (*_on_one_scale(_placed(finder, train), half), *made_up)]
    work += [(eye, more, k) for k, part in enumerate(parts) for eye in _on_one_scale(part, -half)]

    patches, pooled, outlines = _encode(finder, work, augmentation.close_view)
    fold_of = np.repeat([fold for *_, fold in work], [count for _, count, _ in work])
    fewer = [(eye, math.ceil(_SPOILT_SHARE * count), fold) for eye, count, fold in work]
    spoilt = {"turned": augmentation.turned_view, "swollen": augmentation.swollen_view}
    checks = {name: _fit_check(pooled, _encode(finder, fewer, draw)[1]) for name, draw in spoilt.items()}

    maps, tracers, ratios = np.stack([_maps_of(each) for each in outlines]), [], []
    for fold in range(len(parts)):
        remark(f"Fitting tracer {fold + 1} of {len(parts)}")
        rows = np.flatnonzero(fold_of != fold)
        tracers.append(_fit_tracer(patches, maps, rows, steps, seed=fold))
        ratios.append(_fit_linear(Ridge(_RIDGE_PENALTY), pooled[rows], ratio_of(outlines[rows])))
    weights, biases = zip(*ratios, strict=True)
    mean_ratio = np.mean(weights, axis=0), float(np.mean(biases))

    def joined(constants: dict[str, float]) -> Fitted:
        shared = checks | {name: (0.0, value) for name, value in constants.items()}
        members = [
            join_outliner([tracer], shared | {"ratio": own})
            for tracer, own in zip(tracers, ratios, strict=True)
        ]
        return Fitted(join_outliner(tracers, shared | {"ratio": mean_ratio}), members, parts)

    raw, held_out = joined({}), []
    for model, eyes in zip((raw.model, *raw.members), (validation, *parts), strict=True):
        outliner = finder.with_tracer(model)
        found = (measure_pixels(outliner, eye.pixels).vcdr for eye in eyes)
        held_out += [(eye, ratio) for eye, ratio in zip(eyes, found, strict=True) if ratio is not None]
    return joined(calibration(held_out))


def calibration(held_out: Sequence[tuple[Outlined, float]]) -> dict[str, float]:
    """The line that gives measured ratios the readers' mean and spread, and the interval around it.

    A fitted model draws every cup towards the average, and the slope undoes that. Spread is taken within
    each clinic, so that the readers' offset is no part of it. Clinics count alike for the interval.
    """
    if len(held_out) < _FEWEST_TO_CALIBRATE:
        remark(
            f"Note: the ratio gets no interval, since that takes {_FEWEST_TO_CALIBRATE} held-out photographs."
        )
        return {}
    pairs = np.array([(eye.vcdr, ratio) for eye, ratio in held_out])
    clinics = np.array([eye.clinic for eye, _ in held_out])
    centred = np.concatenate(
        [pairs[clinics == name] - pairs[clinics == name].mean(axis=0) for name in np.unique(clinics)]
    )
    slope = centred[:, 0].std() / centred[:, 1].std()
    intercept = pairs[:, 0].mean() - slope * pairs[:, 1].mean()
    errors, weights = np.array(
        [
            (abs(reading - intercept - slope * ratio), 1 / len(eye.readings) / np.sum(clinics == eye.clinic))
            for eye, ratio in held_out
            for reading in eye.readings
        ]
    ).T
    half_width = np.quantile(errors, _COVERAGE, weights=weights, method="inverted_cdf")
    return {"slope": float(slope), "intercept": float(intercept), "half_width": float(half_width)}


def _placed(finder: Outliner, eyes: Sequence[Outlined]) -> Iterator[Outlined]:
    """Outlines of which only the sizes are known are moved to where the finder sees the disc."""
    for eye in eyes:
        disc = eye.disc
        if eye.placed:
            yield eye
        elif seen := search(finder.look, eye.pixels, [Window(disc.x, disc.y, len(eye.pixels) / 2)]):
            yield replace(eye, outlines=eye.outlines + np.rint(np.subtract(seen.disc[:2], disc[:2])))
        else:
            remark(f"Note: {eye.name} is left out, since its outlines have no place and no disc was found.")


def _on_one_scale(photographs: Iterable[Outlined], shift: float) -> list[Outlined]:
    """Each cup scaled to its eye's mean ratio plus `shift`.

    A reader's ratio moves between an eye's photographs far more than the eye does.
    """
    every = list(photographs)
    means = {eye: np.mean([each.vcdr for each in every if each.eye == eye]) for eye in {e.eye for e in every}}
    return [
        replace(each, outlines=with_ratio(each.outlines, np.clip(means[each.eye] + shift, 0.05, 0.97)))
        for each in every
    ]


def _encode(
    finder: Outliner, work: Sequence[tuple[Outlined, int, int]], draw: Draw
) -> tuple[np.ndarray, ...]:
    """For each view: the patches, their means in zones, and the outlines.

    `work` has each eye, its number of views, and its fold. An eye's views don't depend on the others.
    """
    patches = np.empty((sum(count for _, count, _ in work), *PATCHES_SHAPE), np.float16)
    pooled: list[np.ndarray] = []
    outlines: list[np.ndarray] = []
    zones = zone_weights()
    for eye, count, _ in track(work, "Encoding views"):
        rng = np.random.default_rng(list(f"{eye.name} {draw.__name__}".encode(errors="replace")))
        views = [draw(eye, rng) for _ in range(count)]
        for start in range(0, count, _BATCH):
            batch = views[start : start + _BATCH]
            encoded = finder.encode(view.pixels for view in batch).numpy()
            patches[len(outlines) : len(outlines) + len(batch)] = encoded
            pooled += [(each.reshape(len(zones), -1).T @ zones).ravel() for each in encoded]
            outlines += [view.outlines for view in batch]
    return patches, np.array(pooled), np.array(outlines)


def _maps_of(outlines: np.ndarray) -> np.ndarray:
    """(MAP_SIZE, MAP_SIZE, 2): the share of each cell that is inside the disc, and inside the cup."""
    side, maps = 4 * MAP_SIZE, []
    for outline in outlines:
        points = np.rint(16 * ((outline + 0.5) * side / VIEW_SIZE - 0.5)).astype(np.int32)
        mask = cv2.fillPoly(np.zeros((side, side), np.float32), [points], 1, shift=4)
        maps.append(cv2.resize(mask, (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_AREA))
    return np.dstack([maps[0], np.minimum(*maps)])


def _fit_linear(model: Any, pooled: np.ndarray, targets: np.ndarray) -> Linear:
    """Fit a scikit-learn model to standardised features, and return its weights for the plain ones."""
    mean, deviation = pooled.mean(axis=0), pooled.std(axis=0) + 1e-6
    model.fit((pooled - mean) / deviation, targets)
    weights = np.ravel(model.coef_) / deviation
    return weights, float(np.ravel(model.intercept_)[0] - mean @ weights)


def _fit_check(sound: np.ndarray, spoilt: np.ndarray) -> Linear:
    """The log odds that a view is one of the spoilt."""
    sound = sound[::3]
    is_spoilt = np.arange(len(sound) + len(spoilt)) >= len(sound)
    return _fit_linear(LogisticRegression(C=_LOGISTIC_C, max_iter=300), np.vstack([sound, spoilt]), is_spoilt)


def _fit_tracer(
    patches: np.ndarray, maps: np.ndarray, rows: np.ndarray, steps: int, seed: int
) -> keras.Model:
    keras.utils.set_random_seed(seed)
    rng, sample = np.random.default_rng(seed), patches[rows[:: 1 + len(rows) // 400]].astype(np.float32)
    mean, variance = sample.mean(axis=(0, 1, 2)), sample.var(axis=(0, 1, 2)) + 1e-6
    tracer = build_tracer(mean.tolist(), variance.tolist(), f"tracer_{seed}")

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            for batch in np.resize(rng.permutation(rows), (math.ceil(len(rows) / _BATCH), _BATCH)):
                yield patches[batch], maps[batch]

    warmup = steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        1e-5, steps - warmup, warmup_target=3e-3, warmup_steps=warmup
    )
    tracer.compile(keras.optimizers.AdamW(rate, weight_decay=0.1), _loss)
    tracer.fit(batches(), steps_per_epoch=steps, shuffle=False, verbose=2)
    return tracer


def _loss(target: Any, logits: Any) -> Any:
    """Cross-entropy, the ratio's error, and the Dice loss, under which small cups count like large ones."""

    def ratio(maps: Any) -> Any:
        heights = ops.sum(ops.max(maps, axis=2), axis=1)
        return heights[:, 1] / (heights[:, 0] + 1)

    found = ops.sigmoid(logits)
    overlap, total = ops.sum(target * found, axis=(1, 2)), ops.sum(target + found, axis=(1, 2))
    entropy = ops.mean(ops.binary_crossentropy(target, logits, from_logits=True), axis=(1, 2))
    dice = (2 * overlap + 5) / (total + 5)
    return ops.mean(2 * entropy + 1 - dice, axis=-1) + ops.abs(ratio(found) - ratio(target))
