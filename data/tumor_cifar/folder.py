"""Tumor-CIFAR as a folder: one stack of frames, and a row for each sample.

300,000 frames as files of their own would take longer to check and prepare than to train on.
"""

import csv
import json
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from retinacast import files
from retinacast.console import track
from retinacast.data.photographs.stacks import open_stack
from retinacast.data.records import SPLITS, EyeHistory, Frame, Split, Visit
from retinacast.data.simulation.cohort import require_whole
from retinacast.data.tumor_cifar.backgrounds import backgrounds, source_digest
from retinacast.data.tumor_cifar.nodules import FRAMES, SIDE, degrade, draw_nodules, paint
from retinacast.errors import InputError
from retinacast.outputs import Outputs

MARKER, _FRAMES, _SAMPLES = "tumor-cifar.json", "frames.npy", "samples.csv"
FULL_SIZE = (40_000, 10_000, 10_000)
_TIMES = tuple(f"time_{n}" for n in range(1, FRAMES + 1))
_AT_ONCE = 500


def tumor_cifar(
    out: Path | str,
    cifar: Path | str | None = None,
    *,
    samples: Sequence[int] = FULL_SIZE,
    version: int = 1,
    jpeg_quality: int = 75,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write Tumor-CIFAR to the folder `out`, which `train` then takes as its table, and return that folder.

    `cifar` is a folder or zip of CIFAR-10's images; without it Keras downloads them. `samples` counts
    training, validation and test samples. A `jpeg_quality` of 0 leaves the frames uncompressed. A folder
    that already holds this very set is left as it is. `overwrite` writes it again, and among other files.
    """
    folder, source = Path(out), None if cifar is None else Path(cifar).expanduser()
    plan = plan_of(source, samples, version, jpeg_quality, seed)
    if finished(folder, plan) and not overwrite:
        return folder
    outputs = Outputs(folder, "tumor-cifar", [source] if source else [], overwrite, private=False)
    outputs.add(MARKER, _FRAMES, _SAMPLES)
    outputs.require_own_folder()

    choosing, growing, noise = np.random.default_rng(seed).spawn(3)
    images, nodules = (
        backgrounds(source, sum(samples), choosing),
        draw_nodules(sum(samples), version, growing),
    )
    columns = zip(np.repeat(SPLITS, samples).tolist(), nodules.malignant, nodules.times.tolist(), strict=True)
    rows = (
        {"split": split, "label": int(label), **dict(zip(_TIMES, times, strict=True))}
        for split, label, times in columns
    )
    with outputs.writing(last=MARKER) as staging:
        with files.replacing(staging / _FRAMES) as temporary, temporary.open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(images) * FRAMES, SIDE, SIDE, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            for start in track(range(0, len(images), _AT_ONCE), "Growing nodules"):
                part = slice(start, start + _AT_ONCE)
                frames = paint(images[part], nodules.sizes[part], nodules.centres[part])
                file.write(degrade(frames, jpeg_quality, noise).tobytes())
        files.write_csv(staging / _SAMPLES, ("split", "label", *_TIMES), rows)
        files.write_json(staging / MARKER, plan)
    return folder


def plan_of(
    cifar: Path | None,
    samples: Sequence[int] = FULL_SIZE,
    version: int = 1,
    jpeg_quality: int = 75,
    seed: int = 0,
) -> dict[str, Any]:
    """All that decides a set's contents, once checked."""
    if not isinstance(samples, Sized) or len(samples) != len(SPLITS):
        raise InputError(f"samples takes three counts, for training, validation and test, and got {samples}.")
    for split, count in zip(SPLITS, samples, strict=True):
        require_whole(f"The count of {split} samples", count, 2, 10**6)
    require_whole("version", version, 1, 2)
    require_whole("jpeg_quality", jpeg_quality, 0, 100)
    require_whole("seed", seed, 0, 2**31)
    return {
        "cifar": "Keras's download" if cifar is None else cifar.resolve().name,
        "source": source_digest(cifar),
        "samples": list(map(int, samples)),
        **{"version": int(version), "jpeg_quality": int(jpeg_quality), "seed": int(seed)},
    }


def name_of(plan: dict[str, Any]) -> str:
    return f"tumor-cifar-{files.digest_of(sorted(plan.items()))[:8]}"


def finished(folder: Path, plan: dict[str, Any]) -> bool:
    return _saved_plan(folder) == plan and (folder / _FRAMES).is_file() and (folder / _SAMPLES).is_file()


def holds(folder: Path) -> bool:
    try:
        return (folder / MARKER).is_file()
    except OSError:
        return False


def description(folder: Path) -> str:
    plan = _finished_plan(folder)
    counts = " / ".join(f"{count:,}" for count in plan["samples"])
    frames = f"JPEG quality {plan['jpeg_quality']}" if plan["jpeg_quality"] else "no JPEG"
    return f"Tumor-CIFAR version {plan['version']} ({counts} samples, {frames}, images from {plan['cifar']})"


def read(folder: Path) -> tuple[EyeHistory, ...]:
    """Each sample as an eye: five ungraded frames, and a month later its label, without a photograph."""
    _finished_plan(folder)
    open_stack.cache_clear()
    stack, eyes = (folder / _FRAMES).resolve(), []
    try:
        with (folder / _SAMPLES).open(encoding="utf-8", newline="") as file:
            for sample, row in enumerate(csv.DictReader(file)):
                eyes.append(_eye(sample, row, stack))
    except OSError as error:
        raise InputError(f"{folder / _SAMPLES} could not be read: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError, csv.Error):
        raise InputError(
            f"{folder / _SAMPLES}, row {len(eyes) + 2}, is damaged. Write the set again."
        ) from None
    if len(open_stack(stack)) != FRAMES * len(eyes):
        raise InputError(f"{stack} does not have {FRAMES} frames for each row of {_SAMPLES}.")
    return tuple(eyes)


def _eye(sample: int, row: dict[str, str], stack: Path) -> EyeHistory:
    times = [float(row[name]) for name in _TIMES]
    if not (np.isfinite(times[-1]) and times[0] == 0 and times == sorted(times)):
        raise ValueError(times)
    visits = [Visit(time, Frame(stack, index=sample * FRAMES + n)) for n, time in enumerate(times)]
    split: Split = SPLITS[SPLITS.index(row["split"])]
    outcome = Visit(times[-1] + 1, label={"0": 0, "1": 1}[row["label"]])
    return EyeHistory(f"{sample + 1:07d}", "OD", (*visits, outcome), split)


def _finished_plan(folder: Path) -> dict[str, Any]:
    if not (plan := _saved_plan(folder)):
        raise InputError(f"{folder} holds an unfinished Tumor-CIFAR. Repeat the command that wrote it.")
    return plan


def _saved_plan(folder: Path) -> dict[str, Any]:
    try:
        plan = json.loads((folder / MARKER).read_bytes())
        return {
            name: plan[name] for name in ("cifar", "source", "samples", "version", "jpeg_quality", "seed")
        }
    except (OSError, ValueError, KeyError, TypeError):
        return {}
