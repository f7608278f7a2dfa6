"""A captioner's scores on its test split, or those of its controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retinacast.captioning import Captioner
from retinacast.captioning.evaluation.controls import CONTROLS, control_captions
from retinacast.captioning.evaluation.metrics import normalise, score_captions
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import CaptionExample
from retinacast.data.text.descriptions import as_scored
from retinacast.errors import InputError
from retinacast.experiments.sweeps.jobs import Scoring
from retinacast.experiments.sweeps.metrics import CAPTION_METRICS
from retinacast.files import digest_of
from retinacast.reporting.pages import embed_image
from retinacast.settings import CaptionerSettings

_EXAMPLES, _EXAMPLE_PIXELS = 4, 256


def caption_scores(
    captioner: Captioner, records: Sequence[CaptionExample], scoring: Scoring
) -> dict[str, Any]:
    settings = captioner.settings
    described = [record for record in records if normalise(as_scored(record.description, settings))]
    training, test = ([r for r in described if r.split == split] for split in ("train", "test"))
    if not test:
        raise InputError("There is nothing to score: no test row has a description.")
    if scoring.protocol == "controls":
        controls = control_captions(captioner, training, test, scoring.count)
        scored = {CONTROLS[name]: _scored(captions, test, settings) for name, captions in controls.items()}
        return {"scores": {}, "controls": scored, "offered": list(CONTROLS)}
    captions = [caption.text for caption in captioner.describe(test, scoring.count)]
    examples = [
        {
            # The picture itself, since the scores outlive the data's place.
            "image": embed_image(read_photograph(test[n].photograph.path, _EXAMPLE_PIXELS), _EXAMPLE_PIXELS),
            "keywords": test[n].keywords,
            "reference": test[n].description,
            "caption": captions[n],
        }
        for n in np.random.default_rng(0).permutation(len(test))[:_EXAMPLES]
    ]
    return _scored(captions, test, settings) | {"examples": examples}


def _scored(
    captions: Sequence[str], test: Sequence[CaptionExample], settings: CaptionerSettings
) -> dict[str, Any]:
    """`draws` has each bootstrap resample's score. Rows with one `test_digest` had the same resamples."""
    references = [as_scored(example.description, settings) for example in test]
    patients = [example.patient_id or str(example.photograph.path) for example in test]
    scores = score_captions([as_scored(text, settings) for text in captions], references, patients)
    return {
        "scores": scores.as_json(),
        "scored": len(test),
        "distinct_captions": len(set(captions)),
        "notes": list(scores.notes),
        "test_digest": digest_of(references, np.unique(patients, return_inverse=True)[1].tolist()),
        "draws": {
            name: [None if np.isnan(draw) else draw for draw in scores.draws[name].tolist()]
            for name in CAPTION_METRICS
        },
    }
