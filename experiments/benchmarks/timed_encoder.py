"""Timing the default preset's frozen encoder: `python timed_encoder.py RESULT.json PHOTOGRAPHS PRECISION`.

Like `timed_training`, this also runs in another checkout, so in float32 it imports only names of release 0.1.
"""

import json
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph
from retinacast.models import build
from retinacast.models.glim import image_encoder_of
from retinacast.models.graph import graph_function
from retinacast.settings import resolve

_BATCH, _REPEATS = 8, 6


def measure(folder: Path, precision: str) -> dict[str, Any]:
    settings, encoder = resolve("glim", "default"), image_encoder_of(build("glim"))
    if precision == "bfloat16":
        from retinacast.models.precision import through_bfloat16

        encoder = through_bfloat16(encoder)
    photographs = [Photograph(path) for path in sorted(folder.iterdir())[:_BATCH]]
    views = prepare_photographs(photographs, settings.view, settings.image_size)
    pixels = np.stack([view.pixels() for view in views])
    embed = graph_function(encoder, (None, *pixels.shape[1:]))
    return {
        "models_file": str(Path(sys.modules[build.__module__].__file__ or "").resolve()),
        "features": embed(pixels).tolist(),
        "rate": len(pixels) / min(timeit.repeat(lambda: embed(pixels), number=1, repeat=_REPEATS)),
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(measure(Path(sys.argv[2]), sys.argv[3])))
