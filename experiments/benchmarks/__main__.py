"""Every figure of docs/speed.md: `python -m retinacast.experiments.benchmarks [PART]...`."""

import argparse
import os
import platform
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from retinacast.console import exit_on_mistake, print_table, remark, say
from retinacast.errors import unknown_name
from retinacast.experiments.benchmarks import commands, photographs, reuse, scale, step
from retinacast.experiments.benchmarks.measuring import Figure, apart
from retinacast.experiments.sweeps.pools import cores


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Measure speed and memory. Leave the machine alone meanwhile."
    )
    parser.add_argument("parts", nargs="*", help="Some of step, reuse, photographs, commands and scale.")
    parser.add_argument("--data", type=Path, help="GRAPE's visit table, in place of a simulated one.")
    parser.add_argument("--run", type=Path, help="A captioner's run, in place of one on simulated data.")
    given = parser.parse_args()
    with exit_on_mistake(), TemporaryDirectory() as folder:
        scratch, os.environ["RETINACAST_CACHE"] = Path(folder), f"{folder}/cache"
        parts: dict[str, Callable[[], list[Figure]]] = {
            "step": lambda: apart(step.measure, scratch, rate),
            "reuse": lambda: apart(reuse.measure, scratch),
            "photographs": lambda: apart(photographs.measure),
            "commands": lambda: commands.measure(scratch, given.data, given.run),
            "scale": lambda: scale.measure(scratch),
        }
        if unknown := [name for name in given.parts if name not in parts]:
            raise unknown_name("part", unknown[0], parts)
        commands.check(given.data, given.run)
        rate = apart(step.matmul_rate)
        say(f"{cores()} cores, {platform.machine()}. Float32 matrices multiply at {rate:.0f} GFLOP/s.")
        for name in given.parts or parts:
            remark(f"Measuring: {name}")
            print_table(name, ("", "measured", "goal"), parts[name]())


if __name__ == "__main__":
    main()
