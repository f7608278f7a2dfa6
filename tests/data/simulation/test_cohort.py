from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from retinacast.data.simulation import simulate_truth
from retinacast.errors import InputError


@pytest.fixture(scope="module")
def large():
    return simulate_truth(eyes=2000, conversion_rate=0.4)


def forecasts(truth):
    """(eye, index, now, then) for each visit that is negative and has a next one."""
    pairs = ((eye, index, *pair) for eye in truth.eyes for index, pair in enumerate(pairwise(eye.visits)))
    return [row for row in pairs if not row[2].label]


def test_the_defaults_have_sigfs_published_shape():
    eyes = simulate_truth().eyes
    gaps_days = [(then.date - now.date).days for eye in eyes for now, then in pairwise(eye.visits)]
    assert len(eyes) == 405
    assert len({eye.patient_id for eye in eyes}) == 264
    assert sum(eye.visits[-1].label for eye in eyes) == 37
    assert sum(len(eye.visits) for eye in eyes) == 3671
    assert min(len(eye.visits) for eye in eyes) == 6
    assert (min(gaps_days), max(gaps_days)) == (1, round(13 * 365.25))


@given(eyes=st.integers(1, 40), rate=st.floats(0, 1), seed=st.integers(0, 2**32 - 1))
def test_any_cohort_is_well_formed(eyes, rate, seed):
    truth = simulate_truth(eyes=eyes, conversion_rate=rate, seed=seed)
    assert len({(eye.patient_id, eye.eye) for eye in truth.eyes}) == eyes
    assert sum(eye.visits[-1].label for eye in truth.eyes) == round(eyes * rate)
    for eye in truth.eyes:
        assert len(eye.visits) >= 6
        assert eye.visits[0].label == 0
        for now, then in pairwise(eye.visits):
            assert now.date < then.date
            assert now.label <= then.label
            assert 0.1 < now.cup_to_disc <= then.cup_to_disc < 1


def test_the_seed_decides_the_cohort():
    assert simulate_truth(eyes=10, seed=1) == simulate_truth(eyes=10, seed=1)
    assert simulate_truth(eyes=10, seed=1) != simulate_truth(eyes=10, seed=2)


def test_disease_changes_no_date_camera_or_lesion():
    def apart_from_disease(rate):
        eyes = simulate_truth(eyes=30, conversion_rate=rate).eyes
        return [
            (eye.finding, [(visit.date, visit.camera, visit.age) for visit in eye.visits]) for eye in eyes
        ]

    assert apart_from_disease(0) == apart_from_disease(0.9)


def test_the_camera_says_nothing_about_the_label(large):
    one_eye_each = {eye.patient_id: eye for eye in large.eyes}.values()
    counts = Counter((visit.camera, visit.label) for eye in one_eye_each for visit in eye.visits)
    table = np.reshape([counts[key] for key in sorted(counts)], (3, 2))
    assert chi2_contingency(table).pvalue > 0.01


def test_the_calendar_forecasts_far_worse_than_the_cup(large):
    rows = forecasts(large)
    labels = [then.label for *_, then in rows]
    times = [
        (index, now.months / 12, then.months / 12, np.log(then.months - now.months), len(eye.visits))
        for eye, index, now, then in rows
    ]
    from_times = LogisticRegression(max_iter=500).fit(times, labels).decision_function(times)
    from_cup = roc_auc_score(labels, [now.cup_to_disc for _, _, now, _ in rows])
    assert roc_auc_score(labels, from_times) < 0.7
    assert 0.93 < from_cup < large.best_auc(date_known=False) < large.best_auc() < 0.985


@pytest.mark.parametrize("date_known", [True, False])
def test_the_best_risk_is_calibrated(large, date_known):
    rows = forecasts(large)
    labels = np.array([then.label for *_, then in rows])
    risks = np.array(
        [
            large.best_risk(eye.patient_id, eye.eye, index, then.months - now.months if date_known else None)
            for eye, index, now, then in rows
        ]
    )
    for low, high in pairwise((0, 0.02, 0.1, 0.3, 0.5, 1.01)):
        band = (low <= risks) & (risks < high)
        deviation = np.sqrt(np.sum(risks[band] * (1 - risks[band])))
        assert abs(labels[band].sum() - risks[band].sum()) < 3 * deviation


def test_the_best_risk_rises_with_the_horizon_and_is_certain_once_positive(large):
    eye = next(eye for eye in large.eyes if eye.visits[-1].label)
    risks = [large.best_risk(eye.patient_id, eye.eye, 0, months) for months in (0, 6, 12, 24, 60)]
    assert risks[0] == 0
    assert all(sooner < later for sooner, later in pairwise(risks))
    assert large.best_risk(eye.patient_id, eye.eye, len(eye.visits) - 1, None) == 1


def test_some_large_cups_never_convert(large):
    stable = [eye.visits[0].cup_to_disc for eye in large.eyes if not eye.visits[-1].label]
    converting = [eye.visits[0].cup_to_disc for eye in large.eyes if eye.visits[-1].label]
    assert np.quantile(stable, 0.9) > np.median(converting)


def test_the_best_auc_is_undefined_for_eyes_that_never_convert(large):
    stable = [(eye.patient_id, eye.eye) for eye in large.eyes if not eye.visits[-1].label]
    assert large.best_auc(stable[:20]) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [("eyes", 0), ("eyes", 2.5), ("seed", -1), ("conversion_rate", 37), ("conversion_rate", float("nan"))],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(InputError, match=name):
        simulate_truth(**{name: value})


def test_a_question_about_no_such_eye_visit_or_time_is_refused(large):
    eye = large.eyes[0]
    with pytest.raises(InputError, match="no eye P1 OD"):
        large.best_risk("P1", "OD", 0, 12)
    with pytest.raises(InputError, match="not 99"):
        large.best_risk(eye.patient_id, eye.eye, 99, 12)
    with pytest.raises(InputError, match="months_ahead"):
        large.best_risk(eye.patient_id, eye.eye, 0, -1)
