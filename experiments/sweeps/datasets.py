"""The table that a sweep trains on: the user's, or else a simulated one."""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from retinacast.console import remark
from retinacast.data.simulation import simulate
from retinacast.data.sources import Source, path_of, read_visits, source_path
from retinacast.data.splits import assign_splits
from retinacast.data.tables.options import TableOptions
from retinacast.data.tumor_cifar import folder as tumor_cifar
from retinacast.experiments.sweeps.experiment import Experiment, Simulated
from retinacast.files import digest_of, guard_formula, replacing, write_csv
from retinacast.outputs import Outputs, csv_with, is_ours

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_SIMULATED = {
    "simulated-captions.csv": csv_with(
        "image", "patient_id", "eye", "age", "sex", "keywords", "description", "split"
    ),
    "simulated-visits.csv": csv_with(
        "patient_id", "eye", "date", "image", "label", "camera", "sex", "age", "iop", "split"
    ),
}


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
        return Data(named, tumor_cifar.description(named) if tumor_cifar.holds(named) else "")
    cohort, folder = experiment.simulated, out / "data"
    if cohort != Simulated():
        folder /= f"{cohort.scenario}-{digest_of(cohort.model_dump_json())[:12]}"
    table = folder / f"simulated-{'captions' if captions else 'visits'}.csv"
    description = f"a simulated cohort of {cohort.eyes:,} eyes"
    if cohort.scenario == "history":
        description += ", built so that history matters"

    def made() -> bool:
        return is_ours(table, _SIMULATED[table.name])

    if not made():
        outputs = Outputs(folder, overwrite=overwrite)
        for file, ours in _SIMULATED.items():
            outputs.add(file, ours)
        if dry_run:
            return Data(None, description)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not made():
                _simulate(cohort, folder)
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
    Outputs(table.parent, overwrite=overwrite).add(table.name, lambda path: path.read_bytes() == content)
    with replacing(table) as temporary:
        temporary.write_bytes(content)
    return table, replace(options, encoding="utf-8", image_folder=options.image_folder or Path.cwd())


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


def _simulate(plan: Simulated, folder: Path) -> None:
    """Both tables get one split, so that every seed is scored on the same patients, as in the papers."""
    remark(f"Simulating a cohort of {plan.eyes:,} eyes in {folder}.")
    cohort = simulate(folder / "simulated", **plan.model_dump(exclude={"validation_share", "test_share"}))
    eyes = assign_splits(read_visits(cohort.visits).records, plan.validation_share, plan.test_share, 0)
    splits = {eye.patient_id: eye.split for eye in eyes}
    for source in (cohort.captions, cohort.visits):
        with source.open(encoding="utf-8", newline="") as file:
            rows = [
                {**row, "image": f"simulated/{row['image']}", "split": splits[row["patient_id"]]}
                for row in csv.DictReader(file)
            ]
        write_csv(folder / f"simulated-{source.name}", list(rows[0]), rows)
