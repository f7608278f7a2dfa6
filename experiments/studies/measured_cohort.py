"""Simulated eyes with a noisy reading of each cup and no photograph, so that many are affordable."""

import numpy as np

from retinacast.data.records import EyeHistory, Visit
from retinacast.data.simulation import CohortTruth

_READING_ERROR = 0.02


def measured(truth: CohortTruth, seed: int = 0) -> list[EyeHistory]:
    """Each visit has the covariate `cup`, its cup-to-disc ratio."""
    rng = np.random.default_rng(seed)
    return [
        EyeHistory(
            eye.patient_id,
            eye.eye,
            tuple(
                Visit(v.months, label=v.label, covariates={"cup": rng.normal(v.cup_to_disc, _READING_ERROR)})
                for v in eye.visits
            ),
        )
        for eye in truth.eyes
    ]
