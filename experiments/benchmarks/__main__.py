"""Every figure of docs/speed.md: `python -m retinacast.experiments.benchmarks [PART]...`."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from retinacast.console import print_table, remark, run_script, say
from retinacast.errors import unknown_name
from retinacast.experiments.benchmarks import (
    commands,
    encoder,
    memory,
    outlining,
    photographs,
    reuse,
    scale,
    step,
    sweep,
)
from retinacast.experiments.benchmarks.measuring import Figure, apart
from retinacast.experiments.sweeps.pools import cores


def main(
    chosen: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PART]...",
            help="Some of step, encoder, reuse, photographs, outlining, commands, scale, memory and sweep.",
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="GRAPE's visit table, in place of a simulated one.")
    ] = None,
    run: Annotated[
        Path | None, typer.Option(help="A captioner's run, in place of one on simulated data.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="Another checkout, whose step, encoder and sweep are measured too.")
    ] = None,
) -> None:
    """Measure speed and memory. Leave the machine alone meanwhile."""
    with TemporaryDirectory() as folder:
        scratch, os.environ["RETINACAST_CACHE"] = Path(folder), f"{folder}/cache"
        parts: dict[str, Callable[[], list[Figure]]] = {
            "step": lambda: step.measure(scratch, rate, against),
            "encoder": lambda: encoder.measure(scratch, against),
            "reuse": lambda: apart(reuse.measure, scratch),
            "photographs": lambda: apart(photographs.measure),
            "outlining": lambda: apart(outlining.measure, scratch),
            "commands": lambda: commands.measure(scratch, data, run),
            "scale": lambda: scale.measure(scratch),
            "memory": lambda: memory.measure(scratch),
            "sweep": lambda: sweep.measure(scratch, against),
        }
        if unknown := [name for name in chosen or () if name not in parts]:
            raise unknown_name("part", unknown[0], parts)
        step.check(against)
        commands.check(data, run)
        rate = apart(step.matmul_rate)
        say(f"{cores()} cores, {platform.machine()}. Float32 matrices multiply at {rate:.0f} GFLOP/s.")
        for name in chosen or parts:
            remark(f"Measuring: {name}")
            print_table(name, ("", "measured", "goal"), parts[name]())


if __name__ == "__main__":
    run_script(main)
