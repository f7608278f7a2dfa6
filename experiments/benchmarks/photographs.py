"""Six-megapixel photographs prepared in a second: `python -m retinacast.experiments.benchmarks.photographs`.

The photographs are simulated, enlarged, and given the sensor noise that makes a camera's JPEG slow to decode.
"""

import os
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from retinacast.console import print_table, run_script
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import Photograph
from retinacast.data.simulation import simulate
from retinacast.experiments.benchmarks.measuring import Figure, seconds

_WIDTH, _HEIGHT = 3000, 2000
_COUNT = 40
_REPEATS = 3


def write_photographs(folder: Path, count: int = _COUNT) -> list[Photograph]:
    """Different JPEGs of 3000 x 2000 pixels, at quality 97, each a field on a black surround."""
    simulate(folder / "cohort", eyes=max(4, count // 6 + 1), image_size=512)
    noise = np.random.default_rng(0).normal(0, 4, (_HEIGHT, _HEIGHT, 3)).round().astype(np.int16)
    margin = (_WIDTH - _HEIGHT) // 2
    photographs = []
    for source in sorted((folder / "cohort" / "images").iterdir())[:count]:
        field = cv2.add(cv2.resize(read_photograph(source), (_HEIGHT, _HEIGHT)), noise, dtype=cv2.CV_8U)
        frame = cv2.copyMakeBorder(field, 0, 0, margin, margin, cv2.BORDER_CONSTANT)
        Image.fromarray(frame).save(folder / source.name, quality=97, subsampling=1)
        photographs.append(Photograph(folder / source.name))
    return photographs


def measure() -> list[Figure]:
    timings: dict[str, list[float]] = {"cold": [], "warm": []}
    with tempfile.TemporaryDirectory() as scratch:
        photographs = write_photographs(Path(scratch))
        megabytes = np.mean([photograph.path.stat().st_size for photograph in photographs]) / 1e6
        for repeat in range(_REPEATS):
            with mock.patch.dict(os.environ, RETINACAST_CACHE=f"{scratch}/cache-{repeat}"):
                for runs in timings.values():
                    runs.append(seconds(lambda: prepare_photographs(photographs, "polar", 224)))
    cold, warm = (len(photographs) / min(runs) for runs in timings.values())
    what = f"Polar views a second, of simulated {_WIDTH} x {_HEIGHT} JPEGs of {megabytes:.1f} MB"
    return [Figure(what, f"{cold:.0f}", "20"), Figure("The same, from the cache", f"{warm:.0f}")]


def main() -> None:
    """Time the preparation of large photographs."""
    print_table(f"Best of {_REPEATS}", ("", "measured", "goal"), measure())


if __name__ == "__main__":
    run_script(main)
