"""Clips, and the targets and weights of Eqs. 9 and 10."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.clips import clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples, ImageInput
from retinacast.losses import ForecastCrossentropy
from retinacast.settings import resolve
from tests.cohorts import eye_of

FEATURES = ImageInput("features", (1,), lambda photograph: np.ones(1))


def examples(eyes, model="glim", preset="paper", **overrides):
    settings = resolve(model, preset, **overrides)
    return ForecastExamples(clips_with_targets(eyes, settings, settings.clip_visits), FEATURES, settings)


def loss(batch, risks):
    return float(ForecastCrossentropy()(batch.targets, risks, batch.weights))


def cross_entropy(labels, risks):
    return -np.mean(np.log(np.where(labels, risks, 1 - risks)))


def test_the_papers_clips_are_every_run_of_six_visits():
    clips = examples([eye_of([0] * 8), eye_of([0] * 3), eye_of([0])]).clips
    assert [clip.shown for clip in clips] == [(0, 1, 2, 3, 4), (1, 2, 3, 4, 5), (2, 3, 4, 5, 6), (0, 1)]


def test_seeing_the_future_shows_five_of_a_clips_six_photographs_as_the_released_code_does():
    assert [clip.shown for clip in examples([eye_of([0] * 6)], sees_future=True).clips] == [(0, 1, 2, 3, 4)]


def test_eq_9_is_the_mean_cross_entropy_of_each_next_label():
    batch, risks = (
        examples([eye_of(labels := [0, 0, 0, 1, 1, 1])]).batch([0]),
        np.linspace(0.1, 0.7, 5, dtype="float32"),
    )
    assert batch.inputs["labels"].tolist() == [labels[:5]]
    assert loss(batch, risks[None]) == pytest.approx(cross_entropy(labels[1:], risks), rel=1e-5)


def test_eq_10_adds_the_mean_cross_entropy_of_the_label_after_next():
    labels, months = [0, 0, 0, 1, 1, 1], [0, 1, 3, 7, 15, 31]
    batch = examples([eye_of(labels, months)], "c-glim").batch([0])
    assert batch.inputs["horizon_months"].tolist() == [[[1, 3], [2, 6], [4, 12], [8, 24], [16, -1]]]
    risks = np.linspace(0.1, 0.8, 10, dtype="float32").reshape(5, 2)
    expected = cross_entropy(labels[1:], risks[:, 0]) + cross_entropy(labels[2:], risks[:4, 1])
    assert loss(batch, risks[None]) == pytest.approx(expected, rel=1e-5)


@given(st.lists(st.lists(st.sampled_from([0, 1, None]), min_size=1, max_size=9), max_size=5))
def test_over_whole_histories_each_later_label_is_a_target_once_and_counts_the_same(histories):
    histories = [[0, 1], *histories]
    cohort = examples(map(eye_of, histories), preset="small")
    batch = cohort.batch(range(len(cohort)))
    later = [label for labels in histories for label in labels[1:] if label is not None]
    assert batch.targets[batch.weights > 0].tolist() == later
    np.testing.assert_allclose(batch.weights[batch.weights > 0], len(cohort) / len(later), rtol=1e-6)


def test_target_replication_asks_for_the_last_label_ever_more_strongly_and_in_training_only():
    eyes = [eye_of([None] * 5 + [1]), eye_of([0, None, 0, None, None, 1]), eye_of([None, 1])]
    cohort = examples(eyes, preset="small", target_replication=True)
    varied, plain = cohort.batch(range(3), np.random.default_rng(0)), cohort.batch(range(3))
    each = 3 / 4  # Three clips have four targets.
    shares = [[0, 0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1 / 3, 2 / 3], [1, 0, 0, 0, 0]]
    np.testing.assert_allclose(varied.weights / each, shares, rtol=1e-6)
    assert varied.targets[varied.weights > 0].tolist() == [1, 1, 1, 1, 0, 1, 1, 1]
    assert (plain.weights / each).tolist() == [[0, 0, 0, 0, 1], [0, 1, 0, 0, 1], [1, 0, 0, 0, 0]]


@given(st.lists(st.lists(st.sampled_from([0, 1, None]), min_size=1, max_size=9), max_size=5))
def test_target_replication_changes_no_input_no_true_target_and_no_clips_weight(histories):
    eyes = [*map(eye_of, [[0, 1], *histories])]
    cohorts = [examples(eyes, preset="small", target_replication=wanted) for wanted in (False, True)]
    plain, replicated = (each.batch(range(len(each)), np.random.default_rng(0)) for each in cohorts)
    np.testing.assert_equal(replicated.inputs, plain.inputs)
    np.testing.assert_array_equal(replicated.targets[plain.weights > 0], plain.targets[plain.weights > 0])
    np.testing.assert_allclose(replicated.weights.sum(axis=1), plain.weights.sum(axis=1), rtol=1e-5)
    assert not replicated.weights[plain.inputs["mask"] == 0].any()


@pytest.mark.parametrize(
    ("preset", "labels", "unphotographed", "taught"),
    [
        ("small", [0, 0, None, 0, 0, 1], (), {0: 0, 2: 0, 3: 0, 4: 1}),
        ("tumor-cifar", [None, None, None, 0, None, 1], (2,), {4: 1}),
        ("tumor-cifar", [None, None, None, 0, None, None, 1], (2, 3), {5: 1}),
    ],
)
def test_target_replication_never_reaches_back_over_a_graded_visit(preset, labels, unphotographed, taught):
    eye = eye_of(labels)
    visits = (replace(v, photograph=None) if n in unphotographed else v for n, v in enumerate(eye.visits))
    cohort = examples([replace(eye, visits=tuple(visits))], preset=preset, target_replication=True)
    varied = cohort.batch([0], np.random.default_rng(0))
    asked = zip(cohort.clips[0].shown, varied.targets[0], varied.weights[0], strict=True)
    assert {visit: label for visit, label, weight in asked if weight} == taught


def test_labels_are_hidden_in_training_only_and_never_in_the_paper_preset():
    eyes, rng = [eye_of([0, 0, 1, 1, 1, 1])] * 400, np.random.default_rng(0)
    hiding = examples(eyes, preset="small", hide_labels=0.4)
    varied, plain = hiding.batch(range(400), rng), hiding.batch(range(400))
    hidden = varied.inputs["labels"] < 0
    assert hidden.all(axis=1).mean() == pytest.approx(0.4, abs=0.06)
    assert hidden[~hidden.all(axis=1)].mean() == pytest.approx(0.2, abs=0.04)
    np.testing.assert_array_equal(varied.targets, plain.targets)
    assert (plain.inputs["labels"] >= 0).all()
    assert (examples(eyes).batch(range(400), rng).inputs["labels"] >= 0).all()
