"""The table that a sweep trains on: the user's, or else a simulated one."""

import csv
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from retinacast.console import remark
from retinacast.data.simulation import simulate
from retinacast.data.sources import read_visits
from retinacast.data.splits import assign_splits
from retinacast.data.tumor_cifar import folder as tumor_cifar
from retinacast.experiments.sweeps.experiment import Experiment
from retinacast.files import write_csv

# Training is the size of the demo's, for speed, and the test split is large enough to rank models.
_EYES, _CONVERSION_RATE, _VALIDATION_SHARE, _TEST_SHARE = 360, 0.4, 0.2, 0.4
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


@dataclass(frozen=True)
class Data:
    """`table` is None only in a dry run, where it would first have to be made."""

    table: Path | None
    description: str = ""


def data_for(experiment: Experiment, named: Path | None, captions: bool, out: Path, dry_run: bool) -> Data:
    if experiment.tumor_cifar is not None and not (named and _is_table(named)):
        return _tumor_cifar(experiment, named, out, dry_run)
    if named is not None:
        return Data(named, tumor_cifar.description(named) if tumor_cifar.holds(named) else "")
    folder, name = out / "data", "captions" if captions else "visits"
    table, description = folder / f"simulated-{name}.csv", f"a simulated cohort of {_EYES} eyes"
    if not dry_run:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not table.is_file():
                _simulate(folder)
    return Data(table if table.is_file() else None, description)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES or tumor_cifar.holds(path)


def _tumor_cifar(experiment: Experiment, cifar: Path | None, out: Path, dry_run: bool) -> Data:
    options = {str(name): value for name, value in (experiment.tumor_cifar or {}).items()}
    plan = tumor_cifar.plan_of(cifar, **options)
    folder = out / "data" / tumor_cifar.name_of(plan)
    if dry_run and not tumor_cifar.finished(folder, plan):
        return Data(None, "Tumor-CIFAR")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        tumor_cifar.tumor_cifar(folder, cifar, **options)
    return Data(folder, tumor_cifar.description(folder))


def _simulate(folder: Path) -> None:
    """Both tables get one split, so that every seed is scored on the same patients, as in the papers."""
    remark(f"Simulating a cohort of {_EYES} eyes in {folder}.")
    cohort = simulate(folder / "simulated", eyes=_EYES, conversion_rate=_CONVERSION_RATE)
    eyes = assign_splits(read_visits(cohort.visits).records, _VALIDATION_SHARE, _TEST_SHARE, 0)
    splits = {eye.patient_id: eye.split for eye in eyes}
    for source in (cohort.captions, cohort.visits):
        with source.open(encoding="utf-8", newline="") as file:
            rows = [
                {**row, "image": f"simulated/{row['image']}", "split": splits[row["patient_id"]]}
                for row in csv.DictReader(file)
            ]
        write_csv(folder / f"simulated-{source.name}", list(rows[0]), rows)
