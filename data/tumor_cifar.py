"""Tumor-CIFAR (Gao et al., 2019): simulated nodules that grow on CIFAR-10's images, for Table III.

The generator is the one that the set's authors run, and not the one that Eq. 12 prints. A set is a folder
with one stack of frames: 300,000 files would take longer to check and prepare than to train on.
"""

import csv
import json
import os
import zipfile
from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from retinacast import files
from retinacast.console import track
from retinacast.data.photographs.reading import SUFFIXES, Unreadable, decode, open_stack, read_content
from retinacast.data.records import SPLITS, EyeHistory, Frame, Split, Visit
from retinacast.data.simulation.cohort import require_whole
from retinacast.data.tables.image_paths import files_under
from retinacast.errors import DownloadError, InputError
from retinacast.outputs import Outputs

FRAMES, SIDE = 5, 32
_REACH_PIXELS = 5
_NOISE_SHARE, _PEPPER, _SALT, _BRIGHTEST = 0.05, 20, 220, 250

MARKER, _STACK, _SAMPLES = "tumor-cifar.json", "frames.npy", "samples.csv"
FULL_SIZE = (40_000, 10_000, 10_000)
_TIMES = tuple(f"time_{n}" for n in range(1, FRAMES + 1))
_AT_ONCE = 500


class Nodules(NamedTuple):
    """For each sample: `times` and `sizes` (samples, 5), `centres` (samples, 2, 2), and a label."""

    times: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray
    malignant: np.ndarray


def draw_nodules(samples: int, version: int, rng: np.random.Generator) -> Nodules:
    """Eq. 11, s = t·g. Malignant nodules grow three times as fast, and the versions differ in what shows it.

    In version 1 both classes have the same times, and in version 2 the same sizes.
    """
    mean, spread = (1.67, 1.0) if version == 1 else (5.0, 3.0)
    gaps = np.abs(rng.normal(mean, spread, (samples, FRAMES - 1)))
    times = np.pad(gaps.cumsum(axis=1), ((0, 0), (1, 0)))
    sizes = times * np.abs(rng.normal(1, 0.2, (samples, 1)))
    malignant = rng.random(samples) < 0.5
    speed = np.where(malignant, 3.0, 1.0)[:, None]
    times, sizes = (times, sizes * speed) if version == 1 else (times / speed, sizes)
    return Nodules(times, sizes, rng.integers(7, 25, (samples, 2, 2)), malignant)


def paint(images: np.ndarray, sizes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Backgrounds (samples, 32, 32, 3) -> frames without noise (samples, 5, 32, 32, 3), both uint8."""
    frames = np.repeat(images[:, None], FRAMES, axis=1)
    for centre in centres.transpose(1, 0, 2):
        down, across = (np.abs(np.arange(SIDE) - centre[:, axis, None]) for axis in (0, 1))
        down, across = down[:, None, :, None], across[:, None, None, :]
        near = np.maximum(down, across) <= _REACH_PIXELS
        inside = np.nonzero(near & (down**2 + across**2 < 0.3 * sizes[:, :, None, None]))
        frames[inside] = np.minimum(frames[inside] * (1 + 0.1 * sizes[inside[:2]])[:, None], _BRIGHTEST)
    return frames


def degrade(frames: np.ndarray, jpeg_quality: int, rng: np.random.Generator) -> np.ndarray:
    """Fresh salt and pepper on each frame, then a pass through JPEG unless `jpeg_quality` is 0."""
    noisy, draws = frames.copy(), rng.random(frames.shape[:-1], "float32")
    noisy[draws < _NOISE_SHARE], noisy[draws >= 1 - _NOISE_SHARE] = _PEPPER, _SALT
    if jpeg_quality:
        for frame in noisy.reshape(-1, SIDE, SIDE, 3):
            _, content = cv2.imencode(".jpg", frame[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality))
            frame[:] = cv2.imdecode(content, cv2.IMREAD_COLOR)[..., ::-1]
    return noisy


def _backgrounds(source: Path | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` different images in a random order, uint8 (count, 32, 32, 3). None downloads CIFAR-10."""
    if source is None:
        images = _download()
        return images[_choose(len(images), count, "CIFAR-10", rng)]
    if source.is_dir():
        names = [path.relative_to(source).as_posix() for path in files_under(source)]
        return _read_images(source, names, lambda name: read_content(source / name), count, rng)
    try:
        with zipfile.ZipFile(source) as archive:
            return _read_images(source, archive.namelist(), archive.read, count, rng)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source} is neither a folder of images nor a sound zip of them: {error}."
        ) from None


def _source_digest(source: Path | None) -> str:
    """What tells one copy from another: a zip's bytes, or the names and sizes of a folder's files."""
    try:
        if source is not None and source.is_dir():
            return files.digest_of(
                [(p.relative_to(source).as_posix(), p.stat().st_size) for p in files_under(source)]
            )
        return "" if source is None else files.file_digest(source)
    except OSError as error:
        raise InputError(f"{source} could not be read: {error.strerror}.") from None


def _read_images(
    source: Path, names: Sequence[str], read: Callable[[str], bytes], count: int, rng: np.random.Generator
) -> np.ndarray:
    names = sorted(
        n for n in names if Path(n).suffix.lower() in SUFFIXES and not Path(n).name.startswith(".")
    )
    images = np.empty((count, SIDE, SIDE, 3), "uint8")
    for row, index in enumerate(track(_choose(len(names), count, str(source), rng), "Reading CIFAR-10")):
        try:
            picture = decode(read(names[index]))
        except Unreadable as problem:
            raise InputError(f"{source}: {names[index]} {problem}.") from None
        if (picture.width, picture.height) != (SIDE, SIDE):
            raise InputError(
                f"{source}: {names[index]} has {picture.width} x {picture.height} pixels, "
                f"and CIFAR-10's images have {SIDE} x {SIDE}."
            )
        images[row] = picture.pixels
    return images


def _choose(available: int, count: int, name: str, rng: np.random.Generator) -> np.ndarray:
    if available < count:
        raise InputError(f"{name} has {available:,} images, and {count:,} samples need one each.")
    return rng.permutation(available)[:count]


def _download() -> np.ndarray:
    from retinacast.backend import keras

    try:
        (train, _), (test, _) = keras.datasets.cifar10.load_data()
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise DownloadError(
            f"CIFAR-10 could not be downloaded: {str(error)[:200]}. "
            "Name a folder or zip of its images: DATA for make, --data for sweep, --cifar for tumor-cifar."
        ) from error
    return np.concatenate([train, test])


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
    if is_finished(folder, plan) and not overwrite:
        return folder
    outputs = Outputs(folder, "tumor-cifar", [source] if source else [], overwrite, private=False)
    outputs.add(MARKER, _STACK, _SAMPLES)
    outputs.require_own_folder()

    choosing, growing, noise = np.random.default_rng(seed).spawn(3)
    images = _backgrounds(source, sum(samples), choosing)
    nodules = draw_nodules(sum(samples), version, growing)
    columns = zip(np.repeat(SPLITS, samples).tolist(), nodules.malignant, nodules.times.tolist(), strict=True)
    rows = (
        {"split": split, "label": int(label), **dict(zip(_TIMES, times, strict=True))}
        for split, label, times in columns
    )
    with outputs.writing(last=MARKER) as staging:
        with files.replacing(staging / _STACK) as temporary, temporary.open("wb") as file:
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
        "source": _source_digest(cifar),
        "samples": list(map(int, samples)),
        **{"version": int(version), "jpeg_quality": int(jpeg_quality), "seed": int(seed)},
    }


def name_of(plan: dict[str, Any]) -> str:
    return f"tumor-cifar-{files.digest_of(sorted(plan.items()))[:8]}"


def is_finished(folder: Path, plan: dict[str, Any]) -> bool:
    return _saved_plan(folder) == plan and (folder / _STACK).is_file() and (folder / _SAMPLES).is_file()


def is_tumor_cifar(folder: Path) -> bool:
    return os.path.isfile(folder / MARKER)  # noqa: PTH113 (Path's raises for a name that is too long.)


def description(folder: Path) -> str:
    plan = _finished_plan(folder)
    counts = " / ".join(f"{count:,}" for count in plan["samples"])
    frames = f"JPEG quality {plan['jpeg_quality']}" if plan["jpeg_quality"] else "no JPEG"
    return f"Tumor-CIFAR version {plan['version']} ({counts} samples, {frames}, images from {plan['cifar']})"


def read(folder: Path) -> tuple[EyeHistory, ...]:
    """Each sample as an eye: five ungraded frames, and a month later its label, without a photograph."""
    _finished_plan(folder)
    open_stack.cache_clear()
    stack, eyes = (folder / _STACK).resolve(), []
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
        raise InputError(f"{folder} has an unfinished Tumor-CIFAR. Repeat the command that wrote it.")
    return plan


def _saved_plan(folder: Path) -> dict[str, Any]:
    try:
        plan = json.loads((folder / MARKER).read_bytes())
        return {
            name: plan[name] for name in ("cifar", "source", "samples", "version", "jpeg_quality", "seed")
        }
    except (OSError, ValueError, KeyError, TypeError):
        return {}
