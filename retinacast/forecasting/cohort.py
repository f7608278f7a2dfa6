"""Whether a cohort can train a forecaster, found out before TensorFlow is imported."""

from collections.abc import Sequence

from retinacast.data.clips import Clip, clips_with_targets
from retinacast.data.covariates import absent_covariates, covariate_values, numeric_columns
from retinacast.data.objectives import objective_of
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
    return clips
