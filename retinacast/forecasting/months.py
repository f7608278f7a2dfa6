"""The horizons that a user asks about."""

import math
from collections.abc import Sequence

import numpy as np

from retinacast.errors import InputError
from retinacast.settings import ForecasterSettings

Months = Sequence[float] | float | None

CLINICS_MONTHS = (12.0, 24.0, 60.0)
MAX_MONTHS, MAX_HORIZONS = 1200, 240


def checked_months(
    months: Months, settings: ForecasterSettings, holder: object, default: Sequence[float] = CLINICS_MONTHS
) -> list[float]:
    """Distinct horizons, or none for a model that is not told the date. `holder` is where the model is."""
    if not settings.conditional:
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
