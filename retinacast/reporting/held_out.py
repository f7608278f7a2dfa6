"""Choosing the records that an evaluation scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

from retinacast.data.sources import Source, path_of, source_name
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.table import counted, some
from retinacast.errors import InputError
from retinacast.reporting.pages import ResultSource
from retinacast.runs import Run
from retinacast.runs.provenance import (
    Record,
    fingerprint,
    is_simulated,
    name_of,
    read_for,
    split_key,
    with_saved_splits,
)
from retinacast.runs.run import SPLIT
from retinacast.runs.seen import seen_by_photograph
from retinacast.settings import ForecasterSettings, Settings


@dataclass(frozen=True)
class HeldOut:
    """`design` says how the records were chosen, and `description` says so in words.

    `seen` has the patients that the model met in training or validation. `own_table` has all records of the
    run's own table where that was read, and `reading` the table that the user named.
    """

    records: Sequence[Record]
    provenance: ResultSource
    design: Literal["test_split", "other_table", "cross_validation"]
    description: str
    seen: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()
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


def held_out_of(run: Run, table: Source | None, options: TableOptions | None) -> HeldOut:
    """The run's test split, or else every record of a table that is not the run's own."""
    if table is None:
        return _test_split(run, run.training_records())
    reading = read_for(run.settings, table, options)
    records, has_splits = reading.records, (run.folder / SPLIT).exists()
    if not has_splits and fingerprint(records, run.settings) == run.manifest.data.fingerprint:
        raise InputError(
            f"This is the run's own table, and without {run.folder / SPLIT} its test split is unknown."
        )
    splits = run.splits if has_splits else {}
    if own := with_saved_splits(records, run.manifest.data, run.settings, splits):
        held_out = _test_split(run, own)
        warning = "This is the run's own table, so the patients seen in training are left out."
        return replace(held_out, reading=reading, warnings=(warning,))

    by_id = _patients(record for record in records if splits.get(split_key(record), "test") != "test")
    by_photograph = _patients(compress(records, seen_by_photograph(run, records) or ()))
    warnings = []
    if by_id:
        warnings.append(
            f"This table has {counted(len(by_id), 'patient')} seen in training or validation, going by their "
            f"ids ({some(sorted(by_id))}). "
            "They are scored too. If they are the same people, the scores are too good."
        )
    if renamed := by_photograph - by_id:
        warnings.append(
            f"This table has {counted(len(renamed), 'patient')} with a photograph seen in training or "
            f"validation under another id ({some(sorted(renamed))}). "
            "They are scored too, so the scores are too good."
        )
    warnings += filter(None, [unknown_patients(run)])
    provenance = ResultSource.of_run(run, table_name(table), is_simulated(reading.records))
    description = "Scored on the whole of a table other than the one trained on."
    seen = by_id | by_photograph
    return HeldOut(records, provenance, "other_table", description, seen, tuple(warnings), None, reading)


def unknown_patients(run: Run) -> str:
    """A warning where a run's weights have met patients whose ids it does not hold, or else ""."""
    if not (run.folder / SPLIT).exists():
        cause = f"The run has no {SPLIT}"
    elif {"start_from", "recalibrated"} & run.manifest.recipe.keys():
        cause = "The run's weights come from an earlier run, whose patients it does not list"
    else:
        return ""
    return f"{cause}, so patients seen in training can't all be told by their ids."


def _patients(records: Iterable[Record]) -> frozenset[str]:
    return frozenset(record.patient_id or record.name for record in records)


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
