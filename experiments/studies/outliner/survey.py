"""Fitted weights on other folders: `python -m retinacast.experiments.studies.outliner.survey FOLDER...`."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
import typer

from retinacast.console import print_table, run_script
from retinacast.data.photographs.reading import is_picture
from retinacast.experiments.studies.disc_accuracy import read_marked
from retinacast.experiments.studies.outliner.outlines import read_outlines, split_by_patient
from retinacast.files import read_csv
from retinacast.forecasting.metrics import score_forecasts
from retinacast.measuring.command import measure
from retinacast.measuring.results import SHIPPED_WEIGHTS, Measurement
from retinacast.reporting.bootstrap import Resampling

_NORMAL = "normal fundus"
Row = tuple[str, object]
T = TypeVar("T")


class Diagnosed(NamedTuple):
    image: str
    patient: str
    has_glaucoma: bool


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
    """Score against outlines, the centres in discs.csv, or diagnoses, and count the blanks.

    Of GRAPE, only the test patients are scored, since the others were fitted on.
    """
    for folder in folders:
        name, is_grape = folder.resolve().name, (folder / "cup_disc.csv").is_file()
        if is_grape or (folder / "masks").is_dir():
            from retinacast.experiments.studies.outliner import scoring
            from retinacast.measuring.outliner import Outliner

            eyes = split_by_patient(read_outlines(folder))["test"] if is_grape else read_outlines(folder)
            scores = scoring.score(Outliner(weights), eyes)
            scoring.print_scores(f"{name}, {'test' if is_grape else 'all'} patients", scores)
            continue
        if diagnosed := _diagnosed(folder, most):
            found = measure([folder / each.image for each in diagnosed], weights=weights)
            rows = separation(diagnosed, found)
        elif (folder / "discs.csv").is_file():
            marked = _some(read_marked(folder), most)
            found = measure([each.path for each in marked], weights=weights)
            discs = ((true.disc, each.disc) for true, each in zip(marked, found, strict=True))
            off = [math.dist(true, disc[:2]) / disc.diameter for true, disc in discs if true and disc]
            rows = [
                ("Centre off by, in disc diameters", _quartiles(off)),
                ("Outlines that miss the true centre", sum(each > 0.5 for each in off)),
            ]
        else:
            paths = [path for path in sorted(folder.glob("images/*")) if is_picture(path)]
            found, rows = measure(_some(paths, most), weights=weights), []
        print_table(name, ("", "measured"), [*_counts(found), *rows])


def _some(items: Sequence[T], most: int) -> list[T]:
    return [items[index] for index in sorted(np.random.default_rng(0).permutation(len(items))[:most])]


def _counts(found: Sequence[Measurement]) -> list[Row]:
    reasons = Counter(each.flags[0] for each in found if each.vcdr is None)
    return [
        ("Pictures", len(found)),
        *((f"Blank: {reason}", count) for reason, count in reasons.most_common()),
        ("Ratio, median and quartiles", _quartiles([each.vcdr for each in found if each.vcdr is not None])),
    ]


def _diagnosed(folder: Path, most: int) -> list[Diagnosed]:
    """From ACRIMA's labels.csv; or ODIR's eyes with glaucoma, suspected or not, and its normal test eyes."""
    eyes = []
    for path in filter(Path.is_file, (folder / "labels.csv", folder / "captions.csv")):
        for row in read_csv(path):
            image, words = row["image"], row.get("description", "")
            if "glaucoma" in row:
                eyes.append(Diagnosed(image, image, row["glaucoma"] == "1"))
            elif "glaucoma" in words or (words == _NORMAL and row.get("split") == "test"):
                eyes.append(Diagnosed(image, row.get("patient_id", image), words != _NORMAL))
    groups = [_some([eye for eye in eyes if eye.has_glaucoma == kind], most) for kind in (True, False)]
    return [*groups[0], *groups[1]] if all(groups) else []


def separation(eyes: Sequence[Diagnosed], found: Sequence[Measurement]) -> list[Row]:
    """The AUC of the ratio, among the eyes that have one."""
    scored = [(eye, each.vcdr) for eye, each in zip(eyes, found, strict=True) if each.vcdr is not None]
    results: list[Row] = []
    for title, kind in (("Glaucoma", True), ("Normal", False)):
        given = [ratio for eye, ratio in scored if eye.has_glaucoma == kind]
        count = sum(eye.has_glaucoma == kind for eye in eyes)
        results.append((title, f"{len(given)} of {count} measured: {_quartiles(given)}"))
    labels, patients = [int(eye.has_glaucoma) for eye, _ in scored], [eye.patient for eye, _ in scored]
    auc = score_forecasts(labels, [ratio for _, ratio in scored], Resampling(patients))["auc"]
    text = auc.note if auc.low is None else f"{auc.value:.3f} ({auc.low:.3f}-{auc.high:.3f})"
    return [*results, ("AUC", text)]


def _quartiles(values: Sequence[float]) -> str:
    return "{1:.2f} ({0:.2f}-{2:.2f})".format(*np.percentile(values, (25, 50, 75))) if values else ""


if __name__ == "__main__":
    run_script(main)
