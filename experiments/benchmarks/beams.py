"""What three beams cost against one. In the paper it is 11.7 times.

    python -m retinacast.experiments.benchmarks.beams RUN [--repeats N]

It times the search alone on the run's test split. The encoders run once whatever the number of beams, so
counting them would only bring the ratio nearer to 1.
"""

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from retinacast.console import print_table, run_script, say
from retinacast.errors import InputError
from retinacast.runs import Run
from retinacast.settings import CaptionerSettings

BEAMS = (1, 3)
MOST_TIMES = 3.5


def benchmark(run: Run, repeats: int) -> float:
    """Print the median timings, and return the ratio of CPU times."""
    if not isinstance(run.settings, CaptionerSettings):
        raise InputError(f"{run.folder} holds a forecaster, not a captioner.")
    if repeats < 1:
        raise InputError(f"--repeats must be at least 1, but got {repeats}.")
    if not (examples := [record for record in run.training_records() if record.split == "test"]):
        raise InputError(f"The run {run.folder} has no test split.")

    from retinacast.captioning import Captioner

    captioner = Captioner.from_run(run)
    features = captioner.features(examples)
    # This first search also traces the graph.
    words = {n: statistics.mean(len(best.words) for best in captioner.search(features, n)) for n in BEAMS}
    timings: dict[int, list[tuple[float, float]]] = {beams: [] for beams in BEAMS}
    for beams in BEAMS * repeats:  # In turns, so that other work on the machine weighs on both alike.
        wall, cpu = time.perf_counter(), time.process_time()
        captioner.search(features, beams)
        timings[beams].append((time.perf_counter() - wall, time.process_time() - cpu))
    one, three = ([statistics.median(column) for column in zip(*timings[n], strict=True)] for n in BEAMS)

    print_table(
        f"Searching {len(examples)} captions of {run.data_name}: median of {repeats}",
        ("beams", "words a caption", "seconds", "CPU seconds"),
        (
            (n, f"{words[n]:.1f}", f"{t[0]:.3f}", f"{t[1]:.3f}")
            for n, t in zip(BEAMS, (one, three), strict=True)
        ),
    )
    say(
        f"Three beams cost {three[1] / one[1]:.2f} times one in CPU time and {three[0] / one[0]:.2f} by the "
        f"clock. The aim is at most {MOST_TIMES}; the paper has 11.7."
    )
    return three[1] / one[1]


def main(run: Annotated[Path, typer.Argument(help="A captioner's run folder.")], repeats: int = 5) -> None:
    """Time beam search with one beam and with three."""
    if benchmark(Run.open(run), repeats) > MOST_TIMES:
        raise typer.Exit(1)


if __name__ == "__main__":
    run_script(main)
