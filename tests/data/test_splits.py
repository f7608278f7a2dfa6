import dataclasses
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.records import SPLITS, CaptionExample, EyeHistory, Photograph, Visit
from retinacast.data.splits import assign_splits, cross_validation_splits
from retinacast.errors import InputError


def eye(patient, labels, side="OD", split=None):
    visits = tuple(Visit(12.0 * year, label=label) for year, label in enumerate(labels))
    return EyeHistory(str(patient), side, visits, split)


def cohort(converting, positive, negative):
    histories = [(0, 0, 1)] * converting + [(1, 1)] * positive + [(0, 0)] * negative
    eyes = [eye(patient, labels) for patient, labels in enumerate(histories)]
    return eyes + [eye(patient, (0, 0), "OS") for patient in range(0, len(histories), 2)]


def patients_by_split(eyes):
    return Counter(split for _, split in {(eye.patient_id, eye.split) for eye in eyes})


@given(st.integers(3, 20), st.integers(0, 20), st.integers(5, 60), st.integers(0, 99), st.randoms())
def test_splits_are_by_patient_stratified_and_blind_to_order(converting, positive, negative, seed, random):
    eyes, count = cohort(converting, positive, negative), converting + positive + negative
    split = assign_splits(eyes, 0.2, 0.2, seed)
    assert [dataclasses.replace(eye, split=None) for eye in split] == eyes
    held = round(0.2 * count)
    assert patients_by_split(split) == {"train": count - 2 * held, "validation": held, "test": held}
    events = Counter(eye.split for eye in split if eye.converts)
    assert set(events) == set(SPLITS)
    assert abs(events["test"] - converting * held / count) <= 1.5
    order = random.sample(range(len(eyes)), len(eyes))
    assert assign_splits([eyes[i] for i in order], 0.2, 0.2, seed) == [split[i] for i in order]


def test_the_seed_matters_and_test_may_be_empty():
    first, second = (assign_splits(cohort(5, 5, 10), 0.25, 0, seed) for seed in (0, 1))
    assert first != second
    assert patients_by_split(first) == {"train": 15, "validation": 5}


def test_given_splits_are_kept_and_validation_is_carved_from_train():
    eyes = [eye(n, (0, n % 2), split="test" if n < 3 else "train") for n in range(13)]
    split = assign_splits(eyes, 0.2, 0.5, 0)
    assert split[:3] == eyes[:3]
    assert patients_by_split(split) == {"train": 8, "validation": 2, "test": 3}
    assert assign_splits(split, 0.4, 0.4, 1) == split


def test_patients_without_targets_do_not_stand_for_a_split():
    eyes = [eye(n, (0, 0, 1)) for n in range(3)] + [eye(n, (0,)) for n in range(3, 20)]
    assert {eye.split for eye in assign_splits(eyes, 0.1, 0.1, 0)[:3]} == set(SPLITS)


@pytest.mark.parametrize(
    ("eyes", "cause"),
    [
        ([eye(1, (0, 1)), eye(2, (0, 0)), eye(3, (0,))], "Too few patients to split: 2"),
        ([eye(n, (1, 0)) for n in range(9)], "one class only"),
        ([eye(n, (n % 2, None)) for n in range(9)], "nothing to learn from"),
        ([eye(n, (0, n % 2), split="test") for n in range(9)], "no 'train' rows"),
        ([eye(n, (0, n == 0), split="train" if n else "test") for n in range(9)], "training split has one"),
        ([eye(1, (0, 1), "OD", "train"), eye(1, (0, 0), "OS", "test")], "in both test and train"),
    ],
)
def test_cohorts_that_cannot_be_split(eyes, cause):
    with pytest.raises(InputError, match=cause):
        assign_splits(eyes, 0.2, 0.2, 0)


@pytest.mark.parametrize("patients", [True, False])
def test_copies_of_a_photograph_share_a_split(tmp_path, patients):
    examples = []
    for number in range(20):
        photograph = Photograph(tmp_path / f"{number}.jpg", digest=str(number // 2))
        examples.append(CaptionExample(photograph, patient_id=str(number) if patients else None))
    splits = [example.split for example in assign_splits(examples, 0.2, 0.2, 0)]
    assert splits[::2] == splits[1::2]
    assert Counter(splits) == {"train": 12, "validation": 4, "test": 4}


@given(st.integers(5, 12), st.integers(0, 9), st.integers(3, 30), st.integers(2, 5))
def test_cross_validation_tests_every_eye_once(converting, positive, negative, folds):
    eyes = cohort(converting, positive, negative)
    rounds = cross_validation_splits(eyes, folds, 0.2, 0)
    assert all([eye.split for eye in same].count("test") == 1 for same in zip(*rounds, strict=True))
    for split in rounds:
        assert patients_by_split(split).total() == converting + positive + negative
        assert {eye.split for eye in split if eye.converts} == set(SPLITS)
