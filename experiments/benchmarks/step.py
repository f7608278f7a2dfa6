"""The paper's model at full size: four clips of five simulated photographs at 224 px."""

import time
from pathlib import Path

import numpy as np

from retinacast.data.clips import clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.experiments.benchmarks.measuring import Figure, batches_timed, best_of, peak_gigabytes
from retinacast.settings import ForecasterSettings, resolve

_STEP_GFLOP, _STEPS, _CLIPS = 211, 7, 4


def matmul_rate() -> float:
    """This machine's float32 GFLOP/s, on which every other timing depends."""
    import retinacast.backend  # noqa: F401

    # isort: split
    import tensorflow as tf

    matrix = tf.random.normal((3072, 3072))
    return 2 * len(matrix) ** 3 / 1e9 / best_of(7, lambda: tf.matmul(matrix, matrix)[0, 0].numpy())


def measure(scratch: Path, rate: float) -> list[Figure]:
    """One epoch through `fit` itself, so a step includes its batch and callbacks."""
    from retinacast.forecasting.training import CrossEntropyTerms

    # isort: split
    from retinacast.forecasting.visuals import visuals_of
    from retinacast.models.graph import graph_function
    from retinacast.models.registry import build_from
    from retinacast.training.fit import fit

    settings = resolve("glim", "paper", epochs=1)
    assert isinstance(settings, ForecasterSettings)
    eyes, visuals = (
        read_visits(simulate(scratch / "step", eyes=20).visits).records,
        visuals_of(None, settings),
    )
    visuals.prepared(eyes)
    clips = clips_with_targets(eyes, settings, settings.clip_visits)
    train, validation = (
        ForecastExamples(clips[: _CLIPS * steps], visuals.as_pixels(), settings) for steps in (_STEPS + 2, 1)
    )
    with batches_timed() as moments:
        start = time.perf_counter()
        model = build_from(settings)
        fit(model, CrossEntropyTerms(), train, validation, settings, scratch / "checkpoint.npz")
    (asked, came), peak = np.array(moments[1:]).T, peak_gigabytes()
    step, waiting = np.diff(asked).min(), (came - asked).sum() / (came[-1] - asked[0])
    predict, inputs = graph_function(model, model.input), validation.batch(range(_CLIPS)).inputs
    return [
        Figure(
            f"Paper-size training step, best of {len(asked) - 1}",
            f"{step:.2f} s, {_STEP_GFLOP / step / rate:.0%} of the matrix rate",
            "1.5 times the peer's speed",
        ),
        Figure(
            "From building the model to its first step's end",
            f"{asked[0] - start:.0f} s",
            "a sixth of the peer's",
        ),
        Figure("Peak memory, with validation and a checkpoint", f"{peak:.1f} GB", "half the peer's"),
        Figure("Its wait for input", f"{waiting:.1%}", "under 5%"),
        Figure(
            f"Inference on {inputs['mask'].sum():.0f} photographs",
            f"{best_of(_STEPS + 1, lambda: predict(inputs)):.2f} s",
            "the peer's",
        ),
    ]
