"""Telling which patients a run met in training, by their photographs and visits.

An id alone does not tell: two clinics both count from 1, and an export may renumber its patients. So a run
keeps short digests, sorted and alone in their files. They show whether a photograph or a few visits in a row
were trained on, and can't be turned back into either.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from retinacast.data.records import CaptionExample, EyeHistory
from retinacast.errors import InputError
from retinacast.runs.run import SPLIT, Run
from retinacast.settings import Settings

Record = EyeHistory | CaptionExample

PHOTOGRAPH_DIGESTS, VISIT_DIGESTS = DIGEST_FILES = ("photograph-digests.txt", "visit-digests.txt")
_PHOTOGRAPH_DIGITS, _VISIT_DIGITS = 16, 11
# Without an id, so many visits in a row must match that two strangers' would do so with only this chance.
_CHANCE_OF_A_MATCH = 1e-10
_LENGTHS = range(2, 9)
_NEARLY_ALL = 0.95


def digest_files(
    records: Sequence[Record], settings: Settings, earlier: Mapping[str, bytes]
) -> dict[str, bytes]:
    """A run's files by name, for the records of training and validation, with those of `earlier` files."""
    trained = [record for record in records if record.split != "test"]
    lengths = _telling_length([_series(record, settings) for record in trained])
    digests = {
        PHOTOGRAPH_DIGESTS: [_photograph_digests(record) for record in trained],
        VISIT_DIGESTS: [_visit_digests(record, settings, lengths) for record in trained],
    }
    merged = {name: set(earlier.get(name, b"").decode().split()).union(*own) for name, own in digests.items()}
    return {name: "".join(f"{digest}\n" for digest in sorted(own)).encode() for name, own in merged.items()}


def digests_kept(run: Run | None) -> dict[str, bytes]:
    """A run's digest files by name. If it has none, they are made from its table, if that is there."""
    if run is None:
        return {}
    if kept := _own_files(run):
        return kept
    with suppress(InputError):
        return digest_files(run.training_records(), run.settings, {})
    return {}


def seen_in_training(run: Run, records: Sequence[Record], by_id: bool = True) -> frozenset[str]:
    """The patients of these records whom the run met in training or validation.

    With `by_id`, an id counts too where the matches show that the table shares the run's ids, or where the
    run has no digests to tell by.
    """
    known = set(b" ".join(digests_kept(run).values()).decode().split())
    matched = {
        patient_of(record)
        for record in records
        if known & (_photograph_digests(record) | _visit_digests(record, run.settings, _LENGTHS))
    }
    splits = run.splits if run.has(SPLIT) else {}
    listed = {patient or image for (patient, image), split in splits.items() if split != "test"}
    shares_ids = matched and len(matched & listed) >= _NEARLY_ALL * len(matched)
    if by_id and (shares_ids or not known):
        matched |= listed & set(map(patient_of, records))
    return frozenset(matched)


def why_patients_unknown(run: Run) -> str:
    """Why `seen_in_training` can't know all the patients that a run's weights have met, or ""."""
    if _own_files(run):
        return ""
    if not run.has(SPLIT):
        return f"it has neither {SPLIT} nor digests of their photographs or visits"
    if {"start_from", "recalibrated"} & run.manifest.recipe.keys():
        return "its weights come from an earlier run, whose patients it does not list"
    return ""


def patient_of(record: Record) -> str:
    """A photograph with no patient id counts as a patient."""
    return record.patient_id or getattr(record, "name", "")


def _own_files(run: Run) -> dict[str, bytes]:
    return {
        name: content for name in filter(run.has, DIGEST_FILES) if (content := run.file(name).read_bytes())
    }


def _photograph_digests(record: Record) -> set[str]:
    """Unusable pictures are left out: a camera's black frame is the same file for every patient."""
    photographs = record.photographs if isinstance(record, EyeHistory) else [record.photograph]
    return {each.digest[:_PHOTOGRAPH_DIGITS] for each in photographs if each.digest and not each.flags}


def _series(record: Record, settings: Settings) -> np.ndarray:
    """A row for each visit with a value: its months, then the covariates or, if there are none, the date."""
    names = getattr(settings, "covariates", ())
    rows = [
        [visit.months, *(visit.covariates.get(name, np.nan) for name in names)]
        if names
        else [visit.months, visit.date.toordinal() if visit.date else np.nan]
        for visit in getattr(record, "visits", ())
    ]
    series = np.reshape(rows, (len(rows), 1 + max(len(names), 1)))
    return series[~np.isnan(series[:, 1:]).all(axis=1)]


def _visit_digests(record: Record, settings: Settings, lengths: Iterable[int]) -> set[str]:
    """Of each two visits in a row with the eye's id, and of each `lengths` visits in a row without it."""
    series = _series(record, settings)
    values, gaps = _texts(series[:, 1:]), np.diff(series[:, 0]).round(1)
    steps = [f" {gap} {value}" for gap, value in zip(gaps.tolist(), values[1:], strict=True)]
    texts = [
        f"{record.patient_id} {record.eye} {value}{step}" for value, step in zip(values, steps, strict=False)
    ]
    texts += [
        values[start] + "".join(steps[start : start + length - 1])
        for length in lengths
        for start in range(len(values) - length + 1)
    ]
    return {hashlib.sha256(text.encode()).hexdigest()[:_VISIT_DIGITS] for text in texts}


def _telling_length(all_series: Sequence[np.ndarray]) -> list[int]:
    """The fewest visits in a row that tell an eye from a stranger's, or none where visits are too alike."""

    def chance_of_a_match(texts: list[str]) -> float:
        alike = sum(count * (count - 1) for count in Counter(texts).values())
        return (alike + 1) / (len(texts) * (len(texts) - 1) + 1)

    changes = (np.diff(series, axis=0) for series in all_series)
    steps = (np.column_stack([change[:, 0].round(1), change[:, 1:]]) for change in changes)
    of_step = chance_of_a_match([text for step in steps for text in _texts(step)])
    of_value = chance_of_a_match([text for series in all_series for text in _texts(series[:, 1:])])
    return [length for length in _LENGTHS if of_value * of_step ** (length - 1) <= _CHANCE_OF_A_MATCH][:1]


def _texts(rows: np.ndarray) -> list[str]:
    return list(map(str, (rows.round(4) + 0.0).tolist()))  # Adding zero turns -0.0 into 0.0.
