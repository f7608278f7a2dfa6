"""What a run keeps of its training eyes, so that a forecast can be flagged where it goes beyond them."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from retinacast.data.clips import clips_with_targets, targets_of
from retinacast.data.covariates import covariate_values
from retinacast.data.records import EyeHistory
from retinacast.data.tables.missing_codes import missing_codes
from retinacast.settings import ForecasterSettings

ENOUGH_PAIRS = 20


class CovariateRange(BaseModel, frozen=True):
    """Of the training visits' values, without missing-value codes."""

    low: float
    high: float
    standard_deviation: float


class TrainingRanges(BaseModel, frozen=True):
    """`longest_horizons_months` has the times between the ENOUGH_PAIRS pairs of visits furthest apart."""

    covariates: dict[str, CovariateRange]
    longest_horizons_months: list[float]


def training_ranges(train: Sequence[EyeHistory], settings: ForecasterSettings) -> TrainingRanges:
    covariates = {}
    for name, column in zip(settings.covariates, covariate_values(train, settings.covariates).T, strict=True):
        values = column[~np.isnan(column)]
        values = values[~np.isin(values, list(missing_codes(values.tolist())))]
        if len(values):
            covariates[name] = CovariateRange(
                low=values.min(), high=values.max(), standard_deviation=values.std()
            )
    # Overlapping clips repeat a pair, which counts once.
    pairs = {
        (clip.eye.patient_id, clip.eye.eye, visit, ahead): target.months - clip.eye.visits[visit].months
        for clip in clips_with_targets(train, settings, settings.clip_visits, settings.target_visit)
        for visit in clip.shown
        for ahead, target in enumerate(targets_of(clip, visit, settings))
        if target
    }
    longest = [round(months, 1) for months in sorted(pairs.values(), reverse=True)[:ENOUGH_PAIRS]]
    return TrainingRanges(covariates=covariates, longest_horizons_months=longest)
