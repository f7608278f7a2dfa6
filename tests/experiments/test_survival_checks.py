import numpy as np
import pytest

from retinacast.experiments.studies.survival_checks import coverage, gaps_from_truth


@pytest.mark.slow
def test_the_risks_are_near_the_truth_and_too_low_if_censoring_is_ignored():
    small = {"d_model": 16, "feed_forward": 16, "learning_rate": 3e-3, "epochs": 8, "batch_size": 32}
    excess = {name: -np.diff(fifths[-1]).mean() for name, fifths in gaps_from_truth(600, small).items()}
    assert abs(excess["allowed for"]) < 0.025
    assert excess["ignored"] < -0.04


def test_coverage_worked_by_hand():
    # Of three cohorts' intervals for one risk, the last holds neither the others' risk nor the truth.
    intervals = np.reshape([[0.2, 0.1, 0.5], [0.2, 0.1, 0.7], [0.5, 0.4, 0.6]], (3, 1, 1, 3))
    assert coverage(intervals, np.array([[0.65]])).tolist() == [pytest.approx([2 / 3, 1 / 3, 0.4])]
