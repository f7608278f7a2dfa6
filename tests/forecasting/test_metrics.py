import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from retinacast.errors import InputError
from retinacast.forecasting.metrics import (
    TITLES,
    calibration_slope,
    net_benefit,
    score_forecasts,
)
from retinacast.reporting.bootstrap import Resampling


def clinic(rng, patients, base=-1.5):
    """Four forecasts a patient, alike in both risk and outcome."""
    owner = np.repeat(np.arange(patients), 4)
    signal = rng.normal(size=patients)[owner] + 0.5 * rng.normal(size=len(owner))
    labels = rng.random(len(owner)) < expit(base + 1.5 * signal + rng.normal(size=patients)[owner])
    return labels.astype(int), expit(base + 1.2 * signal), owner.astype(str)


def by_scikit_learn(labels, risks, threshold):
    called = risks >= threshold
    return {
        "auc": metrics.roc_auc_score(labels, risks),
        "average_precision": metrics.average_precision_score(labels, risks),
        "accuracy": metrics.accuracy_score(labels, called),
        "sensitivity": metrics.recall_score(labels, called),
        "specificity": metrics.recall_score(labels, called, pos_label=0),
        "positive_predictive_value": metrics.precision_score(labels, called),
        "negative_predictive_value": metrics.precision_score(labels, called, pos_label=0),
        "brier": metrics.brier_score_loss(labels, risks),
    }


@given(
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1)), max_size=30)
)
def test_scores_agree_with_scikit_learn_ties_included(rows):
    labels, risks = map(np.array, zip(*rows, (0, 0.5), (1, 0.25), strict=True))
    scores = score_forecasts(labels, risks, [str(row // 2) for row in range(len(labels))], resamples=20)
    for name, expected in by_scikit_learn(labels, risks, 0.5).items():
        assert scores[name].value == pytest.approx(expected), name
        assert (
            scores[name].low is None or 0 <= scores[name].low <= scores[name].value <= scores[name].high <= 1
        )


def test_a_resample_scores_as_its_patients_rows_repeated():
    labels, risks, patients = clinic(np.random.default_rng(0), 30)
    resampling = Resampling(patients, 3)
    draws = score_forecasts(labels, risks, resampling, 0.3).draws
    for number, times in enumerate(resampling.apply(lambda weights: weights).astype(int)):
        assert np.ptp(times.reshape(30, 4), axis=1).max() == 0
        expected = by_scikit_learn(labels.repeat(times), risks.repeat(times), 0.3)
        assert {name: draws[name][number] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("patients", "base", "least"), [(100, -1.5, 0.9), (60, -3.8, 0.88)])
def test_intervals_cover_the_truth_about_95_percent_of_the_time(patients, base, least):
    rng, threshold = np.random.default_rng(0), expit(base + 0.6)

    def scores(size, resamples):
        labels, risks, owners = clinic(rng, size, base)
        resampling = Resampling(owners, resamples)
        model, coarse = (
            score_forecasts(labels, r, resampling, threshold) for r in (risks, risks >= threshold)
        )
        return model.estimates | {"lead": model.minus(coarse, "auc")}

    truth, studies = scores(100_000, 0), [scores(patients, 200) for _ in range(300)]
    coverage = {
        name: np.mean([s[name].low <= truth[name].value <= s[name].high for s in studies if s[name].high])
        for name in (*TITLES, "lead")
    }
    print({name: round(float(share), 3) for name, share in coverage.items()})
    assert all(least <= share <= 0.985 for share in coverage.values()), coverage
    assert np.mean(list(coverage.values())) == pytest.approx(0.95, abs=0.02)


def test_repeating_a_patients_rows_does_not_narrow_an_interval():
    labels, risks, patients = clinic(np.random.default_rng(1), 40)
    once = score_forecasts(labels, risks, patients)["auc"]
    repeated = score_forecasts(labels.repeat(5), risks.repeat(5), patients.repeat(5))["auc"]
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_seven_events_all_caught_leave_room_for_doubt():
    labels = np.repeat([1, 0], [7, 50])
    sensitivity = score_forecasts(labels, 0.1 + 0.8 * labels, list(map(str, range(57))))["sensitivity"]
    wilson = binomtest(7, 7).proportion_ci(method="wilson")
    assert (sensitivity.value, sensitivity.low, sensitivity.high) == pytest.approx(
        (1, wilson.low, 1), abs=1e-4
    )


def test_an_undefined_score_says_why():
    scores = score_forecasts([0, 0, 0], [0.1, 0.2, 0.3], ["a", "b", "c"])
    undefined = {name for name in TITLES if scores[name].value is None and scores[name].note}
    assert undefined == {"auc", "average_precision", "sensitivity", "positive_predictive_value"}
    assert str(scores["auc"]) == "undefined"


def test_one_patient_gives_a_value_and_no_interval():
    auc = score_forecasts([0, 1], [0.1, 0.2], ["a", "a"])["auc"]
    assert (auc.value, auc.low, auc.high) == (1, None, None)


@pytest.mark.parametrize(
    ("labels", "risks"), [([0, 1], [0.1]), ([0, 2], [0.1, 0.2]), ([0, 1], [0.1, np.nan])]
)
def test_bad_input_is_refused(labels, risks):
    with pytest.raises(InputError):
        score_forecasts(labels, risks, ["a", "b"])


def test_the_calibration_slope_is_that_of_an_unpenalised_regression():
    labels, risks, patients = clinic(np.random.default_rng(2), 200)
    slope = calibration_slope(labels, risks, Resampling(patients, 100))
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(logit(risks)[:, None], labels).coef_.item()
    assert slope.value == pytest.approx(expected, abs=1e-3)
    assert slope.low < expected < slope.high
    assert calibration_slope(labels, 0.1 + 0.8 * labels, Resampling(patients, 10)).value is None


def test_net_benefit_worked_by_hand():
    benefit = net_benefit([1, 1, 0, 0], [0.9, 0.3, 0.6, 0.1], np.array([0.2, 0.5]))
    assert benefit == pytest.approx([2 / 4 - 1 / 4 * 0.25, 1 / 4 - 1 / 4])


def test_a_shift_between_folds_moves_the_pooled_auc_and_not_the_one_within_folds():
    labels, risks, folds = [0, 1, 1, 0, 0, 1, 0], [0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9], [1, 1, 1, 2, 2, 2, 3]
    scores = score_forecasts(labels, risks, list("abcdefg"), folds=folds)
    assert (scores["auc"].value, scores["auc_within_folds"].value) == pytest.approx((5 / 12, 1))
