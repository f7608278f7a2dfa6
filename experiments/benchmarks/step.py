"""The paper's model at full size: four clips of five simulated photographs at 224 px."""

import json
from pathlib import Path
from typing import Any

from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.errors import InputError
from retinacast.experiments.benchmarks.measuring import Figure, best_of, in_checkout
from retinacast.files import write_csv
from retinacast.hardware import has_fast_bfloat16

_STEP_GFLOP, _STEPS, _CLIPS, _VISITS = 211, 7, 4, 6
_COMPARED = {
    "step": ("step", "s"),
    "step_cpu": ("step, in CPU time", "s"),
    "first_step": ("time to the first step's end", "s"),
    "peak_gigabytes": ("peak memory", "GB"),
    "inference": ("inference", "s"),
}


def matmul_rate() -> float:
    """This machine's float32 GFLOP/s, on which every other timing depends."""
    import retinacast.backend  # noqa: F401

    # isort: split
    import tensorflow as tf

    matrix = tf.random.normal((3072, 3072))
    return 2 * len(matrix) ** 3 / 1e9 / best_of(7, lambda: tf.matmul(matrix, matrix)[0, 0].numpy())


def check(against: Path | None) -> None:
    if against is not None and not (against / "retinacast" / "__init__.py").is_file():
        raise InputError(f"{against} is not a checkout of retinacast: it has no retinacast/__init__.py.")


def measure(scratch: Path, rate: float, against: Path | None = None, **overrides: Any) -> list[Figure]:
    """With `against`, that checkout is measured next, by the same code and on the same table."""
    table = _write_table(scratch / "step")

    def timed(checkout: Path | None, **settings: Any) -> dict[str, Any]:
        return in_checkout(checkout, "timed_training", scratch, table, json.dumps(overrides | settings))

    base = ours = timed(None)
    figures = [
        Figure(
            f"Paper-size training step, best of {ours['steps']}",
            f"{ours['step']:.2f} s, {_STEP_GFLOP / ours['step'] / rate:.0%} of the matrix rate",
            "1.5 times the peer's speed",
        ),
        Figure(
            "From the start of training to its first step's end",
            f"{ours['first_step']:.0f} s",
            "15 s",
        ),
        Figure(
            "Peak memory, with validation and a checkpoint",
            f"{ours['peak_gigabytes']:.1f} GB",
            "half the peer's",
        ),
        Figure("Its wait for input", f"{ours['waiting']:.1%}", "under 5%"),
        Figure(f"Inference on {ours['photographs']} photographs", f"{ours['inference']:.2f} s", "the peer's"),
    ]
    if against is not None:
        base = theirs = timed(against)
        figures += [
            Figure(
                f"Against {against}: {what}",
                f"{ours[key] / theirs[key] - 1:+.1%} ({ours[key]:.2f} {unit} here, {theirs[key]:.2f} there)",
            )
            for key, (what, unit) in _COMPARED.items()
        ]
    if has_fast_bfloat16() and not overrides:
        fast, speed = timed(None, precision="bfloat16"), f"the speed of {against or 'float32'}"
        step = f"{fast['step']:.2f} s, {base['step'] / fast['step']:.2f} times {speed}"
        figures += [
            Figure("The step in bfloat16", step, "1.5 times release 0.1's"),
            Figure("Its peak memory", f"{fast['peak_gigabytes']:.2f} GB", "2.9 GB"),
            Figure("Its time to the first step's end", f"{fast['first_step']:.0f} s"),
        ]
    return figures


def _write_table(folder: Path) -> Path:
    """Each eye is one clip, and the last batch is for validation. The labels are arbitrary.

    Two training steps are not timed: the first traces the graph, and the last has no next one to end it.
    """
    eyes = read_visits(simulate(folder, eyes=_CLIPS * (_STEPS + 3)).visits).records
    rows = [
        {
            "patient_id": f"P{number}",
            "eye": eye.eye,
            "months": visit.months,
            "image": str(photograph.path),
            "label": number % 2 * (place == _VISITS - 1),
            "split": "train" if number < len(eyes) - _CLIPS else "validation",
        }
        for number, eye in enumerate(eyes)
        for place, (visit, photograph) in enumerate(zip(eye.visits[:_VISITS], eye.photographs, strict=False))
    ]
    write_csv(folder / "clips.csv", list(rows[0]), rows)
    return folder / "clips.csv"
