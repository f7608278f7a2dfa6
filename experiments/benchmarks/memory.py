"""The peak memory of forecasts at the limits of a table: the longest history, and the most horizons."""

import os
import shutil
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import retinacast
from retinacast.allocator import collect_garbage_seldom, reuse_freed_memory
from retinacast.data.tables.limits import MAX_VISITS_PER_EYE
from retinacast.experiments.benchmarks.measuring import Figure, apart
from retinacast.experiments.benchmarks.timed_training import peak_gigabytes
from retinacast.files import write_csv
from retinacast.forecasting.months import MAX_HORIZONS

_CAP_GIGABYTES = 1.5
_TINY = {"model": "c-glim", "preset": "small", "image_encoder": "linear", "image_size": 16, "epochs": 1}
# A page reads a photograph at this size at least. Few are distinct, since each takes a second to measure.
_SIDE, _DISTINCT = 640, 4


def measure(scratch: Path) -> list[Figure]:
    folder = scratch / "memory"
    apart(_train, folder)
    table = _write_history(folder)
    cases = {f"{MAX_HORIZONS} horizons": (MAX_HORIZONS, False), "--report": (1, True)}
    return [
        Figure(
            f"Peak memory of C-GLIM-Net for an eye of {MAX_VISITS_PER_EYE} visits: {name}",
            _under_cap(folder / "run", table, *case),
            f"under {_CAP_GIGABYTES} GB",
        )
        for name, case in cases.items()
    ]


def _train(folder: Path) -> None:
    cohort = retinacast.simulate(folder / "cohort", eyes=16, conversion_rate=0.5, image_size=96)
    retinacast.train(cohort.visits, folder / "run", **_TINY)  # type: ignore[arg-type]


def _write_history(folder: Path) -> Path:
    """Simulated photographs, a month apart. The labels are arbitrary."""
    retinacast.simulate(folder / "large", eyes=2, image_size=_SIDE)
    sources = sorted((folder / "large" / "images").iterdir())[:_DISTINCT]
    rows = []
    for visit in range(MAX_VISITS_PER_EYE):
        shutil.copy(sources[visit % len(sources)], folder / f"{visit}.jpg")
        rows.append({"patient_id": "P", "eye": "OD", "months": visit, "image": f"{visit}.jpg", "label": 0})
    write_csv(folder / "history.csv", list(rows[0]), rows)
    return folder / "history.csv"


def _under_cap(run: Path, table: Path, horizons: int, report: bool) -> str:
    try:
        return f"{apart(_forecast, run, table, horizons, report):.2f} GB"
    except BrokenProcessPool:
        return "ended early: it passed the cap, or crashed"


def _forecast(run: Path, table: Path, horizons: int, report: bool) -> float:
    """As the command does it."""
    threading.Thread(target=_end_at_the_cap, daemon=True).start()
    reuse_freed_memory()
    collect_garbage_seldom()
    pages, months = table.with_name("pages") if report else None, range(1, horizons + 1)
    retinacast.forecast(run, table, table.with_name("risks.csv"), months=months, report=pages)
    return peak_gigabytes()


def _end_at_the_cap() -> None:
    """The system's own limits count addresses, of which TensorFlow reserves far more than it uses."""
    while peak_gigabytes() <= _CAP_GIGABYTES:
        time.sleep(0.05)
    os._exit(1)
