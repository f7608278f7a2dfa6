"""CIFAR-10's images (Krizhevsky, 2009), from Keras's download or from the user's own copy."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from retinacast.console import track
from retinacast.data.photographs.limits import Unreadable
from retinacast.data.photographs.reading import SUFFIXES, decode, read_content
from retinacast.data.tables.image_paths import files_under
from retinacast.data.tumor_cifar.nodules import SIDE
from retinacast.errors import DownloadError, InputError
from retinacast.files import digest_of, file_digest


def backgrounds(source: Path | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` different images in a random order, uint8 (count, 32, 32, 3). None downloads CIFAR-10."""
    if source is None:
        images = _download()
        return images[_choose(len(images), count, "CIFAR-10", rng)]
    if source.is_dir():
        names = [path.relative_to(source).as_posix() for path in files_under(source)]
        return _read(source, names, lambda name: read_content(source / name), count, rng)
    try:
        with zipfile.ZipFile(source) as archive:
            return _read(source, archive.namelist(), archive.read, count, rng)
    except OSError as error:
        raise InputError(f"{source} could not be read: {error.strerror}.") from None
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{source} is neither a folder of images nor a sound zip of them: {error}."
        ) from None


def source_digest(source: Path | None) -> str:
    """What tells one copy from another: a zip's bytes, or the names and sizes of a folder's files."""
    try:
        if source is not None and source.is_dir():
            return digest_of(
                [(p.relative_to(source).as_posix(), p.stat().st_size) for p in files_under(source)]
            )
        return "" if source is None else file_digest(source)
    except OSError as error:
        raise InputError(f"{source} could not be read: {error.strerror}.") from None


def _read(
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
    import retinacast.backend  # noqa: F401

    # isort: split
    import keras

    try:
        (train, _), (test, _) = keras.datasets.cifar10.load_data()
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise DownloadError(
            f"CIFAR-10 could not be downloaded: {str(error)[:200]}. "
            "Name a folder or zip of its images: DATA for make, --data for sweep, --cifar for tumor-cifar."
        ) from error
    return np.concatenate([train, test])
