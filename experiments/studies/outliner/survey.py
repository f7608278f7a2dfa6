"""Fitted weights on other folders: `python -m retinacast.experiments.studies.outliner.survey FOLDER...`."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
import typer

from retinacast.console import print_table, run_script
from retinacast.data.photographs.reading import is_picture
from retinacast.experiments.studies.disc_accuracy import read_marked
from retinacast.experiments.studies.outliner.outlines import read_outlines
from retinacast.forecasting.metrics import score_forecasts
from retinacast.measuring.command import measure
from retinacast.measuring.photographs import SHIPPED_WEIGHTS
from retinacast.measuring.results import Measurement
from retinacast.reporting.bootstrap import Resampling

_NORMAL = "normal fundus"
Row = tuple[str, object]
T = TypeVar("T")


def main(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Each has images/, and perhaps some truth.")
    ],
    weights: Annotated[
        Path, typer.Option(metavar="FILE", help="By default, those that ship.")
    ] = SHIPPED_WEIGHTS,
    most: Annotated[
        int, typer.Option(min=1, help="Without masks: take at most this many of each kind.")
    ] = 100,
) -> None:
    """Score against masks/, the centres in discs.csv, or ODIR's captions.csv, and count the blanks."""
    for folder in folders:
        name = folder.resolve().name
        if (folder / "masks").is_dir() and (folder / "images").is_dir():
            from retinacast.experiments.studies.outliner import scoring
            from retinacast.measuring.outliner import Outliner

            eyes = read_outlines(folder)
            scoring.print_scores(f"{name}, all patients", scoring.score(Outliner.load(weights), eyes))
            continue
        if described := _glaucoma_and_normal(folder, most):
            found = measure([folder / row["image"] for row in described], weights=weights)
            rows = separation(described, found)
        elif (folder / "discs.csv").is_file():
            marked = _some(read_marked(folder), most)
            found = measure([each.path for each in marked], weights=weights)
            rows = _centres([each.disc for each in marked], found)
        else:
            paths = [path for path in sorted(folder.glob("images/*")) if is_picture(path)]
            found, rows = measure(_some(paths, most), weights=weights), []
        print_table(name, ("", "measured"), [*_counts(found), *rows])


def _some(items: Sequence[T], most: int) -> list[T]:
    return [items[index] for index in sorted(np.random.default_rng(0).permutation(len(items))[:most])]


def _counts(found: Sequence[Measurement]) -> list[Row]:
    given = [each for each in found if each.vcdr is not None]
    return [
        ("Pictures", len(found)),
        ("Without a ratio", len(found) - len(given)),
        ("With a ratio and a flag", sum(bool(each.flags) for each in given)),
        ("Ratio, median and quartiles", _quartiles([each.vcdr for each in given])),
    ]


def _centres(truth: Sequence[object], found: Sequence[Measurement]) -> list[Row]:
    pairs = zip(truth, found, strict=True)
    off = [np.hypot(*np.subtract(m.disc[:2], at)) / m.disc.diameter for at, m in pairs if m.disc]  # type: ignore[call-overload]
    return [
        ("Centre off by, in disc diameters", _quartiles(off)),
        ("Outlines that miss the true centre", sum(each > 0.5 for each in off)),
    ]


def _glaucoma_and_normal(folder: Path, most: int) -> list[dict[str, str]]:
    """Eyes described as glaucoma, suspected or not, and the test split's that are only normal."""
    if not (folder / "captions.csv").is_file():
        return []
    with (folder / "captions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if {"description", "split", "patient_id"} <= row.keys()]
    normal = [row for row in rows if (row["description"], row["split"]) == (_NORMAL, "test")]
    glaucoma = [row for row in rows if "glaucoma" in row["description"]]
    return [*_some(glaucoma, most), *_some(normal, most)] if normal else []


def separation(rows: Sequence[Mapping[str, str]], found: Sequence[Measurement]) -> list[Row]:
    """The AUC of the ratio, among the eyes that have one."""
    results: list[Row] = []
    for title, has_glaucoma in (("glaucoma", True), ("normal", False)):
        own = [
            m.vcdr
            for row, m in zip(rows, found, strict=True)
            if (row["description"] != _NORMAL) == has_glaucoma
        ]
        given = [ratio for ratio in own if ratio is not None]
        results.append((f"Described as {title}", f"{len(given)} of {len(own)} measured: {_quartiles(given)}"))
    scored = [(row, m.vcdr) for row, m in zip(rows, found, strict=True) if m.vcdr is not None]
    auc = score_forecasts(
        [int(row["description"] != _NORMAL) for row, _ in scored],
        [ratio for _, ratio in scored],
        Resampling([row["patient_id"] for row, _ in scored]),
    )["auc"]
    return [
        *results,
        ("AUC", auc.note if auc.low is None else f"{auc.value:.3f} ({auc.low:.3f}-{auc.high:.3f})"),
    ]


def _quartiles(values: Sequence[float | None]) -> str:
    if not values:
        return ""
    return "{1:.2f} ({0:.2f}-{2:.2f})".format(*np.percentile(np.array(values, float), (25, 50, 75)))


if __name__ == "__main__":
    run_script(main)
