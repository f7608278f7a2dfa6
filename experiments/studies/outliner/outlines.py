"""Photographs with outlines of disc and cup: a folder of masks, or GRAPE with its table of sizes."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from retinacast.data.photographs.reading import SUFFIXES, read_photograph, reduced
from retinacast.data.records import Split
from retinacast.errors import InputError
from retinacast.measuring.ellipses import Ellipse

_LONGEST_SIDE = 900
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.145
_FEWEST_PATIENTS = 7
# A crop's side, as a share of the side of GRAPE's whole photograph, lies between these.
_CROP_SHARES = (0.25, 0.31)


@dataclass(frozen=True)
class Outlined:
    """RGB pixels and their ellipses. Where `placed` is False, only the ellipses' sizes are known.

    `whole` is the photograph that this one was cut from, if there is one.
    """

    name: str
    patient: str
    pixels: np.ndarray
    disc: Ellipse
    cup: Ellipse
    placed: bool = True
    whole: "Outlined | None" = None

    @property
    def vcdr(self) -> float:
        return self.cup.height / self.disc.height

    def resized(self, pixels: np.ndarray, left: float = 0, top: float = 0) -> "Outlined":
        """The ellipses on `pixels`, a resized copy, and then moved by (left, top)."""
        across, down = np.divide(pixels.shape[1::-1], self.pixels.shape[1::-1])
        matrix = np.array([[across, 0, left + (across - 1) / 2], [0, down, top + (down - 1) / 2]])
        return replace(self, pixels=pixels, disc=self.disc.moved(matrix), cup=self.cup.moved(matrix))


def read_outlines(folder: Path) -> list[Outlined]:
    """GRAPE's folder has cup_disc.csv. Any other has images/ and masks/, whose files have the same stems.

    A mask is black outside the disc, grey on the rim and white on the cup. A name's patient is its part
    before the first underscore.
    """
    if (folder / "cup_disc.csv").is_file():
        with (folder / "cup_disc.csv").open(encoding="utf-8-sig", newline="") as file:
            return [_from_grape(folder, row) for row in csv.DictReader(file)]
    images, masks = (
        {path.stem: path for path in sorted((folder / name).glob("*")) if path.suffix.lower() in SUFFIXES}
        for name in ("images", "masks")
    )
    if not images:
        raise InputError(f"{folder} has neither cup_disc.csv nor photographs in images/.")
    if unpaired := sorted(images.keys() ^ masks.keys()):
        raise InputError(f"In {folder}, '{unpaired[0]}' is in only one of images/ and masks/.")
    return [_from_mask(images[name], masks[name]) for name in images]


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


def _from_mask(image: Path, mask: Path) -> Outlined:
    pixels, levels = read_photograph(image), read_photograph(mask)[..., 0]
    if levels.shape != pixels.shape[:2]:
        raise InputError(f"{mask} and {image} differ in size.")
    disc, cup = levels > 64, levels > 192
    if not cup.any() or disc[[0, 0, -1, -1], [0, -1, 0, -1]].all() or (disc == cup).all():
        raise InputError(f"{mask} must be black (0) outside the disc, 128 on the rim and 255 on the cup.")
    full = Outlined(image.stem, image.stem.split("_")[0], pixels, Ellipse.around(disc), Ellipse.around(cup))
    return full.resized(reduced(pixels, _LONGEST_SIDE))


def _from_grape(folder: Path, row: dict[str, str]) -> Outlined:
    path = folder / row["image"]
    pixels, placed = read_photograph(path), bool(row["disc_x"])
    x, y = (float(row["disc_x"]), float(row["disc_y"])) if placed else np.divide(pixels.shape[1::-1], 2)
    disc = Ellipse(x, y, float(row["disc_w"]), float(row["disc_h"]))
    cup = Ellipse(
        x + float(row["cup_dx"]), y + float(row["cup_dy"]), float(row["cup_w"]), float(row["cup_h"])
    )
    crop = Outlined(path.stem, path.stem.split("_")[0], pixels, disc, cup, placed)
    whole = folder / "cfp" / path.name
    return replace(crop, whole=_within(crop, read_photograph(whole))) if placed and whole.is_file() else crop


def _within(crop: Outlined, whole: np.ndarray) -> Outlined:
    """The crop's ellipses on the whole photograph, where the crop is found by correlation."""
    low, high = (round(share * len(whole)) for share in _CROP_SHARES)
    small = reduced(crop.pixels, 2 * high)

    def match(side: int, within: np.ndarray) -> tuple[float, tuple[int, int], np.ndarray]:
        piece = cv2.resize(small, (side, side), interpolation=cv2.INTER_AREA)
        scores = cv2.matchTemplate(within[..., 1], piece[..., 1], cv2.TM_CCOEFF_NORMED)
        return float(scores.max()), cv2.minMaxLoc(scores)[3], piece

    margin = high - low
    left, top = (max(0, at - margin) for at in match((low + high) // 2, whole)[1])
    near = whole[top : top + high + 2 * margin, left : left + high + 2 * margin]
    sides = range(low, min(high, *near.shape[:2]) + 1)
    _, (x, y), piece = max((match(side, near) for side in sides), key=lambda found: found[0])
    return replace(crop.resized(piece, left + x, top + y), pixels=whole)
