"""What embedding each photograph once saves, with paper-size models on simulated eyes of SIGF's shape."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.experiments.benchmarks.measuring import Figure, best_of, seconds
from retinacast.settings import ForecasterSettings, resolve

_EYES, _HORIZONS = 16, 60


def measure(scratch: Path, **overrides: Any) -> list[Figure]:
    from retinacast.forecasting.training import ForecastDatasets

    # isort: split
    from retinacast.forecasting.forecaster import Forecaster
    from retinacast.models.registry import build_from, objective_of
    from retinacast.runs.facts import ForecasterFacts
    from retinacast.training.step import TracedOnce

    def paper(model: str) -> ForecasterSettings:
        settings = resolve(model, "paper", **overrides)
        assert isinstance(settings, ForecasterSettings)
        return settings

    os.environ["RETINACAST_CACHE"] = mkdtemp(dir=scratch)
    eyes = read_visits(simulate(scratch / "reuse", eyes=_EYES).visits).records
    data = ForecastDatasets([replace(eye, split="validation") for eye in eyes], paper("glim"))
    training = data.training(build_from(data.settings))
    scorer = TracedOnce(training.trained, data.settings, training.twins)
    scorer.compile(loss=objective_of(data.settings).loss(), run_eagerly=True, jit_compile=False)
    # The first pass traces the graph, and has oneDNN make its kernels for each shape of batch.
    timings = [
        best_of(3, partial(scorer.evaluate, each, verbose=0))
        for each in (data.validation, training.validation)
    ]
    clips = data.clips("validation")

    facts = ForecasterFacts(horizon_months=(1, _HORIZONS), calibration=None)
    conditional = Forecaster(build_from(paper("c-glim")), paper("c-glim"), facts)
    eye = sorted(eyes, key=lambda eye: len(eye.visits))[_EYES // 2]

    def forecast(horizons: int, embed: bool) -> float:
        timings = []
        for _ in range(3):
            if embed:
                os.environ["RETINACAST_CACHE"] = mkdtemp(dir=scratch)
                conditional.visuals.encoded.features.clear()
                for view in conditional.prepared([eye]).values():
                    view.pixels()
            timings.append(seconds(lambda: conditional.forecast([eye], range(1, horizons + 1))))
        return min(timings)

    def new_features() -> int:
        os.environ["RETINACAST_CACHE"] = cache = mkdtemp(dir=scratch)
        counts = []
        for history in (replace(eye, visits=eye.visits[:-1]), eye):
            Forecaster(conditional.model, conditional.settings, conditional.facts).forecast([history], [12])
            counts.append(sum(path.is_file() for path in Path(cache, "features").rglob("*")))
        return counts[1] - counts[0]

    (one, many), (one_cached, many_cached) = (
        [forecast(n, embed) for n in (1, _HORIZONS)] for embed in (True, False)
    )
    return [
        Figure(
            f"Scoring {len(clips)} overlapping clips, against clip by clip",
            f"{timings[0] / timings[1]:.1f} times as fast ({timings[1]:.1f} s)",
            "2 times",
        ),
        Figure(
            f"{_HORIZONS} horizons against one, for {len(eye.visits)} visits",
            f"{many / one:.1f} times ({many:.2f} s)",
            "3 times",
        ),
        Figure(
            "The same, with its features already in memory",
            f"{many_cached / one_cached:.1f} times ({many_cached:.2f} s)",
        ),
        Figure("Photographs embedded for one new visit, with a warm cache", str(new_features()), "1"),
    ]
