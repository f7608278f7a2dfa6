"""How often the optic disc is found: `python -m retinacast.experiments.studies.disc_accuracy FOLDER...`.

Each folder has photographs and a discs.csv (image, disc_x, disc_y) of their true disc centres.
"""

import csv
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from retinacast.console import exit_on_mistake, print_table
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import frame
from retinacast.data.photographs.reading import Decoded, read_photograph
from retinacast.data.records import Photograph
from retinacast.errors import InputError

CHANGES = ("unchanged", "mirrored", "tilted", "padded", "darkened", "tinted")
# One disc radius, in a photograph reduced to 448 pixels across.
TOLERANCE_PIXELS = 28
_SIDE = 448


def read_marked(folder: Path) -> list[Photograph]:
    """The folder's photographs, each with its true disc."""
    table = folder / "discs.csv"
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        return [
            Photograph(folder / row["image"], (float(row["disc_x"]), float(row["disc_y"]))) for row in rows
        ]
    except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise InputError(f"{table} must be a CSV file with image, disc_x and disc_y in every row.") from error


def is_held_out(path: Path) -> bool:
    """Whether a photograph is in the half that the finder was not tuned on.

    The name's first number decides: it is the patient in GRAPE, and the photograph in IDRiD.
    """
    number = re.search(r"\d+", path.stem)
    return hashlib.sha256((number[0] if number else path.stem).encode()).digest()[0] % 2 == 1


def changed(
    pixels: np.ndarray, disc: np.ndarray, change: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The photograph after one of CHANGES, and where its disc (x, y) then is."""
    height, width = pixels.shape[:2]
    if change == "mirrored":
        return cv2.flip(pixels, 1), np.array([width - 1 - disc[0], disc[1]])
    if change == "tilted":
        matrix = cv2.getRotationMatrix2D(
            (width / 2, height / 2), rng.choice([-1, 1]) * rng.uniform(10, 30), 1
        )
        return cv2.warpAffine(pixels, matrix, (width, height)), matrix @ [*disc, 1]
    if change == "padded":
        top, bottom, left, right = rng.integers(0, width // 2, 4).tolist()
        return np.pad(pixels, ((top, bottom), (left, right), (0, 0))), np.add(disc, (left, top))
    if change == "darkened":
        return cv2.convertScaleAbs(pixels, alpha=rng.uniform(0.3, 0.6)), disc
    if change == "tinted":
        return cv2.transform(pixels, np.diag(rng.uniform(0.7, 1.3, 3))), disc
    return pixels, disc


def disc_errors(photographs: Sequence[Photograph], changes: Sequence[str] = CHANGES) -> np.ndarray:
    """Distances from the true centres (photographs, changes), as if each photograph were 448 px across."""

    def errors(photograph: Photograph) -> list[float]:
        original = read_photograph(photograph.path)
        distances = []
        for change in changes:
            rng = np.random.default_rng(list(f"{photograph.path.name} {change}".encode()))
            pixels, disc = changed(original, np.array(photograph.disc), change, rng)
            window, _ = frame(Decoded(pixels, pixels.shape[1], pixels.shape[0]), "polar", None)
            distance = np.linalg.norm(disc - (window.x, window.y))
            distances.append(float(distance) * _SIDE / max(original.shape))
        return distances

    return np.array(map_in_parallel(errors, photographs, "Finding discs")).reshape(-1, len(changes))


def report(folders: Sequence[Path]) -> None:
    """Print each folder's accuracy, for the held-out half and the tuning half."""
    rows = []
    for folder in folders:
        marked = read_marked(folder)
        errors = disc_errors(marked)
        held_out = np.array([is_held_out(photograph.path) for photograph in marked], bool)
        for name, part in (("held out", errors[held_out]), ("tuning", errors[~held_out])):
            if len(part):
                shares = [f"{share:.1%}" for share in (part <= TOLERANCE_PIXELS).mean(axis=0)]
                rows.append([folder.resolve().name, name, len(part), *shares, f"{np.median(part[:, 0]):.1f}"])
    header = ["set", "half", "photographs", *CHANGES, "median error, px"]
    print_table(f"Discs found within {TOLERANCE_PIXELS} px, at {_SIDE} px across", header, rows)


if __name__ == "__main__":
    with exit_on_mistake():
        if len(sys.argv) < 2:
            raise InputError("Name at least one folder that has photographs and a discs.csv.")
        report([Path(argument) for argument in sys.argv[1:]])
