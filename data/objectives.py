"""What a model is trained for: its targets, its loss, which forecasts are scored, and what its risk means.

Keras is imported only for the loss and the metrics, so that a table can be checked without waiting for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np

from retinacast.data.follow_up import FollowUp, at_risk, follow_up
from retinacast.data.records import EyeHistory, Visit
from retinacast.errors import InputError
from retinacast.settings import ForecasterSettings, Settings

if TYPE_CHECKING:
    import pandas as pd

    from retinacast.data.clips import Clip

Months = Sequence[float] | float | None

CLINICS_MONTHS = (12.0, 24.0, 60.0)
MAX_MONTHS, MAX_HORIZONS = 1200, 240


class NextWord:
    """The captioner's: the word after each prefix of the description."""

    def loss(self) -> Any:
        from retinacast.losses import CaptionCrossentropy

        return CaptionCrossentropy()

    def metrics(self) -> list[Any]:
        return []


@dataclass(frozen=True)
class NextVisit:
    """GLIM-Net's (Eq. 9): at each visit, the label of the next."""

    settings: ForecasterSettings
    # Whether the model is told how many months ahead to forecast.
    dated: ClassVar[bool] = False
    # Whether its risk is of converting by then, and not of a positive label on that day.
    cumulative: ClassVar[bool] = False
    # The horizons that `forecast` gives unless others are asked for.
    default_months: ClassVar[tuple[float, ...]] = ()
    # The sections of the report that score its forecasts for the next visit.
    sections: ClassVar[tuple[str, ...]] = ("negative_now", "all")

    def loss(self) -> Any:
        from retinacast.losses import ForecastCrossentropy

        return ForecastCrossentropy()

    def metrics(self) -> list[Any]:
        """Accuracy at a risk of a half, as in Figure 5, and AUC."""
        from retinacast.backend import keras

        return [keras.metrics.BinaryAccuracy(name="accuracy"), keras.metrics.AUC(20_001, name="auc")]

    def covers(self, visits: Sequence[Visit]) -> bool:
        """Whether an eye with these visits so far has such a risk at all."""
        return True

    def targets(self, clip: "Clip", visit: int) -> list[Visit | None]:
        """The k later visits that training compares a forecast with. Each is None where it is lacking."""
        return [clip.target(visit)]

    def count_targets(self, known: np.ndarray) -> np.ndarray:
        """The n of Eqs. 9 and 10 for each of the k targets, from which ones are `known` (forecasts, k)."""
        return known.sum(axis=0)

    def inputs(self, months_ahead: np.ndarray) -> dict[str, np.ndarray]:
        """What the model is told of `months_ahead` (batch, visits, k), negative where none is asked."""
        return {}

    def like_output(self, values: np.ndarray) -> np.ndarray:
        """Labels or weights (batch, visits, k), in the shape of the model's output."""
        return values[..., 0]

    def next_label(self, eye: EyeHistory, visit: int) -> int | None:
        """What a forecast for the next visit is scored against, or None."""
        return eye.visits[visit + 1].label

    def follow_up(self, eye: EyeHistory, visit: int) -> FollowUp | None:
        """What forecasts for fixed horizons are scored against, or None."""
        return None

    def bounds(self, visits: "pd.DataFrame") -> np.ndarray:
        """For each row of `scored_visits`, the months at which the outcome is known to be 0 and to be 1.

        The result is (rows, 2), with NaN where there is no such time. Calibration is fitted to these.
        """
        return np.column_stack([visits.months_ahead.where(visits.label == label) for label in (0, 1)])


class AtHorizon(NextVisit):
    """C-GLIM-Net's (Eq. 10): at each visit, the label on a later date that the model is told."""

    dated = True
    default_months: ClassVar[tuple[float, ...]] = (12.0,)

    def targets(self, clip: "Clip", visit: int) -> list[Visit | None]:
        return [clip.target(visit, ahead + 1) for ahead in range(self.settings.horizon_visits)]

    def inputs(self, months_ahead: np.ndarray) -> dict[str, np.ndarray]:
        return {"horizon_months": months_ahead}

    def like_output(self, values: np.ndarray) -> np.ndarray:
        return values

    def follow_up(self, eye: EyeHistory, visit: int) -> FollowUp | None:
        return follow_up(eye.visits, visit, self.settings.confirm_conversion)


class ByHorizon(AtHorizon):
    """The hazard head's: at each negative visit of an eye that has never been positive, when it converts."""

    cumulative = True
    default_months = CLINICS_MONTHS
    sections = ("negative_now",)

    def loss(self) -> Any:
        from retinacast.losses import SurvivalLikelihood

        return SurvivalLikelihood()

    def metrics(self) -> list[Any]:
        return []

    def covers(self, visits: Sequence[Visit]) -> bool:
        return at_risk(visits, self.settings.confirm_conversion)

    def targets(self, clip: "Clip", visit: int) -> list[Visit | None]:
        """The last negative visit, if that is a later one, and the first positive one."""
        if not (later := follow_up(clip.eye.visits[: clip.end], visit, self.settings.confirm_conversion)):
            return [None, None]
        return [None if later.last_negative is later.start else later.last_negative, later.first_positive]

    def count_targets(self, known: np.ndarray) -> np.ndarray:
        """The two terms are one likelihood."""
        return np.repeat(known.any(axis=1).sum(), 2)

    def next_label(self, eye: EyeHistory, visit: int) -> int | None:
        following, later = eye.visits[visit + 1], self.follow_up(eye, visit)
        return None if later is None or following.label is None else int(later.first_positive is following)

    def bounds(self, visits: "pd.DataFrame") -> np.ndarray:
        return np.column_stack([visits.negative_until.where(visits.negative_until > 0), visits.positive_by])


@overload
def objective_of(settings: ForecasterSettings) -> NextVisit: ...
@overload
def objective_of(settings: Settings) -> NextVisit | NextWord: ...
def objective_of(settings: Settings) -> NextVisit | NextWord:
    if not isinstance(settings, ForecasterSettings):
        return NextWord()
    return (ByHorizon if settings.survival else AtHorizon if settings.conditional else NextVisit)(settings)


def checked_months(
    months: Months, settings: ForecasterSettings, holder: object, default: Sequence[float] = CLINICS_MONTHS
) -> list[float]:
    """Distinct horizons, or none for a model that is not told the date. `holder` is where the model is."""
    if not objective_of(settings).dated:
        if months is not None:
            name = "GLIM-Net" if settings.model == "glim" else settings.model
            raise InputError(
                f"{holder} holds {name}, which forecasts the next visit whenever that is. "
                "For --months, train with --model glim-survival or --model c-glim."
            )
        return []
    asked = np.ravel(default if months is None else months)
    if asked.dtype.kind not in "iuf":
        raise InputError(f"--months takes numbers, but got {months!r}.")
    horizons = list({f"{horizon:g}": horizon for horizon in map(float, asked)}.values())
    if not 0 < len(horizons) <= MAX_HORIZONS:
        raise InputError(f"--months takes 1 to {MAX_HORIZONS} numbers, but got {len(horizons)}.")
    for horizon in horizons:
        if not (math.isfinite(horizon) and 0 < horizon <= MAX_MONTHS):
            raise InputError(f"--months must be above 0 and at most {MAX_MONTHS}, but got {horizon:g}.")
    return horizons


def parse_months(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise InputError(
            f"--months takes numbers with commas between, such as 12,24, but got '{text}'."
        ) from None
