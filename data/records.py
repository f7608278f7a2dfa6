"""The records that every table and data set becomes."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
DAYS_PER_MONTH = 365.25 / 12


@dataclass(frozen=True)
class Photograph:
    """An image file.

    `disc` is the user's own (x, y) of the optic disc, in the upright original's pixels. `origin` says
    where the file was named, such as "visits.csv, row 5", for messages. `kind` and `disc_diameter_px` are
    what the table states of it, if anything: a whole photograph or a crop of the disc, and the disc's size.
    Reading a table fills `digest`, the file's SHA-256, and `flags`, which say why the picture is unusable.
    """

    path: Path
    disc: tuple[float, float] | None = None
    origin: str = field(default="", compare=False)
    kind: Literal["whole", "crop"] | None = field(default=None, kw_only=True)
    disc_diameter_px: float | None = field(default=None, kw_only=True)
    digest: str = field(default="", compare=False, kw_only=True)
    flags: tuple[str, ...] = field(default=(), compare=False, kw_only=True)


@dataclass(frozen=True)
class Frame(Photograph):
    """One picture of a stack, uint8 (pictures, size, size, 3) in a .npy file, as Tumor-CIFAR's are kept."""

    index: int = 0


@dataclass(frozen=True)
class Visit:
    """One eye on one day.

    `months` counts from the eye's first visit, and `label` is 0, 1 or None for ungraded. `columns` has
    the table's further columns as text, and `covariates` those of their cells that are numbers, or
    a two-valued covariate's 0 and 1. A blank cell, or a code for one, is in neither. A picture that no model
    should see, such as a black frame, is the `unusable_photograph` and leaves `photograph` empty.
    No forecaster sees the day's `other_photographs`.
    """

    months: float
    photograph: Photograph | None = None
    label: int | None = None
    date: datetime.date | None = None
    covariates: Mapping[str, float] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    origin: str = field(default="", compare=False)
    unusable_photograph: Photograph | None = None
    other_photographs: tuple[Photograph, ...] = field(default=(), compare=False, repr=False)

    @property
    def any_photograph(self) -> Photograph | None:
        return self.photograph or self.unusable_photograph

    @property
    def all_photographs(self) -> list[Photograph]:
        return [each for each in (self.any_photograph, *self.other_photographs) if each]


@dataclass(frozen=True)
class EyeHistory:
    """All visits of one eye ("OD" or "OS"), earliest first.

    `clips` are those that a published data set cut from this eye, each as the indices of its visits.
    """

    patient_id: str
    eye: str
    visits: tuple[Visit, ...]
    split: Split | None = None
    clips: tuple[tuple[int, ...], ...] = ()

    @property
    def photographs(self) -> list[Photograph]:
        return [visit.photograph for visit in self.visits if visit.photograph]

    @property
    def converts(self) -> bool:
        """Whether the first graded visit is negative, and a later one positive."""
        labels = [visit.label for visit in self.visits if visit.label is not None]
        return 1 in labels and labels[0] == 0


@dataclass(frozen=True)
class CaptionExample:
    """A photograph with its keywords and, for training and scoring, its description.

    `sex` is "female" or "male", and `eye` is "OD" or "OS". `name` is the image as the table wrote it.
    """

    photograph: Photograph
    keywords: str = ""
    description: str = ""
    patient_id: str | None = None
    split: Split | None = None
    age: int | None = None
    sex: str | None = None
    eye: str | None = None
    name: str = field(default="", compare=False)
