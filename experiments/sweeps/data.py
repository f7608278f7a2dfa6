"""The table that a sweep trains on: the user's, or else a simulated one."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from retinacast.console import remark
from retinacast.data import tumor_cifar
from retinacast.data.records import EyeHistory
from retinacast.data.simulation import simulate, simulate_truth
from retinacast.data.simulation.cohort import with_measured_cups
from retinacast.data.sources import Source, path_of, read_visits
from retinacast.data.splits import assign_splits
from retinacast.errors import InputError
from retinacast.experiments.sweeps.experiment import Experiment, Simulated
from retinacast.files import digest_of, write_csv
from retinacast.outputs import Outputs
from retinacast.runs.provenance import name_of

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_SIMULATED = {"forecasting": "simulated-visits.csv", "captioning": "simulated-captions.csv"}
_FEW = 64


class Data(NamedTuple):
    """`table` is a `Source`, and None only in a dry run, where it would first have to be made."""

    table: Any
    name: str
    simulated: bool = False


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
    if task == "captioning" and not cohort.photographs:
        raise InputError("A captioner needs simulated.photographs.")
    folder = out / "data" / f"{cohort.scenario}-{digest_of(cohort.model_dump_json())[:12]}"
    name = f"a simulated cohort of {cohort.eyes:,} eyes"
    if cohort.scenario == "history":
        name += ", built so that history matters"
    table = folder / _SIMULATED[task]
    if dry_run:
        return Data(table if table.exists() else None, name, True)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        outputs = Outputs(folder, "sweep-data", overwrite=overwrite, private=False)
        if not outputs.is_ours(table.name):
            _simulate(cohort, outputs)
    return Data(table, name, True)


def smaller(experiment: Experiment) -> tuple[Experiment, float]:
    """The experiment with few simulated eyes or samples, and how many times as many it really has."""
    if experiment.tumor_cifar is not None:
        samples = experiment.tumor_cifar.get("samples", tumor_cifar.FULL_SIZE)
        few = {
            **experiment.tumor_cifar,
            "samples": [math.ceil(count * _FEW / samples[0]) + 1 for count in samples],
        }
        return experiment.model_copy(update={"tumor_cifar": few}), samples[0] / few["samples"][0]
    cohort = experiment.simulated
    fewer = cohort.model_copy(update={"eyes": min(cohort.eyes, _FEW) if cohort.photographs else cohort.eyes})
    return experiment.model_copy(update={"simulated": fewer}), cohort.eyes / fewer.eyes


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
    shape = plan.model_dump(include={"scenario", "eyes", "conversion_rate", "seed"})
    tables: dict[str, list[dict[str, Any]]] = {}
    if plan.photographs:
        folder, overwrite = outputs.folder / "simulated", outputs.overwrite
        cohort = simulate(folder, **shape, image_size=plan.image_size, overwrite=overwrite)
        eyes: Sequence[EyeHistory] = read_visits(cohort.visits).records
        for task, source in (("forecasting", cohort.visits), ("captioning", cohort.captions)):
            with source.open(encoding="utf-8", newline="") as file:
                tables[task] = [{**row, "image": f"simulated/{row['image']}"} for row in csv.DictReader(file)]
    else:
        eyes = with_measured_cups(simulate_truth(**shape))
        tables["forecasting"] = [
            {
                "patient_id": eye.patient_id,
                "eye": eye.eye,
                "months": v.months,
                "label": v.label,
                **v.covariates,
            }
            for eye in eyes
            for v in eye.visits
        ]
    splits = {
        eye.patient_id: eye.split for eye in assign_splits(eyes, plan.validation_share, plan.test_share, 0)
    }
    with outputs.writing() as staging:
        for task, rows in tables.items():
            with_split = [{**row, "split": splits[row["patient_id"]]} for row in rows]
            write_csv(staging / _SIMULATED[task], list(with_split[0]), with_split)
