"""What embedding each photograph once saves, with paper-size models on simulated eyes of SIGF's shape."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from retinacast.data.clips import clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.experiments.benchmarks.measuring import Figure, best_of, seconds
from retinacast.settings import ForecasterSettings, resolve

_EYES, _HORIZONS = 16, 60


def measure(scratch: Path) -> list[Figure]:
    from retinacast.forecasting.training import CrossEntropyTerms

    # isort: split
    from retinacast.forecasting.forecaster import Forecaster
    from retinacast.models.registry import build_from
    from retinacast.training.scoring import EmbedOnceScorer, Scorer

    def untrained(model: str) -> Forecaster:
        settings = resolve(model, "paper")
        assert isinstance(settings, ForecasterSettings)
        return Forecaster(build_from(settings), settings, {"horizon_months": (1, _HORIZONS)})

    os.environ["RETINACAST_CACHE"] = mkdtemp(dir=scratch)
    eyes = read_visits(simulate(scratch / "reuse", eyes=_EYES).visits).records
    glim, loss = untrained("glim"), CrossEntropyTerms()
    glim.prepared(eyes)
    clips = ForecastExamples(
        clips_with_targets(eyes, glim.settings, 6), glim.visuals.as_pixels(), glim.settings
    )
    timings = []
    for score in (
        Scorer(glim.model, loss, 4),
        EmbedOnceScorer(glim.sequence_model, glim.visuals.encoded.function, loss, 16),
    ):
        # The first pass traces the graph, and has oneDNN make its kernels for each shape of batch.
        timings.append(best_of(3, lambda: score(clips, range(len(clips)))))  # noqa: B023

    conditional = untrained("c-glim")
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
