"""Time and memory at SIGF's size and at ten times that."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import retinacast
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.sources import read_visits
from retinacast.experiments.benchmarks.measuring import Figure, apart, seconds
from retinacast.experiments.benchmarks.timed_training import peak_gigabytes, steps_timed
from retinacast.files import write_csv
from retinacast.settings import resolve

_PHOTOGRAPHS, _VISITS, _SIDE = (3_700, 37_000), 10, 96
_EPOCHS = 5
# One learns from pixels. The other keeps a frozen encoder's features, which are as wide at 28 px as at 224.
_KINDS: dict[str, dict[str, Any]] = {
    "small preset": {"preset": "small"},
    "default preset at 28 px": {"preset": "default", "image_size": 28},
}


def measure(scratch: Path) -> list[Figure]:
    tables = _write_tables(scratch / "scale")
    return [figure for kind in _KINDS for figure in _measure(kind, tables)]


def _measure(kind: str, tables: list[Path]) -> list[Figure]:
    apart(_fill_cache, tables[-1], _KINDS[kind])
    trainings = [apart(_train, table, _KINDS[kind]) for table in tables]
    forecasts = [apart(_forecast, table) for table in tables]

    def compared(what: str, small: tuple, large: tuple) -> list[Figure]:
        return [
            Figure(
                f"{what}, {_PHOTOGRAPHS[1]:,} photographs against {_PHOTOGRAPHS[0]:,}, {kind}",
                f"{large[0] / small[0]:.1f} times ({large[0]:.1f} s)",
                "11 times",
            ),
            Figure("Its peak memory", f"{large[1] / small[1] - 1:+.0%} ({large[1]:.2f} GB)", "under +25%"),
        ]

    waiting = Figure("Training's wait for input, at the larger size", f"{trainings[1][2]:.1%}", "under 5%")
    return [*compared("An epoch", *trainings), waiting, *compared("A forecast", *forecasts)]


def _write_tables(folder: Path) -> list[Path]:
    """Simulated photographs, each made distinct by its own exposure and tint. The labels are arbitrary."""
    retinacast.simulate(folder / "simulated", eyes=8, image_size=_SIDE)
    sources = [cv2.imread(str(path)) for path in sorted((folder / "simulated" / "images").iterdir())]
    rng, rows = np.random.default_rng(0), []
    for number in range(_PHOTOGRAPHS[-1]):
        eye, visit = divmod(number, _VISITS)
        pixels = cv2.transform(sources[number % len(sources)], np.diag(rng.uniform(0.7, 1.1, 3)))
        cv2.imwrite(str(folder / f"{number}.jpg"), pixels)
        place = {"disc_x": _SIDE / 2, "disc_y": _SIDE / 2}
        rows.append(
            {
                "patient_id": f"P{eye}",
                "eye": "OD",
                "months": 12 * visit,
                "image": f"{number}.jpg",
                "label": int(visit > eye % 20),
                **place,
            }
        )
    for count in _PHOTOGRAPHS:
        write_csv(folder / f"{count}.csv", list(rows[0]), rows[:count])
    return [folder / f"{count}.csv" for count in _PHOTOGRAPHS]


def _use_cache_of(table: Path) -> None:
    os.environ["RETINACAST_CACHE"] = str(table.with_name("cache"))


def _fill_cache(table: Path, chosen: dict[str, Any]) -> None:
    """Otherwise the larger table would find the smaller one's photographs prepared, and not its own."""
    _use_cache_of(table)
    settings, eyes = resolve("glim", chosen["preset"], **chosen), read_visits(table).records
    prepare_photographs([p for eye in eyes for p in eye.photographs], settings.view, settings.image_size)


def _train(table: Path, chosen: dict[str, Any]) -> tuple[float, float, float]:
    """The quickest whole epoch's seconds, the training's peak memory, and its share of waiting for input."""
    _use_cache_of(table)
    with steps_timed() as steps:
        retinacast.train(table, table.with_suffix(""), overwrite=True, epochs=_EPOCHS, **chosen)
    # The first epoch traces the graphs, and the last has no next one to mark its end.
    began, waits = np.array([steps.began, steps.waits()]).reshape(2, _EPOCHS, -1)[:, 1:]
    epochs = np.diff(began[:, 0])
    return epochs.min(), peak_gigabytes(), waits[:-1].sum() / epochs.sum()


def _forecast(table: Path) -> tuple[float, float]:
    """Reading the table, embedding every photograph and writing the risks, once the model is loaded."""
    _use_cache_of(table)
    run = retinacast.Run.open(table.with_suffix(""))
    run.model.set_weights([weight * 0.999 for weight in run.model.get_weights()])  # So no feature is cached.
    return seconds(lambda: retinacast.forecast(run, table, table.with_suffix(".risks.csv"))), peak_gigabytes()
