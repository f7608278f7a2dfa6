"""Photographs with outlines of disc and cup: a folder of masks, or GRAPE with its table of sizes."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from retinacast.data.photographs.reading import SUFFIXES, read_photograph, reduced
from retinacast.data.records import Split
from retinacast.errors import InputError
from retinacast.files import read_csv
from retinacast.measuring.results import Ellipse

_LONGEST_SIDE = 1024
_POINTS = 90
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.145
_FEWEST_PATIENTS = 7


@dataclass(frozen=True)
class Outlined:
    """RGB pixels, and `outlines` (2, points, 2): x and y along the disc's edge and the cup's.

    `readings` has each reader's ratio. Where `placed` is False, only the outlines' sizes are known.
    `whole` is the photograph that this crop was cut from, if there is one.
    """

    name: str
    clinic: str
    pixels: np.ndarray
    outlines: np.ndarray
    readings: tuple[float, ...]
    placed: bool = True
    whole: Path | None = None

    @property
    def patient(self) -> str:
        return self.name.split("_")[0]

    @property
    def eye(self) -> str:
        """Names with two underscores or more are of one eye if they differ only after the last."""
        return self.name.rpartition("_")[0] if self.name.count("_") >= 2 else self.name

    @property
    def disc(self) -> Ellipse:
        return bounding_ellipse(self.outlines[0])

    @property
    def vcdr(self) -> float:
        return float(np.mean(self.readings))


def bounding_ellipse(outline: np.ndarray) -> Ellipse:
    low, high = outline.min(axis=0), outline.max(axis=0)
    return Ellipse(*((low + high) / 2).tolist(), *(high - low).tolist())


def ratio_of(outlines: np.ndarray) -> np.ndarray:
    """(..., 2, points, 2) -> (...): the cup's height over the disc's."""
    heights = np.ptp(outlines[..., 1], axis=-1)
    return heights[..., 1] / heights[..., 0]


def with_ratio(outlines: np.ndarray, ratio: float) -> np.ndarray:
    """The outlines, with the cup scaled around its centre to have this ratio."""
    disc, cup = outlines
    centre = np.array(bounding_ellipse(cup)[:2])
    return np.stack([disc, centre + (cup - centre) * ratio / ratio_of(outlines)])


def read_outlines(folder: Path) -> list[Outlined]:
    """GRAPE's folder has cup_disc.csv. Any other has images/ and masks/, whose files have the same stems.

    A mask is black outside the disc, grey on the rim and white on the cup. A ratios.csv beside them may give
    each reader's ratio, in the columns image, expert_1, expert_2 and so on.
    """
    if (folder / "cup_disc.csv").is_file():
        return [_from_grape(folder, row) for row in read_csv(folder / "cup_disc.csv")]
    images, masks = (
        {path.stem: path for path in sorted((folder / name).glob("*")) if path.suffix.lower() in SUFFIXES}
        for name in ("images", "masks")
    )
    if not images:
        raise InputError(f"{folder} has neither cup_disc.csv nor photographs in images/.")
    if unpaired := sorted(images.keys() ^ masks.keys()):
        raise InputError(f"In {folder}, '{unpaired[0]}' is in only one of images/ and masks/.")
    readings = {
        Path(row["image"]).stem: tuple(float(row[name]) for name in row if name.startswith("expert_"))
        for row in (read_csv(folder / "ratios.csv") if (folder / "ratios.csv").is_file() else ())
    }
    return [_from_mask(folder, images[name], masks[name], readings.get(name, ())) for name in images]


def split_by_patient(outlines: list[Outlined]) -> dict[Split, list[Outlined]]:
    """The same split for the same patients, whatever the seed of the fitting."""
    patients = sorted({each.patient for each in outlines}, key=lambda name: (len(name), name))
    if len(patients) < _FEWEST_PATIENTS:
        raise InputError(
            f"Fitting needs {_FEWEST_PATIENTS} patients or more, and there are {len(patients)}. "
            "A file's patient is the part of its name before the first underscore."
        )
    shuffled = [patients[index] for index in np.random.default_rng(0).permutation(len(patients))]
    test, validation = (round(share * len(patients)) for share in (_TEST_SHARE, _VALIDATION_SHARE))
    parts: dict[Split, list[str]] = {
        "train": shuffled[test + validation :],
        "validation": shuffled[test : test + validation],
        "test": shuffled[:test],
    }
    return {split: [each for each in outlines if each.patient in own] for split, own in parts.items()}


def _from_mask(folder: Path, image: Path, mask: Path, readings: tuple[float, ...]) -> Outlined:
    pixels, levels = read_photograph(image), read_photograph(mask)[..., 0]
    if levels.shape != pixels.shape[:2]:
        raise InputError(f"{mask} and {image} differ in size.")
    disc, cup = levels > 64, levels > 192
    if not cup.any() or disc[[0, 0, -1, -1], [0, -1, 0, -1]].all() or (disc == cup).all():
        raise InputError(f"{mask} must be black (0) outside the disc, 128 on the rim and 255 on the cup.")
    small = reduced(pixels, _LONGEST_SIDE)
    outlines = (np.stack([_edge(disc), _edge(cup)]) + 0.5) * len(small) / len(pixels) - 0.5
    return Outlined(image.stem, str(folder), small, outlines, readings or (float(ratio_of(outlines)),))


def _edge(mask: np.ndarray) -> np.ndarray:
    """(_POINTS, 2) along the edge of a mask's largest part."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    points = max(contours, key=len)[:, 0]
    points = points[np.linspace(0, len(points), _POINTS, endpoint=False).astype(int)]
    outward = points - points.mean(axis=0)
    # A contour runs through the centres of the outermost pixels, half a pixel inside the edge.
    return points + 0.5 * outward / (np.hypot(*outward.T)[:, None] + 1e-9)


def _from_grape(folder: Path, row: dict[str, str]) -> Outlined:
    path = folder / row["image"]
    pixels, placed = read_photograph(path), bool(row["disc_x"])
    x, y = (float(row["disc_x"]), float(row["disc_y"])) if placed else np.divide(pixels.shape[1::-1], 2)
    disc = Ellipse(x, y, float(row["disc_w"]), float(row["disc_h"]))
    cup = Ellipse(
        x + float(row["cup_dx"]), y + float(row["cup_dy"]), float(row["cup_w"]), float(row["cup_h"])
    )
    outlines, whole = np.stack([disc.outline(_POINTS), cup.outline(_POINTS)]), folder / "cfp" / path.name
    readings = (cup.height / disc.height,)
    return Outlined(
        path.stem, str(folder), pixels, outlines, readings, placed, whole if whole.is_file() else None
    )
