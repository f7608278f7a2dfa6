"""Whether a cohort can train a forecaster, found out before TensorFlow is imported."""

from collections.abc import Sequence

from retinacast.data.clips import Clip, clips_with_targets
from retinacast.data.covariates import absent_covariates, covariate_values, numeric_columns
from retinacast.data.records import EyeHistory
from retinacast.errors import InputError
from retinacast.measuring.covariate import needs_measuring
from retinacast.settings import ForecasterSettings


def training_clips(eyes: Sequence[EyeHistory], settings: ForecasterSettings) -> tuple[list[Clip], list[Clip]]:
    """The training and validation clips. Raises InputError if there is too little to learn from."""
    train, validation = ([eye for eye in eyes if eye.split == split] for split in ("train", "validation"))
    covariate_values(eyes, settings.covariates)
    absent = absent_covariates(train, settings.covariates)
    if absent := [name for name in absent if not needs_measuring(eyes, [name])]:
        raise InputError(
            f"Setting covariates: no training visit has a number for {', '.join(absent)}. "
            f"The table's numeric columns are: {', '.join(numeric_columns(eyes)) or 'none'}."
        )
    if not any(visit.photograph for eye in train for visit in eye.visits):
        raise InputError("No training visit has a photograph. Check the table's image column.")
    clips = (
        clips_with_targets(train, settings, settings.clip_visits, settings.target_visit),
        clips_with_targets(validation, settings, settings.clip_visits, settings.target_visit),
    )
    for name, some in zip(("training", "validation"), clips, strict=True):
        if not some:
            raise InputError(
                f"The {name} patients have nothing to forecast: no visit is followed by a labelled visit."
            )
    labels = {target.label for clip in clips[0] for visit in clip.shown if (target := clip.target(visit))}
    if len(labels) < 2:
        kind = "positive" if labels == {1} else "negative"
        raise InputError(f"Every visit that training would forecast is {kind}. A model needs both kinds.")
    return clips
