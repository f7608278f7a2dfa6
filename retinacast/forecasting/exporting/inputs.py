"""A table's eyes as the arrays that a run's model, or its export, takes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from retinacast.data import forecast_examples
from retinacast.data.clips import cut
from retinacast.data.sources import Source
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.measuring.covariate import as_in_training
from retinacast.runs import Run
from retinacast.settings import ForecasterSettings


def model_inputs(
    run: Run | Path | str, table: Source, *, options: TableOptions | None = None
) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    """(patient id, eye, inputs) for each eye that gives the model anything, as `forecast` prepares them.

    The inputs are float32, with a batch of one. For c-glim and glim-survival, add `horizon_months`.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    settings = run.settings
    if not isinstance(settings, ForecasterSettings):
        raise InputError("model_inputs is for forecasters, and this run holds a captioner.")
    reading = run.read_table(table, options)
    reading.announce()
    eyes = as_in_training(reading.records, run.facts)

    from retinacast.forecasting.visuals import visuals_of

    visuals = visuals_of(None, settings)
    visuals.prepared(eyes)
    pixels = visuals.as_pixels() if settings.reads_photographs else None
    clips = (clip for eye in eyes if (clip := cut(eye, settings)).shown)
    batches = ((clip.eye, forecast_examples.padded_inputs([clip], pixels, settings)) for clip in clips)
    return (
        (eye.patient_id, eye.eye, {k: v.astype("float32") for k, v in own.items()}) for eye, own in batches
    )
