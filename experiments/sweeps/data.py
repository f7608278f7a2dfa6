"""The table that a sweep trains on: the user's, or else a simulated one."""

import csv
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from retinacast.console import remark
from retinacast.data import tumor_cifar
from retinacast.data.simulation import simulate
from retinacast.data.sources import Source, path_of, read_visits
from retinacast.data.splits import assign_splits
from retinacast.experiments.sweeps.experiment import Experiment, Simulated
from retinacast.files import digest_of, write_csv
from retinacast.outputs import Outputs
from retinacast.runs.provenance import name_of

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_SIMULATED = {"forecasting": "visits.csv", "captioning": "captions.csv"}


class Data(NamedTuple):
    """`table` is None only in a dry run, where it would first have to be made."""

    table: Source | None
    name: str


def data_for(
    experiment: Experiment, source: Source | None, task: str, out: Path, dry_run: bool, overwrite: bool
) -> Data:
    """Simulated data is made in `out`, unless it is there."""
    path = None if source is None else path_of(source)
    if source is not None and path is None:
        return Data(source, name_of(source))
    if path and tumor_cifar.is_tumor_cifar(path):
        return Data(path, tumor_cifar.description(path))
    if experiment.tumor_cifar is not None and not (path and path.suffix.lower() in _TABLE_SUFFIXES):
        return _tumor_cifar(experiment, path, out, dry_run)
    if path:
        return Data(path, name_of(path))

    cohort = experiment.simulated
    folder = out / "data" / f"{cohort.scenario}-{digest_of(cohort.model_dump_json())[:12]}"
    name = f"a simulated cohort of {cohort.eyes:,} eyes"
    if cohort.scenario == "history":
        name += ", built so that history matters"
    table = folder / _SIMULATED[task]
    if dry_run:
        return Data(table if table.exists() else None, name)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        outputs = Outputs(folder, "sweep-data", overwrite=overwrite, private=False)
        if not outputs.is_ours(table.name):
            _simulate(cohort, outputs)
    return Data(table, name)


def _tumor_cifar(experiment: Experiment, cifar: Path | None, out: Path, dry_run: bool) -> Data:
    options = {str(name): value for name, value in (experiment.tumor_cifar or {}).items()}
    plan = tumor_cifar.plan_of(cifar, **options)
    folder = out / "data" / tumor_cifar.name_of(plan)
    if dry_run and not tumor_cifar.is_finished(folder, plan):
        return Data(None, "Tumor-CIFAR")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):
        tumor_cifar.tumor_cifar(folder, cifar, **options)
    return Data(folder, tumor_cifar.description(folder))


def _simulate(plan: Simulated, outputs: Outputs) -> None:
    """Both tables get one split, so that every seed is scored on the same patients, as in the papers."""
    outputs.add(*_SIMULATED.values())
    remark(f"Simulating a cohort of {plan.eyes:,} eyes in {outputs.folder}.")
    shape = plan.model_dump(exclude={"validation_share", "test_share"})
    cohort = simulate(outputs.folder / "simulated", **shape, overwrite=outputs.overwrite)
    eyes = assign_splits(read_visits(cohort.visits).records, plan.validation_share, plan.test_share, 0)
    splits = {eye.patient_id: eye.split for eye in eyes}
    with outputs.writing() as staging:
        for source in (cohort.captions, cohort.visits):
            with source.open(encoding="utf-8", newline="") as file:
                rows = [
                    {**row, "image": f"simulated/{row['image']}", "split": splits[row["patient_id"]]}
                    for row in csv.DictReader(file)
                ]
            write_csv(staging / source.name, list(rows[0]), rows)
