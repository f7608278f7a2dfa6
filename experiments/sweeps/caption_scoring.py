"""A captioner's scores on its test split, or those of its controls."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retinacast.captioning import Captioner
from retinacast.captioning.controls import CONTROLS
from retinacast.captioning.evaluate import predictions, score
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import CaptionExample
from retinacast.errors import InputError
from retinacast.experiments.sweeps.jobs import Scoring
from retinacast.experiments.sweeps.metrics import CAPTION_METRICS
from retinacast.files import digest_of
from retinacast.reporting.pages import embed_image

_EXAMPLES, _EXAMPLE_PIXELS = 4, 256


def caption_scores(
    captioner: Captioner, records: Sequence[CaptionExample], scoring: Scoring
) -> dict[str, Any]:
    training, test = ([r for r in records if r.split == split] for split in ("train", "test"))
    if not test:
        raise InputError("There is nothing to score: no test row has a description.")
    table = predictions(captioner, test, training, scoring.count, scoring.protocol == "controls")
    if scoring.protocol == "controls":
        scored = {
            title: _scored(table, f"control_{n}") for n, title in CONTROLS.items() if f"control_{n}" in table
        }
        return {"scores": {}, "controls": scored, "offered": list(CONTROLS)}
    examples = [
        {
            # The picture itself, since the scores outlive the data's place.
            "image": embed_image(read_photograph(Path(row["path"]), _EXAMPLE_PIXELS), _EXAMPLE_PIXELS),
            **{name: row[name] for name in ("keywords", "reference", "caption")},
        }
        for row in table.iloc[np.random.default_rng(0).permutation(len(table))[:_EXAMPLES]].to_dict("records")
    ]
    return _scored(table, "caption") | {"examples": examples}


def _scored(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """`draws` has each bootstrap resample's score. Rows with one `test_digest` had the same resamples."""
    references, captions = table["reference"].tolist(), table[column].tolist()
    patients = [str(row.patient_id or row.path) for row in table.itertuples()]
    scores = score(table, column, meteor=True)
    return {
        "scores": scores.as_json(),
        "scored": len(table),
        "distinct_captions": len(set(captions)),
        "notes": list(scores.notes),
        "test_digest": digest_of(references, np.unique(patients, return_inverse=True)[1].tolist()),
        "draws": {
            name: [None if np.isnan(draw) else draw for draw in scores.draws[name].tolist()]
            for name in CAPTION_METRICS
        },
    }
