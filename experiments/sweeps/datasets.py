"""The table that a sweep trains on: the user's, or else a simulated one."""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from retinacast.console import remark
from retinacast.data import tumor_cifar
from retinacast.data.simulation import simulate
from retinacast.data.sources import Source, path_of, read_visits, source_path
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.experiments.sweeps.experiment import Experiment, Simulated
from retinacast.files import digest_of, guard_formula, write_csv
from retinacast.outputs import Outputs

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Data:
    """`table` is None only in a dry run, where it would first have to be made."""

    table: Source | None
    description: str = ""


def data_for(
    experiment: Experiment, source: Source | None, captions: bool, out: Path, dry_run: bool, overwrite: bool
) -> Data:
    named = None if source is None else path_of(source)
    if source is not None and named is None:
        return Data(source)
    if experiment.tumor_cifar is not None and not (named and _is_table(named)):
        return _tumor_cifar(experiment, named, out, dry_run)
    if named is not None:
        return Data(named, tumor_cifar.description(named) if tumor_cifar.is_tumor_cifar(named) else "")
    cohort, folder = experiment.simulated, out / "data"
    if cohort != Simulated():
        folder /= f"{cohort.scenario}-{digest_of(cohort.model_dump_json())[:12]}"
    table = folder / f"simulated-{'captions' if captions else 'visits'}.csv"
    description = f"a simulated cohort of {cohort.eyes:,} eyes"
    if cohort.scenario == "history":
        description += ", built so that history matters"

    if not table.exists():
        if dry_run:
            return Data(None, description)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not table.exists():
                _simulate(cohort, folder, overwrite)
    elif not Outputs(folder, "sweep-data").is_ours(table.name):
        _simulate(cohort, folder, overwrite)
    return Data(table, description)


def on_disk(source: Source, options: TableOptions, out: Path, overwrite: bool) -> tuple[Path, TableOptions]:
    """A table and options that another process can read. A DataFrame is copied to a CSV file."""
    if options.image_folder is not None:
        options = replace(options, image_folder=source_path(options.image_folder).absolute())
    if path := path_of(source):
        return path.absolute(), options
    from retinacast.data.tables.dataframes import dataframe_rows  # narwhals is slow to import.

    text = io.StringIO()
    csv.writer(text).writerows([guard_formula(cell) for cell in row] for row in dataframe_rows(source))
    content = text.getvalue().encode()
    table = out / "data" / f"dataframe-{digest_of(content)[:12]}.csv"
    with Outputs.for_table(table, "sweep-data", overwrite=overwrite).writing() as staging:
        (staging / table.name).write_bytes(content)
    return table, replace(options, encoding="utf-8", image_folder=options.image_folder or Path.cwd())


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES or tumor_cifar.is_tumor_cifar(path)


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


def _simulate(plan: Simulated, folder: Path, overwrite: bool) -> None:
    """Both tables get one split, so that every seed is scored on the same patients, as in the papers."""
    outputs = Outputs(folder, "sweep-data", overwrite=overwrite, private=False)
    outputs.add("simulated-captions.csv", "simulated-visits.csv")
    remark(f"Simulating a cohort of {plan.eyes:,} eyes in {folder}.")
    shape = plan.model_dump(exclude={"validation_share", "test_share"})
    cohort = simulate(folder / "simulated", **shape, overwrite=overwrite)
    eyes = assign_splits(read_visits(cohort.visits).records, plan.validation_share, plan.test_share, 0)
    splits = {eye.patient_id: eye.split for eye in eyes}
    with outputs.writing() as staging:
        for source in (cohort.captions, cohort.visits):
            with source.open(encoding="utf-8", newline="") as file:
                rows = [
                    {**row, "image": f"simulated/{row['image']}", "split": splits[row["patient_id"]]}
                    for row in csv.DictReader(file)
                ]
            write_csv(staging / f"simulated-{source.name}", list(rows[0]), rows)
