"""Splits by patient. Patients who share a photograph stay together, whatever the files are called."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from retinacast.data.records import CaptionExample, EyeHistory, Frame, Split
from retinacast.errors import InputError
from retinacast.files import file_digest

Record = TypeVar("Record", EyeHistory, CaptionExample)
Part = TypeVar("Part", bound=Hashable)

# The strata, rarest first. A target is the label of a visit after an eye's first.
_CONVERTS, _POSITIVE_TARGET, _NEGATIVE_TARGET = _TRAITS = ("converts", "positive", "negative")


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

    Eyes are stratified by whether the patient converts and has positive or negative targets. Splits that
    the records already have are kept, and the rest are for training; if none is for validation,
    `validation_share` of the training patients become so.
    """
    if not (validation_share > 0 and test_share >= 0 and validation_share + test_share < 1):
        raise InputError(
            f"validation_share ({validation_share}) must be above 0, and with test_share ({test_share}) "
            "it must leave some patients to train on."
        )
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
    fold_of = _deal(groups, {fold: len(groups[fold::folds]) for fold in range(folds)})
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
    sizes: dict[Split, int] = {
        "train": len(groups) - validation - test,
        "validation": validation,
        "test": test,
    }
    return _deal(groups, sizes)


def _most_shared(groups: Sequence[_Group]) -> str:
    """A sentence that names the photograph which joins the most patients, if any does."""
    owned = {
        (record.patient_id, path)
        for group in groups
        for record in group.records.values()
        for path in _paths(record)
    }
    content = _content_keys({path for _, path in owned})
    patients = Counter(key for _, key in {(patient, content[path]) for patient, path in owned})
    path = max(sorted(content), key=lambda path: patients[content[path]], default=None)
    if path is None or patients[content[path]] < 2:
        return ""
    return (
        f" {patients[content[path]]:,} patients share the photograph {path}. If it only stands for a missing "
        "one, leave those cells blank."
    )


def _deal(groups: Sequence[_Group], sizes: Mapping[Part, int]) -> dict[str, Part]:
    """Deal stratum by stratum: to the part that lacks most of a group's traits, else to the emptiest.

    scikit-learn's stratified splitters refuse a stratum of one or two, which small cohorts always have.
    """
    counts = dict.fromkeys(sizes, 0)
    traits: dict[Part, frozenset[str]] = dict.fromkeys(sizes, frozenset())
    dealt = {}
    for group in sorted(groups, key=lambda group: [trait not in group.traits for trait in _TRAITS]):
        claims = {
            part: (len(group.traits - traits[part]), size / (counts[part] + 0.5))
            for part, size in sizes.items()
            if counts[part] < size
        }
        part = dealt[group.name] = max(claims, key=claims.__getitem__)
        counts[part] += 1
        traits[part] |= group.traits
    return dealt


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
    present = (any(eye.converts for eye in eyes), 1 in targets, 0 in targets)
    return frozenset(trait for trait, has in zip(_TRAITS, present, strict=True) if has)


def _require_both_classes(records: Sequence[object], subject: str) -> None:
    classes = _traits(records) - {_CONVERTS}
    if _eyes(records) and not classes:
        raise InputError(f"{subject} has nothing to learn from: no eye has a labelled visit after its first.")
    if len(classes) == 1:
        raise InputError(
            f"{subject} has one class only: every label after an eye's first visit is {min(classes)}. "
            "Training needs both positive and negative ones."
        )


def _paths(record: EyeHistory | CaptionExample) -> list[Path]:
    photographs = record.photographs if isinstance(record, EyeHistory) else [record.photograph]
    return [photograph.path for photograph in photographs if not isinstance(photograph, Frame)]


def _shuffled_groups(records: Sequence[Record], seed: int) -> list[_Group[Record]]:
    paths = [_paths(record) for record in records]
    owners = [
        f"Patient '{record.patient_id}'" if record.patient_id else str(own[0])
        for record, own in zip(records, paths, strict=True)
    ]
    content = _content_keys({path for own in paths for path in own})
    linked = DisjointSet(owners)
    first_owner: dict[Hashable, str] = {}
    for owner, own in zip(owners, paths, strict=True):
        for path in own:
            linked.merge(owner, first_owner.setdefault(content[path], owner))
    name_of: dict[str, str] = {}
    for subset in linked.subsets():
        name_of |= dict.fromkeys(subset, min(subset))
    members: dict[str, dict[int, Record]] = defaultdict(dict)
    for place, owner in enumerate(owners):
        members[name_of[owner]][place] = records[place]
    groups = [_Group(name, members[name], _traits(members[name].values())) for name in sorted(members)]
    return [groups[place] for place in np.random.default_rng(seed).permutation(len(groups))]


def _content_keys(paths: set[Path]) -> dict[Path, Hashable]:
    """Keys that are equal for equal bytes. Only files that agree in size and in a sample are read whole."""
    keys: dict[Path, Hashable] = {path: path for path in paths}
    alike = defaultdict(list)
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            size = path.stat().st_size
            file.seek(size // 2)
            alike[size, file.read(64)].append(path)
    for candidates in alike.values():
        if len(candidates) > 1:
            keys.update({path: file_digest(path) for path in candidates})
    return keys
