"""How often the optic disc is found: `python -m retinacast.experiments.studies.disc_accuracy FOLDER...`.

Each folder has photographs and a discs.csv (image, disc_x, disc_y) of their true disc centres.
"""

import csv
import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import typer
from PIL import Image

from retinacast.console import print_table, run_script
from retinacast.data.photographs.disc import DISC_IN_WHOLE
from retinacast.data.photographs.outline import find_outline
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.preparation import frame
from retinacast.data.photographs.reading import Decoded, read_photograph
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.files import read_csv

CHANGES = (
    *("unchanged", "mirrored", "tilted", "padded", "darkened", "tinted"),
    *("cut tight", "no corners", "framed", "on grey", "on colour", "disc crop"),
)
# One disc radius, in a photograph reduced to 448 pixels across.
TOLERANCE_PIXELS = 28
_SIDE = 448


def read_marked(folder: Path) -> list[Photograph]:
    """The folder's photographs, each with its true disc."""
    table = folder / "discs.csv"
    try:
        rows = read_csv(table)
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
    if change in ("cut tight", "no corners"):
        return _cut(pixels, disc, rng.uniform(*((1, 1.15) if change == "cut tight" else (0.85, 0.98))), rng)
    if change == "disc crop":
        reach = DISC_IN_WHOLE * find_outline(pixels).radius * rng.uniform(1.6, 2.6)
        return _part(pixels, disc, disc + rng.uniform(-0.15, 0.15, 2) * reach, np.full(2, reach))
    if change == "framed":
        line, colour = int(rng.choice([1, 2, 4, 10, 30])), rng.integers(0, 256, 3).tolist()
        framed = cv2.copyMakeBorder(pixels, line, line, line, line, cv2.BORDER_CONSTANT, value=colour)
        return _as_jpeg(framed), disc + line
    if change in ("on grey", "on colour"):
        colour = rng.integers(30, 226, 1 if change == "on grey" else 3).astype(np.uint8)
        lit = np.rint(find_outline(pixels).outline).astype(np.int32)
        inside = cv2.fillConvexPoly(np.zeros((height, width, 1), np.uint8), lit, 1)
        return _as_jpeg(np.where(inside, pixels, colour)), disc
    return pixels, disc


def _cut(
    pixels: np.ndarray, disc: np.ndarray, diagonal: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A rectangle, from square to 3:2, with this diagonal in field diameters. It moves to keep the disc."""
    field = find_outline(pixels)
    sides = np.array([rng.uniform(1, 1.5), 1])
    half = sides / np.hypot(*sides) * diagonal * field.radius
    room = half - 0.1 * field.radius
    return _part(pixels, disc, np.clip((field.x, field.y), disc - room, disc + room), half)


def _part(
    pixels: np.ndarray, disc: np.ndarray, centre: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    (left, top), (right, bottom) = np.rint([centre - half, centre + half]).clip(0).astype(int)
    return pixels[top:bottom, left:right], disc - (left, top)


def _as_jpeg(pixels: np.ndarray) -> np.ndarray:
    """Compression leaves no colour quite flat and no edge quite sharp."""
    saved = io.BytesIO()
    Image.fromarray(pixels).save(saved, "JPEG", quality=85)
    return np.array(Image.open(saved))


class Outcomes(NamedTuple):
    """Each is (photographs, changes). `errors` are in pixels, as if each photograph were 448 px across."""

    errors: np.ndarray
    taken_for_crop: np.ndarray
    flagged: np.ndarray


def find_discs(photographs: Sequence[Photograph], changes: Sequence[str] = CHANGES) -> Outcomes:
    """What the finder makes of each photograph after each change."""

    def outcomes(photograph: Photograph) -> list[tuple[float, bool, bool]]:
        original, unmarked = read_photograph(photograph.path), Photograph(photograph.path)
        found = []
        for change in changes:
            rng = np.random.default_rng(list(f"{photograph.path.name} {change}".encode()))
            pixels, disc = changed(original, np.array(photograph.disc), change, rng)
            window, flags, kind, _ = frame(Decoded(pixels, *pixels.shape[1::-1]), "polar", unmarked)
            distance = float(np.linalg.norm(disc - window[:2]))
            found.append((distance * _SIDE / max(original.shape), kind == "crop", bool(flags)))
        return found

    table = np.array(map_in_parallel(outcomes, photographs, "Finding discs")).reshape(-1, len(changes), 3)
    return Outcomes(table[..., 0], table[..., 1] > 0, table[..., 2] > 0)


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Photographs with a discs.csv of true centres.")
    ],
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Score the half that the finder was tuned on.")
    ] = False,
) -> None:
    """Print how often the optic disc is found, in the half of each folder that it was not tuned on."""
    found = f"within {TOLERANCE_PIXELS} px"
    header = ["change", found, "median error, px", "taken for a crop", "flagged", "missed and not flagged"]
    for folder, marked in [(folder, read_marked(folder)) for folder in folders]:
        part = [photograph for photograph in marked if is_held_out(photograph.path) != tuning]
        title = f"{folder.resolve().name}, {'tuning' if tuning else 'held-out'} half: {len(part)} photographs"
        columns = (outcome.T for outcome in find_discs(part))
        print_table(f"{title}, at {_SIDE} px across", header, map(_row, CHANGES, *columns) if part else ())


def _row(change: str, errors: np.ndarray, taken_for_crop: np.ndarray, flagged: np.ndarray) -> list[object]:
    missed = errors > TOLERANCE_PIXELS
    counts = (int(part.sum()) for part in (taken_for_crop, flagged, missed & ~flagged))
    return [change, f"{1 - missed.mean():.1%}", f"{np.median(errors):.1f}", *counts]


if __name__ == "__main__":
    run_script(report)
