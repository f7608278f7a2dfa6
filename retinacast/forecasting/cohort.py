"""Whether a cohort can train a forecaster, found out before TensorFlow is imported."""

from collections.abc import Sequence

import numpy as np

from retinacast.data.clips import clips_with_targets
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory
from retinacast.data.tables.table import abridged
from retinacast.errors import InputError
from retinacast.measuring.covariate import needs_measuring
from retinacast.settings import ForecasterSettings, Settings


def covariate_values(eyes: Sequence[EyeHistory], names: Sequence[str]) -> np.ndarray:
    """(visits, covariates), NaN where a cell is blank. A cell that is not a number is an error."""
    visits = [visit for eye in eyes for visit in eye.visits]
    problems = [
        f"{visit.origin}: {name} is '{visit.columns[name]}', which is not a number. Blank means unknown."
        for visit in visits
        for name in names
        if name in visit.columns and name not in visit.covariates
    ]
    if problems:
        raise InputError("\n".join(abridged(problems)))
    values = [[visit.covariates.get(name, np.nan) for name in names] for visit in visits]
    return np.array(values, "float64").reshape(len(visits), len(names))


def absent_covariates(eyes: Sequence[EyeHistory], names: Sequence[str]) -> list[str]:
    """Those of the names for which no visit has a value."""
    blank = np.isnan(covariate_values(eyes, names)).all(axis=0)
    return [name for name, absent in zip(names, blank, strict=True) if absent]


def require_trainable(eyes: Sequence[EyeHistory], settings: Settings) -> None:
    """Raises InputError if a forecaster has too little to learn from. A captioner checks its own data."""
    if not isinstance(settings, ForecasterSettings):
        return
    train, validation = ([eye for eye in eyes if eye.split == split] for split in ("train", "validation"))
    covariate_values(eyes, settings.covariates)
    absent = absent_covariates(train, settings.covariates)
    if absent := [name for name in absent if not needs_measuring(eyes, [name])]:
        numeric = sorted({name for eye in eyes for visit in eye.visits for name in visit.covariates})
        raise InputError(
            f"Setting covariates: no training visit has a number for {', '.join(absent)}. "
            f"The table's numeric columns are: {', '.join(numeric) or 'none'}."
        )
    if settings.reads_photographs and not any(visit.photograph for eye in train for visit in eye.visits):
        raise InputError("No training visit has a photograph. Check the table's image column.")
    clips = (
        clips_with_targets(train, settings, settings.clip_visits, settings.target_visit),
        clips_with_targets(validation, settings, settings.clip_visits, settings.target_visit),
    )
    objective = objective_of(settings)
    for name, some in zip(("training", "validation"), clips, strict=True):
        if not some:
            visit = "negative visit of an eye never yet positive" if objective.cumulative else "visit"
            raise InputError(
                f"The {name} patients have nothing to forecast: no {visit} is followed by a labelled visit."
            )
    targets = (
        target for clip in clips[0] for visit in clip.shown for target in objective.targets(clip, visit)
    )
    labels = {target.label for target in targets if target}
    if objective.cumulative and 1 not in labels:
        confirmed = " that the next graded visit confirms" if settings.confirm_conversion else ""
        raise InputError(
            f"No training eye converts: none has a negative visit, then its first positive{confirmed}."
        )
    if len(labels) < 2:
        kind = "positive" if labels == {1} else "negative"
        raise InputError(f"Every visit that training would forecast is {kind}. A model needs both kinds.")
