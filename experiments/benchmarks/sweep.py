"""A whole sweep from an empty cache: Table IV with the small preset, on its simulated cohort."""

import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from retinacast.errors import InputError
from retinacast.experiments.benchmarks.measuring import Figure, seconds


def measure(scratch: Path, against: Path | None = None, flags: Sequence[str] = ()) -> list[Figure]:
    """With `against`, that checkout's sweep is timed next. `flags` are further ones for both."""
    wall, cpu = _timed(scratch, None, flags)
    figures = [Figure("glim-table4 from an empty cache", f"{wall:.0f} s, and {cpu:.0f} s of CPU time")]
    if against is not None:
        their_wall, their_cpu = _timed(scratch, against.resolve(), flags)
        measured = (
            f"{wall / their_wall:.0%} of {their_wall:.0f} s, and {cpu / their_cpu:.0%} of {their_cpu:.0f} s"
        )
        figures.append(Figure(f"Against {against}", measured, "60% of release 0.1's"))
    return figures


def _timed(scratch: Path, checkout: Path | None, flags: Sequence[str]) -> tuple[float, float]:
    folder = Path(mkdtemp(dir=scratch))
    command = [
        sys.executable,
        "-m",
        "retinacast",
        "sweep",
        "glim-table4",
        "--out",
        str(folder / "out"),
        *flags,
    ]
    environment = os.environ | {"RETINACAST_CACHE": str(folder / "cache")}
    environment |= {"PYTHONPATH": str(checkout)} if checkout else {}
    before = _cpu_of_children()
    try:  # Python looks in the working folder first, so that must not be a checkout.
        wall = seconds(
            lambda: subprocess.run(
                command, env=environment, cwd=folder, capture_output=True, text=True, check=True
            )
        )
    except subprocess.CalledProcessError as error:
        raise InputError(
            f"The sweep of {checkout or 'this checkout'} failed: {error.stderr[-500:]}"
        ) from None
    return wall, _cpu_of_children() - before


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
