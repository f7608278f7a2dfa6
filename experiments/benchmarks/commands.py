"""Whole commands with the default preset, each from its start and with an empty cache."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.data.tables.writing import write_visits
from retinacast.errors import InputError
from retinacast.experiments.benchmarks.measuring import Figure, apart, best_of, seconds
from retinacast.runs import Run

# About as many photographs as GRAPE has.
_EYES = 70


def check(table: Path | None, captioner: Path | None) -> None:
    """Raise InputError now for what would stop `measure` after minutes."""
    if table is not None:
        read_visits(table)
    if captioner is not None and Run.open(captioner).settings.model != "captioner":
        raise InputError(f"{captioner} holds a forecaster, not a captioner.")


def measure(scratch: Path, table: Path | None, captioner: Path | None) -> list[Figure]:
    """Without a table or a captioner's run, simulated ones stand in."""

    def command(*arguments: object) -> float:
        line = [sys.executable, "-m", "retinacast", *map(str, arguments)]
        environment = {**os.environ, "RETINACAST_CACHE": mkdtemp(dir=scratch)}
        try:
            return seconds(
                lambda: subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
            )
        except subprocess.CalledProcessError as error:
            raise InputError(f"retinacast {arguments[0]} failed: {error.stderr[-500:]}") from None

    if table is None or captioner is None:
        cohort = simulate(scratch / "commands", eyes=_EYES, conversion_rate=0.4)
        table = table or cohort.visits
        if captioner is None:
            command(
                "train", cohort.captions, "--model", "captioner", "--out", captioner := scratch / "captioner"
            )
    run, eyes = scratch / "forecaster", read_visits(table).records
    apart(_download)
    trained = command("train", table, "--out", run)
    eye = sorted(eyes, key=lambda eye: len(eye.photographs))[len(eyes) // 2]
    write_visits(scratch / "eye.csv", [eye])
    forecast = command("forecast", run, scratch / "eye.csv", "--out", scratch / "risk.csv")
    describer = Run.open(captioner)
    example = describer.training_records()[0]
    described = command("caption", captioner, example.photograph.path, "--keywords", example.keywords)
    rate, ratio = apart(_captions_a_second, captioner)

    def named(run: Run) -> str:
        return f"{run.data_name}{' (simulated)' * run.simulated}"

    photographs = sum(len(eye.photographs) for eye in eyes)
    return [
        Figure(
            f"train on the {photographs} photographs of {named(Run.open(run))}",
            f"{trained:.0f} s",
            "120 s for GRAPE",
        ),
        Figure(f"forecast for one eye of {len(eye.photographs)} photographs", f"{forecast:.1f} s", "15 s"),
        Figure(
            f"caption for one photograph, {describer.settings.preset} preset", f"{described:.1f} s", "15 s"
        ),
        Figure(f"Captions a second of {named(describer)}: three beams, encoders aside", f"{rate:.0f}", "50"),
        Figure("Three beams against one", f"{ratio:.1f} times", "3.5 times"),
    ]


def _download() -> None:
    """The first download of the encoder's weights is no part of the timing."""
    from retinacast.models import build

    build("glim")


def _captions_a_second(folder: Path) -> tuple[float, float]:
    from retinacast.captioning import Captioner

    run = Run.open(folder)
    records = run.training_records()
    examples = [record for record in records if record.split == "test"] or records
    captioner = Captioner.from_run(run)
    captioner.describe(examples)  # From here on, the encoders' features are in memory.
    one, three = (best_of(3, lambda: captioner.describe(examples, beams)) for beams in (1, 3))  # noqa: B023
    return len(examples) / three, three / one
