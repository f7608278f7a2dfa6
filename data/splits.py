"""Splits by patient. Patients who share a photograph stay together, whatever the files are called."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from retinacast.data.records import CaptionExample, EyeHistory, Frame, Photograph, Split
from retinacast.errors import InputError

Record = TypeVar("Record", EyeHistory, CaptionExample)
Part = TypeVar("Part", bound=Hashable)

# The strata, rarest first. A target is the label of a visit after an eye's first.
_TURNS_POSITIVE = "turns positive"
_TRAITS = (_TURNS_POSITIVE, "positive", "negative")


@dataclasses.dataclass(frozen=True)
class _Group(Generic[Record]):
    """Records that must share a split, by their place in the input."""

    name: str
    records: dict[int, Record]
    traits: frozenset[str]


def assign_splits(
    records: Sequence[Record], validation_share: float, test_share: float, seed: int
) -> list[Record]:
    """The same records in the same order, each with a split. The shares are shares of patients.

    Eyes are stratified by whether the patient turns positive and has positive or negative targets. Splits
    that the records already have are kept, and the rest are for training; if none is for validation,
    `validation_share` of the training patients become so.
    """
    groups = _shuffled_groups(records, seed)
    _require_both_classes(records, "The table")
    given = {group.name: split for group in groups if (split := _given_split(group))}
    if not given:
        return _apply(groups, _hold_out(groups, validation_share, test_share))
    splits: dict[str, Split] = {group.name: given.get(group.name, "train") for group in groups}
    training = [group for group in groups if splits[group.name] == "train"]
    if not training:
        raise InputError("The split column has no 'train' rows. Add some, or ignore it with --column split=")
    if "validation" not in splits.values():
        splits |= _hold_out(training, validation_share, 0)
    return _apply(groups, splits)


def cross_validation_splits(
    eyes: Sequence[EyeHistory], folds: int, validation_share: float, seed: int
) -> list[list[EyeHistory]]:
    """For each fold, all the eyes with a split. Every eye is in test exactly once.

    Validation takes `validation_share` of the patients outside the fold. Earlier splits are ignored.
    """
    groups = _shuffled_groups(eyes, seed)
    _require_both_classes(eyes, "The table")
    if not 2 <= folds <= len(groups):
        raise InputError(
            f"Folds must number from 2 to the {len(groups)} patients, but got {folds}.{_most_shared(groups)}"
        )
    fold_of = _stratified(groups, {fold: len(groups[fold::folds]) for fold in range(folds)})
    result = []
    for fold in range(folds):
        splits: dict[str, Split] = dict.fromkeys(fold_of, "test")
        others = [group for group in groups if fold_of[group.name] != fold]
        result.append(_apply(groups, splits | _hold_out(others, validation_share, 0)))
    return result


def resampled_patients(eyes: Sequence[EyeHistory], resamples: int, seed: int) -> dict[str, np.ndarray]:
    """How often each of some bootstrap resamples draws each patient."""
    patients = sorted({eye.patient_id for eye in eyes})
    chances = np.full(len(patients), 1 / len(patients))
    draws = np.random.default_rng([seed, len(patients)]).multinomial(len(patients), chances, resamples)
    return dict(zip(patients, draws.T, strict=True))


def _hold_out(groups: Sequence[_Group], validation_share: float, test_share: float) -> dict[str, Split]:
    needed = 3 if test_share else 2
    usable = [group for group in groups if group.traits or not _eyes(group.records.values())]
    if len(usable) < needed:
        raise InputError(
            f"Too few patients to split: {len(usable)} can be used, and "
            f"{'training, validation and test' if test_share else 'training and validation'} need {needed}. "
            "Patients who share a photograph count as one, and in a visit table a patient needs a "
            f"labelled visit after the first.{_most_shared(groups)}"
        )
    validation = min(max(1, round(validation_share * len(groups))), len(groups) - needed + 1)
    test = min(max(1, round(test_share * len(groups))), len(groups) - validation - 1) if test_share else 0
    return _stratified(
        groups, {"train": len(groups) - validation - test, "validation": validation, "test": test}
    )


def _most_shared(groups: Sequence[_Group]) -> str:
    """A sentence that names the photograph which joins the most patients, if any does."""
    patients, paths = defaultdict(set), {}
    for record in (record for group in groups for record in group.records.values()):
        for photograph in _photographs(record):
            patients[_content(photograph)].add(record.patient_id)
            paths[_content(photograph)] = photograph.path
    commonest = max(sorted(patients), key=lambda content: len(patients[content]), default="")
    if len(patients[commonest]) < 2:
        return ""
    return (
        f" {len(patients[commonest]):,} patients share the photograph {paths[commonest]}. If it only stands "
        "for a missing one, leave those cells blank."
    )


def _stratified(groups: Sequence[_Group], sizes: Mapping[Part, int]) -> dict[str, Part]:
    """Stratum by stratum, a group goes to the part that lacks most of its traits, else to the emptiest.

    scikit-learn's stratified splitters refuse a stratum of one or two, which small cohorts always have.
    """
    counts = dict.fromkeys(sizes, 0)
    traits: dict[Part, frozenset[str]] = dict.fromkeys(sizes, frozenset())
    parts = {}
    for group in sorted(groups, key=lambda group: [trait not in group.traits for trait in _TRAITS]):
        claims = {
            part: (len(group.traits - traits[part]), size / (counts[part] + 0.5))
            for part, size in sizes.items()
            if counts[part] < size
        }
        part = parts[group.name] = max(claims, key=claims.__getitem__)
        counts[part] += 1
        traits[part] |= group.traits
    return parts


def _apply(groups: Sequence[_Group[Record]], splits: Mapping[str, Split]) -> list[Record]:
    placed = {
        place: dataclasses.replace(record, split=splits[group.name])
        for group in groups
        for place, record in group.records.items()
    }
    records = [placed[place] for place in sorted(placed)]
    _require_both_classes([record for record in records if record.split == "train"], "The training split")
    return records


def _given_split(group: _Group) -> Split | None:
    splits = sorted({record.split for record in group.records.values() if record.split})
    if len(splits) > 1:
        raise InputError(f"{group.name}, or a photograph of theirs, is in both {splits[0]} and {splits[1]}.")
    return splits[0] if splits else None


def _eyes(records: Iterable[object]) -> list[EyeHistory]:
    return [record for record in records if isinstance(record, EyeHistory)]


def _traits(records: Iterable[object]) -> frozenset[str]:
    eyes = _eyes(records)
    targets = {visit.label for eye in eyes for visit in eye.visits[1:]}
    histories = ([visit.label for visit in eye.visits] for eye in eyes)
    turns_positive = any(0 in labels and 1 in labels[labels.index(0) :] for labels in histories)
    present = (turns_positive, 1 in targets, 0 in targets)
    return frozenset(trait for trait, has in zip(_TRAITS, present, strict=True) if has)


def _require_both_classes(records: Sequence[object], subject: str) -> None:
    classes = _traits(records) - {_TURNS_POSITIVE}
    if _eyes(records) and not classes:
        raise InputError(f"{subject} has nothing to learn from: no eye has a labelled visit after its first.")
    if len(classes) == 1:
        raise InputError(
            f"{subject} has one class only: every label after an eye's first visit is {min(classes)}. "
            "Training needs both positive and negative ones."
        )


def _photographs(record: EyeHistory | CaptionExample) -> list[Photograph]:
    photographs = record.photographs if isinstance(record, EyeHistory) else [record.photograph]
    return [photograph for photograph in photographs if not isinstance(photograph, Frame)]


def _content(photograph: Photograph) -> str:
    return photograph.digest or str(photograph.path)


def _shuffled_groups(records: Sequence[Record], seed: int) -> list[_Group[Record]]:
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    owners = [
        f"Patient '{record.patient_id}'" if record.patient_id else str(_photographs(record)[0].path)
        for record in records
    ]
    linked = DisjointSet(owners)
    first_owner: dict[str, str] = {}
    for owner, record in zip(owners, records, strict=True):
        for photograph in _photographs(record):
            linked.merge(owner, first_owner.setdefault(_content(photograph), owner))
    name_of: dict[str, str] = {}
    for subset in linked.subsets():
        name_of |= dict.fromkeys(subset, min(subset))
    members: dict[str, dict[int, Record]] = defaultdict(dict)
    for place, owner in enumerate(owners):
        members[name_of[owner]][place] = records[place]
    groups = [_Group(name, members[name], _traits(members[name].values())) for name in sorted(members)]
    return [groups[place] for place in np.random.default_rng(seed).permutation(len(groups))]
