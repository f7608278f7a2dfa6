"""What both tasks' evaluations share: choosing the records to score, and the folder of results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from retinacast.console import remark, say
from retinacast.data.sources import Source, path_of, source_name
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading, announce, photograph_paths
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.files import write_csv, write_json, write_text
from retinacast.outputs import Outputs
from retinacast.reporting.pages import ResultSource
from retinacast.runs import Run
from retinacast.runs.provenance import (
    Record,
    is_simulated,
    name_of,
    read_for,
    with_saved_splits,
)
from retinacast.runs.run import SPLIT
from retinacast.runs.seen import patient_of, seen_in_training, why_patients_unknown
from retinacast.settings import ForecasterSettings, Settings

METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.csv", "report.html"
MARKS = ("simulated", "trained_on_simulated", "sees_future")


@dataclass(frozen=True)
class HeldOut:
    """`design` says how the records were chosen, and `description` says so in words.

    `seen` has the patients who were left out because the model met them. `own_table` has all records of the
    run's own table where that was read, and `reading` the table that the user named.
    """

    records: Sequence[Record]
    provenance: ResultSource
    design: Literal["test_split", "other_table", "cross_validation"]
    description: str
    seen: frozenset[str] = frozenset()
    own_table: Sequence[Record] | None = None
    reading: Reading | None = None

    @property
    def skipped_rows(self) -> int:
        return len(self.reading.skipped) if self.reading else 0

    def as_json(self) -> dict[str, Any]:
        return {
            "notice": "Research software, not a medical device.",
            **vars(self.provenance),
            "design": self.design,
            "description": self.description,
            "patients_seen_in_training": len(self.seen),
        }


def held_out_of(
    run: Run, table: Source | None, options: TableOptions | None, new_patients: bool = False
) -> HeldOut:
    """The run's test split, or else the patients of another table whom the run did not meet in training.

    With `new_patients`, the user vouches that an id which the run knows is another person here.
    """
    if table is None:
        return _test_split(run, run.training_records())
    reading = run.read_table(table, options)
    records, name = reading.records, source_name(table)
    if not run.has(SPLIT) and run.manifest.data.is_of(records, run.settings):
        raise InputError(
            f"This is the run's own table, and without {run.folder / SPLIT} its test split is unknown."
        )
    if run.has(SPLIT) and (own := with_saved_splits(records, run.manifest.data, run.settings, run.splits)):
        return replace(_test_split(run, own), reading=reading)
    if not new_patients and (cause := why_patients_unknown(run)):
        raise InputError(
            f"{run.folder} can't tell which patients it was trained on: {cause}. If {name} has none of "
            "them, pass --new-patients."
        )
    seen = seen_in_training(run, records, by_id=not new_patients)
    advice = ""
    if seen and not new_patients and seen != seen_in_training(run, records, by_id=False):
        advice = " Some are known by their ids alone. If those are other people, pass --new-patients."
    if not (unseen := [record for record in records if patient_of(record) not in seen]):
        raise InputError(f"{run.folder} was trained on every patient of {name}, so none is left.{advice}")
    description = "Scored on the whole of a table other than the one trained on."
    if seen:
        description = (
            f"Scored on another table, without the {counted(len(seen), 'patient')} seen in training or "
            f"validation.{advice}"
        )
    provenance = ResultSource.of_run(run, table_name(table), is_simulated(records))
    return HeldOut(unseen, provenance, "other_table", description, seen, reading=reading)


def table_name(table: Source) -> str:
    return name_of(path) if (path := path_of(table)) else source_name(table)


def whole_table(table: Source, settings: Settings, folds: int, options: TableOptions | None) -> HeldOut:
    """Every record of a table, for cross-validation."""
    reading = read_for(settings, table, options)
    provenance = ResultSource.of(settings, table_name(table), is_simulated(reading.records))
    return replace(for_folds(reading.records, provenance, folds), reading=reading)


def for_folds(records: Sequence[Record], provenance: ResultSource, folds: int) -> HeldOut:
    description = f"Cross-validated in {folds} folds by patient: no model forecasts a patient that it saw."
    return HeldOut(records, provenance, "cross_validation", description)


def _test_split(run: Run, records: Sequence[Record]) -> HeldOut:
    test = [record for record in records if record.split == "test"]
    if not test:
        folds = ", or cross-validate with --folds 5" if isinstance(run.settings, ForecasterSettings) else ""
        raise InputError(
            f"The run {run.folder} has no test split. Name another table after the run folder{folds}."
        )
    description = "Scored on the run's test split, which took no part in training or in any choice."
    return HeldOut(test, ResultSource.of_run(run), "test_split", description, own_table=records)


def results_folder(folder: Path, inputs: Iterable[Path] = (), overwrite: bool = False) -> Outputs:
    """Raises InputError now, and not after the work, if the results can't go there."""
    outputs = Outputs(folder, "evaluate", inputs, overwrite)
    outputs.add(METRICS, PREDICTIONS, REPORT)
    return outputs


def announce_records(held_out: HeldOut, out: Outputs) -> None:
    """Protect the photographs, and declare the list of skipped rows, before any work."""
    out.protect(photograph_paths(Reading(tuple(held_out.own_table or held_out.records))))
    announce(held_out.reading or Reading(()), out)


def write_results(
    out: Outputs,
    held_out: HeldOut,
    metrics: Mapping[str, Any],
    rows: Sequence[Mapping[str, object]],
    page: str,
    tables: Mapping[str, Sequence[Mapping[str, object]]] = {},
    texts: Mapping[str, str] = {},
) -> None:
    """metrics.json goes first and comes back last, so a folder that has one holds a single evaluation.

    `tables` and `texts` are further files by name. A table without rows is left out.
    """
    marks = {name: 1 for name in MARKS if getattr(held_out.provenance, name)}
    with out.writing(last=METRICS) as staging:
        for name, lines in {PREDICTIONS: rows, **{name: own for name, own in tables.items() if own}}.items():
            columns = dict.fromkeys(column for line in lines for column in line)
            write_csv(staging / name, [*columns, *marks], ({**line, **marks} for line in lines))
        for name, text in {REPORT: page, **texts}.items():
            write_text(staging / name, text)
        write_json(staging / METRICS, metrics)


def print_heading(metrics: Mapping[str, Any]) -> None:
    for warning in metrics["warnings"]:
        remark(f"Warning: {warning}")
    data = f"{metrics['data']}{' (simulated data)' if metrics['simulated'] else ''}"
    model = f"{metrics['model']}, {metrics['preset']} preset, image encoder {metrics['encoder']}"
    if covariates := metrics.get("covariates"):
        model += f", with {' and '.join(covariates)}"
    say(f"\n{model}, on {data}.")
    say(metrics["description"])
    if metrics["sees_future"]:
        say("This model sees the future: it reads the photograph that it forecasts. These are not forecasts.")
