"""The paper's model at full size: four clips of five photographs at 224 px, of random pixels."""

import time

import numpy as np

from retinacast.data.examples import Batch
from retinacast.experiments.benchmarks.measuring import Figure, batches_timed, best_of, peak_gigabytes
from retinacast.settings import resolve

_STEP_GFLOP, _STEPS = 211, 7


def matmul_rate() -> float:
    """This machine's float32 GFLOP/s, on which every other timing depends."""
    import retinacast.backend  # noqa: F401

    # isort: split
    import tensorflow as tf

    matrix = tf.random.normal((3072, 3072))
    return 2 * len(matrix) ** 3 / 1e9 / best_of(7, lambda: tf.matmul(matrix, matrix)[0, 0].numpy())


class _Clips:
    def __init__(self, count: int) -> None:
        ones, self.count = np.ones((4, 5), "float32"), count
        images = np.random.default_rng(0).integers(0, 256, (4, 5, 224, 224, 3), "uint8")
        inputs = {"images": images, "months": 12 * ones.cumsum(axis=1), "labels": 0 * ones, "mask": ones}
        self.only = Batch(inputs, (ones.cumsum(axis=1) > 3).astype("float32"), ones / 5)

    def __len__(self) -> int:
        return self.count

    def batch(self, indices: object, rng: object = None) -> Batch:
        return self.only


def measure(rate: float) -> list[Figure]:
    """One epoch through `fit` itself, so a step includes its batch and callbacks."""
    from retinacast.experiments.training.forecaster import CrossEntropyTerms

    # isort: split
    from retinacast.experiments.training.fit import fit
    from retinacast.models.graph import graph_function
    from retinacast.models.registry import build_from

    settings, clips = resolve("glim", "paper", epochs=1), _Clips(4 * (_STEPS + 2))
    with batches_timed() as moments:
        start = time.perf_counter()
        model = build_from(settings)
        fit(model, CrossEntropyTerms(), clips, _Clips(4), settings)
    step, peak = np.diff([asked for asked, _ in moments[1:]]).min(), peak_gigabytes()
    predict = graph_function(model, model.input)
    return [
        Figure(
            f"Paper-size training step, best of {_STEPS}",
            f"{step:.2f} s, {_STEP_GFLOP / step / rate:.0%} of that rate",
            "1.5 times the peer's speed",
        ),
        Figure(
            "From building the model to its first step's end",
            f"{moments[1][0] - start:.0f} s",
            "a sixth of the peer's",
        ),
        Figure("Peak memory in that training", f"{peak:.1f} GB", "half the peer's"),
        Figure(
            "Inference on 20 photographs",
            f"{best_of(_STEPS + 1, lambda: predict(clips.only.inputs)):.2f} s",
            "the peer's",
        ),
    ]
