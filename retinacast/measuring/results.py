"""What is measured in one photograph, and the flags that it can carry."""

import os
from dataclasses import dataclass
from pathlib import Path

from retinacast.measuring.ellipses import Ellipse

# With these two, there is no number.
NO_DISC = "no optic disc was found"
DISC_CUT_OFF = "part of the disc is outside the picture"
# With these, there is a number to be checked by eye.
UNCLEAR_DISC = "unsure: the disc is not clear"
UNCLEAR_CUP = "unsure: the cup is not clear"
FEW_PIXELS = "unsure: the disc has too few pixels"

SIZES = ("disc_x", "disc_y", "disc_height", "disc_width", "cup_x", "cup_y", "cup_height", "cup_width")


@dataclass(frozen=True)
class Measurement:
    """The disc and cup in the upright original's pixels. Where there are none, `flags` says why."""

    image: Path
    disc: Ellipse | None
    cup: Ellipse | None
    flags: tuple[str, ...]

    @property
    def vcdr(self) -> float | None:
        """The vertical cup-to-disc ratio."""
        return round(self.cup.height / self.disc.height, 3) if self.disc and self.cup else None

    def sizes(self) -> dict[str, float | None]:
        """By the names of the columns of measurements.csv."""
        ellipses = {"disc": self.disc, "cup": self.cup}
        return {
            f"{part}_{size}": round(getattr(ellipses[part], size), 1) if ellipses[part] else None
            for part, size in (name.split("_") for name in SIZES)
        }


def short_name(path: Path) -> str:
    """A file's name under its folder's, as text that can be written even if the name is not UTF-8."""
    return os.fsencode(Path(path.parent.name, path.name).as_posix()).decode(errors="replace")
