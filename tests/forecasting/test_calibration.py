import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_curve

from retinacast.forecasting.calibration import calibrated, choose_threshold, fit_to_intervals, log_odds


def fit_calibration(risks, labels):
    """A label of 1 is a conversion before the date that was asked about, and 0 one after it."""
    logits = log_odds(risks)
    low, high = np.where(labels, -np.inf, logits), np.where(labels, logits, np.inf)
    return fit_to_intervals(low, high, np.ones(len(labels)))


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.4, -3), (3, 1)])
def test_a_known_distortion_is_undone(slope, intercept):
    rng = np.random.default_rng(0)
    true_logits = rng.normal(-2, 1.5, 20_000)
    labels, distorted = rng.random(20_000) < expit(true_logits), expit((true_logits - intercept) / slope)
    corrected = calibrated(distorted, fit_calibration(distorted, labels))
    assert np.abs(corrected - expit(true_logits)).mean() < 0.01


def test_the_noise_of_a_small_validation_set_is_mostly_ignored():
    errors = []
    for rng in np.random.default_rng(0).spawn(20):
        risks = expit(rng.normal(-1, 1.5, 60))
        errors.append(
            np.abs(calibrated(risks, fit_calibration(risks, rng.random(60) < risks)) - risks).mean()
        )
    assert np.mean(errors) < 0.025  # Plain Platt scaling is off by about 0.06 here.


outcomes = st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=2, max_size=30)


@given(outcomes)
def test_calibration_never_reverses_a_ranking(pairs):
    risks, labels = map(np.array, zip(*sorted(pairs), strict=True))
    corrected = calibrated(risks, fit_calibration(risks, labels))
    assert (np.diff(corrected) >= 0).all()
    assert ((corrected >= 0) & (corrected <= 1)).all()


@given(outcomes)
def test_the_threshold_has_the_best_youden_index(pairs):
    risks, labels = map(np.array, zip(*pairs, strict=True))
    risks = risks.round(2)
    threshold = choose_threshold(risks, labels)
    if len(set(labels)) < 2 or len(set(risks)) < 2:
        assert threshold is None
        return
    false_positives, sensitivity, _ = roc_curve(labels, risks, drop_intermediate=False)
    ours = (risks[labels] >= threshold).mean() - (risks[~labels] >= threshold).mean()
    assert ours == pytest.approx((sensitivity - false_positives)[1:-1].max())
