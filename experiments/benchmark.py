"""The figures of speed and memory in docs/results.md: `python -m retinacast.experiments.benchmark [PART]...`.

Each measurement has a new process, so that it inherits no graph and has its own peak memory.
"""

import os
import resource
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated, Any, NamedTuple, TypeVar

import cv2
import loky
import numpy as np
import typer

import retinacast
from retinacast.console import print_table, remark, run_script, say
from retinacast.data.sources import read_visits
from retinacast.errors import InputError, unknown_name
from retinacast.files import write_csv

T = TypeVar("T")
Lines = list[tuple[str, str]]  # What was measured, and the figure.

_STEP_GFLOP, _STEPS, _CLIPS, _VISITS = 211, 8, 4, 6
_LARGE_PHOTOGRAPHS, _WIDTH, _HEIGHT = 40, 3000, 2000
_SIGF_PHOTOGRAPHS = 3_700


class Timings(NamedTuple):
    step_ends: Sequence[float]
    epoch_ends: Sequence[float]
    peak_gigabytes: float


def timed_training(table: Path, **settings: Any) -> Timings:
    """`retinacast.train`, with times in seconds from the call."""
    from retinacast.backend import keras

    start = time.perf_counter()
    step_ends: list[float] = []
    epoch_ends: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: step_ends.append(time.perf_counter() - start),
        on_epoch_end=lambda epoch, logs: epoch_ends.append(time.perf_counter() - start),
    )
    retinacast.train(table, mkdtemp(dir=table.parent), callbacks=[timer], **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In bytes on macOS, and KiB on Linux.
    return Timings(step_ends, epoch_ends, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def step(scratch: Path) -> Lines:
    """The paper's model at full size, on four clips of five simulated photographs at 224 px."""
    table, rate = write_clips(scratch), _in_new_process(_matmul_gflops)
    lines = [("Float32 matrices multiply at", f"{rate:.0f} GFLOP/s")]
    for precision in ("float32", "bfloat16"):
        timings = _in_new_process(timed_training, table, preset="paper", epochs=1, precision=precision)
        lines += step_lines(timings, precision, rate)
    return lines


def step_lines(timings: Timings, precision: str, gflops: float) -> Lines:
    seconds = np.diff(timings.step_ends).min()
    share = _STEP_GFLOP / seconds / gflops
    return [
        (f"The quickest training step in {precision}", f"{seconds:.2f} s, {share:.0%} of that rate"),
        ("From the call to the first step's end", f"{timings.step_ends[0]:.0f} s"),
        ("Peak memory", f"{timings.peak_gigabytes:.2f} GB"),
    ]


def write_clips(folder: Path, image_size: int = 256) -> Path:
    """Each eye is one clip, and the last batch is for validation. The labels are arbitrary."""
    cohort = retinacast.simulate(folder / "cohort", eyes=_CLIPS * (_STEPS + 1), image_size=image_size)
    rows = [
        {
            "patient_id": f"P{number}",
            "eye": eye.eye,
            "months": visit.months,
            "image": str(photograph.path),
            "label": number % 2 if place == _VISITS - 1 else 0,
            "split": "train" if number < _CLIPS * _STEPS else "validation",
        }
        for number, eye in enumerate(read_visits(cohort.visits).records)
        for place, (visit, photograph) in enumerate(zip(eye.visits[:_VISITS], eye.photographs, strict=False))
    ]
    return _written(folder / "clips.csv", rows)


def photographs(scratch: Path) -> Lines:
    """Simulated six-megapixel JPEGs, with the sensor noise that makes a camera's JPEG slow to decode."""
    cohort = retinacast.simulate(scratch / "cohort", eyes=8, image_size=512)
    noise = np.random.default_rng(0).normal(0, 4, (_HEIGHT, _HEIGHT, 3)).round().astype(np.int16)
    margin, paths = (_WIDTH - _HEIGHT) // 2, []
    for source in sorted(cohort.visits.parent.glob("images/*.jpg"))[:_LARGE_PHOTOGRAPHS]:
        field = cv2.add(cv2.resize(cv2.imread(str(source)), (_HEIGHT, _HEIGHT)), noise, dtype=cv2.CV_8U)
        frame = cv2.copyMakeBorder(field, 0, 0, margin, margin, cv2.BORDER_CONSTANT)
        paths.append(scratch / source.name)
        cv2.imwrite(str(paths[-1]), frame, (cv2.IMWRITE_JPEG_QUALITY, 97))
    one = _command_seconds(scratch, "measure", paths[0], "--out", scratch / "one")
    every = _command_seconds(scratch, "measure", *paths, "--out", scratch / "every")
    return [
        ("measure for one photograph", f"{one:.1f} s"),
        ("Further photographs a second", f"{(len(paths) - 1) / (every - one):.1f}"),
    ]


def commands(scratch: Path, table: Path | None, captioner: Path | None) -> Lines:
    """Whole commands with the default preset. Without a table or a captioner, simulated ones stand in."""
    cohort = retinacast.simulate(scratch / "cohort", eyes=70, conversion_rate=0.4)  # About GRAPE's size.
    eyes = read_visits(table := table or cohort.visits).records
    if captioner is None:
        captioner = scratch / "captioner"
        _command_seconds(scratch, "train", cohort.captions, "--model", "captioner", "--out", captioner)
    example = retinacast.Run.open(captioner).training_records()[0]
    eye = sorted(eyes, key=lambda eye: len(eye.photographs))[len(eyes) // 2]
    rows = [
        {"patient_id": "P", "eye": eye.eye, "months": visit.months, "image": visit.photograph.path.absolute()}
        for visit in eye.visits
        if visit.photograph
    ]
    one_eye, run = _written(scratch / "eye.csv", rows), scratch / "forecaster"

    _python_seconds(scratch, "-c", "import retinacast; retinacast.models.build('glim')")  # It may download.
    seconds = {
        "Importing TensorFlow and Keras": _python_seconds(scratch, "-c", "import retinacast.backend"),
        f"train on the {sum(len(eye.photographs) for eye in eyes)} photographs of {table}": _command_seconds(
            scratch, "train", table, "--out", run
        ),
        f"forecast for one eye of {len(rows)} photographs": _command_seconds(
            scratch, "forecast", run, one_eye, "--out", scratch / "risk.csv"
        ),
        "caption for one photograph": _command_seconds(
            scratch, "caption", captioner, example.photograph.path, "--keywords", example.keywords
        ),
    }
    rate, ratio = _in_new_process(_captions_a_second, captioner)
    return [
        *((what, f"{value:.1f} s") for what, value in seconds.items()),
        ("Captions a second, with three beams and the encoders aside", f"{rate:.0f}"),
        ("Cost of three beams against one", f"{ratio:.1f} times"),
    ]


def scale(scratch: Path) -> Lines:
    """An epoch at ten times SIGF's size. Each photograph has its own tint, and the labels are arbitrary."""
    cohort = retinacast.simulate(scratch / "cohort", eyes=8, image_size=96)
    sources = [cv2.imread(str(path)) for path in sorted(cohort.visits.parent.glob("images/*.jpg"))]
    rng, rows = np.random.default_rng(0), []
    for number in range(10 * _SIGF_PHOTOGRAPHS):
        eye, visit = divmod(number, 10)
        pixels = cv2.transform(sources[number % len(sources)], np.diag(rng.uniform(0.7, 1.1, 3)))
        cv2.imwrite(str(scratch / f"{number}.jpg"), pixels)
        row = {"patient_id": f"P{eye}", "eye": "OD", "months": 12 * visit, "image": f"{number}.jpg"}
        rows.append(row | {"label": int(visit > eye % 20), "disc_x": 48, "disc_y": 48})
    small, large = (
        _in_new_process(timed_training, _written(scratch / name, some), preset="small", epochs=3)
        for name, some in (("small.csv", rows[:_SIGF_PHOTOGRAPHS]), ("large.csv", rows))
    )
    short, long = (np.diff(each.epoch_ends).min() for each in (small, large))
    growth = large.peak_gigabytes / small.peak_gigabytes - 1
    return [
        (f"An epoch of {len(rows):,} photographs", f"{long:.0f} s, {long / short:.1f} times a tenth's"),
        ("Peak memory", f"{large.peak_gigabytes:.2f} GB, {growth:+.0%}"),
    ]


def sweep(scratch: Path) -> Lines:
    seconds = _command_seconds(scratch, "sweep", "glim-table4", "--out", scratch / "sweeps")
    return [("glim-table4: twelve runs of the small preset", f"{seconds:.0f} s")]


def _written(table: Path, rows: Sequence[dict[str, Any]]) -> Path:
    write_csv(table, list(rows[0]), rows)
    return table


def _in_new_process(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **keywords).result()


def _command_seconds(scratch: Path, *arguments: object) -> float:
    return _python_seconds(scratch, "-m", "retinacast", *arguments)


def _python_seconds(scratch: Path, *arguments: object) -> float:
    """From the start of a new Python to its end, with an empty cache."""
    environment = {**os.environ, "RETINACAST_CACHE": mkdtemp(dir=scratch)}
    command, start = [sys.executable, "-P", *map(str, arguments)], time.perf_counter()
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise InputError(f"{' '.join(command[2:5])} failed: {finished.stderr[-500:]}")
    return time.perf_counter() - start


def _matmul_gflops() -> float:
    from retinacast.backend import tf

    matrix = tf.random.normal((3072, 3072))
    seconds = min(timeit.repeat(lambda: tf.matmul(matrix, matrix)[0, 0].numpy(), number=1, repeat=7))
    return 2 * len(matrix) ** 3 / 1e9 / seconds


def _captions_a_second(folder: Path) -> tuple[float, float]:
    """The rate with three beams, and their cost against one beam's."""
    from retinacast.captioning.captioner import Captioner

    run = retinacast.Run.open(folder)
    examples = [record for record in run.training_records() if record.split == "test"]
    captioner = Captioner.from_run(run)
    captioner.describe(examples)  # From here on, the encoders' features are in memory.
    one, three = (
        min(timeit.repeat(partial(captioner.describe, examples, beams), number=1, repeat=3))
        for beams in (1, 3)
    )
    return len(examples) / three, three / one


def main(
    chosen: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PART]...", help="Some of step, photographs, commands, scale and sweep."),
    ] = None,
    data: Annotated[Path | None, typer.Option(exists=True, help="GRAPE's visit table.")] = None,
    run: Annotated[Path | None, typer.Option(exists=True, help="A captioner's run.")] = None,
) -> None:
    """Measure speed and memory. Leave the machine alone meanwhile."""
    parts: dict[str, Callable[[Path], Lines]] = {
        "step": step,
        "photographs": photographs,
        "commands": partial(commands, table=data, captioner=run),
        "scale": scale,
        "sweep": sweep,
    }
    if unknown := [name for name in chosen or () if name not in parts]:
        raise unknown_name("part", unknown[0], parts)
    say(f"Measuring on {loky.cpu_count()} cores.")
    for name in chosen or parts:
        remark(f"Measuring: {name}")
        with TemporaryDirectory() as scratch:
            os.environ["RETINACAST_CACHE"] = f"{scratch}/cache"
            print_table(name, ("", "measured"), parts[name](Path(scratch)))


if __name__ == "__main__":
    run_script(main)
