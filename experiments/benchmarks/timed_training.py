"""Timing a training from outside: `python timed_training.py RESULT.json TABLE SETTINGS`.

This file is also run with another checkout on the path, so that two are measured by the same code. It may
therefore import only names that release 0.1 has too, and nothing from the benchmarks.
"""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import retinacast
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.sources import read_visits
from retinacast.settings import resolve


@dataclass
class Steps:
    """For each training step: when it began, the CPU seconds used until then, and when its batch was made."""

    began: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    ready: list[float] = field(default_factory=list)
    last_inputs: Any = None

    def waits(self) -> np.ndarray:
        """Keras makes some batches at the start only to see their shapes, so these count from the end."""
        return np.maximum(np.array(self.ready[-len(self.began) :]) - self.began, 0)


class _FittedError(Exception):
    """Ends a training after `fit`, before it is calibrated and saved."""


def peak_gigabytes() -> float:
    """The most memory that this process has held. Linux counts it in KiB, and macOS in bytes."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


@contextmanager
def steps_timed(stop_after_fit: bool = False) -> Iterator[Steps]:
    """Time each training step of a forecaster in the block."""
    import retinacast.backend  # noqa: F401

    # isort: split
    import keras

    steps, plain_fit, plain_batch = Steps(), keras.Model.fit, ForecastExamples.batch

    def begin(batch: int, logs: Any = None) -> None:
        steps.began.append(time.perf_counter())
        steps.cpu.append(time.process_time())

    def fit(*arguments: Any, callbacks: list, **options: Any) -> Any:
        timer = keras.callbacks.LambdaCallback(on_train_batch_begin=begin)
        history = plain_fit(*arguments, callbacks=[*callbacks, timer], **options)
        if stop_after_fit:
            raise _FittedError
        return history

    def batch(examples: ForecastExamples, indices: Any, rng: Any = None, *more: Any) -> Any:
        made = plain_batch(examples, indices, rng, *more)
        if rng is not None:  # Only training batches are augmented.
            steps.ready.append(time.perf_counter())
            steps.last_inputs = made.inputs
        return made

    with (
        mock.patch.object(keras.Model, "fit", fit),
        mock.patch.object(ForecastExamples, "batch", batch),
        suppress(_FittedError),
    ):
        yield steps


def measure(table: Path, out: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """One epoch of `retinacast.train` with the paper preset. A step includes its batch and its callbacks."""
    from retinacast.models import build
    from retinacast.models.graph import graph_function

    settings, eyes = resolve("glim", "paper", **overrides), read_visits(table).records
    prepare_photographs([p for eye in eyes for p in eye.photographs], settings.view, settings.image_size)
    with steps_timed(stop_after_fit=True) as steps:
        start = time.perf_counter()
        retinacast.train(table, out, preset="paper", epochs=1, **overrides)
    peak, began = peak_gigabytes(), np.array(steps.began[1:])  # The first step traces the graph.

    model = build("glim", preset="paper", **overrides)
    predict, inferences = graph_function(model, model.input), []
    for _ in began:
        asked = time.perf_counter()
        predict(steps.last_inputs)
        inferences.append(time.perf_counter() - asked)
    return {
        "models_file": str(Path(sys.modules[build.__module__].__file__ or "").resolve()),
        "steps": len(began) - 1,
        "photographs": int(steps.last_inputs["mask"].sum()),
        "step": np.diff(began).min(),
        "step_cpu": np.diff(steps.cpu[1:]).min(),
        "first_step": began[0] - start,
        "peak_gigabytes": peak,
        "waiting": steps.waits()[1:-1].sum() / (began[-1] - began[0]),
        "inference": min(inferences),
    }


if __name__ == "__main__":
    result = Path(sys.argv[1])
    result.write_text(
        json.dumps(measure(Path(sys.argv[2]), result.with_name("run"), json.loads(sys.argv[3])))
    )
