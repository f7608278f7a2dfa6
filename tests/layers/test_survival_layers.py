import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.layers.covariates import CovariateShortcut
from retinacast.layers.hazard import CumulativeRisk
from retinacast.losses import SurvivalLikelihood


def risks(logits, months):
    arrays = ([[[0]]], [[logits]], [[months]])
    return CumulativeRisk([6, 24])(*(np.array(values, "float32") for values in arrays)).numpy()[0, 0]


def test_logits_of_zero_give_a_constant_hazard():
    months = np.array([0, 3, 6, 24, 100])
    np.testing.assert_allclose(risks([0, 0], months), 0.005 * months / (1 + 0.005 * months), atol=1e-6)


@given(st.lists(st.floats(-30, 30), min_size=2, max_size=2))
def test_the_risk_starts_at_zero_and_never_falls(logits):
    curve = risks(logits, [-1, 0, 0.01, 5.9, 6, 6.1, 24, 60, 1200])
    assert curve[:2].tolist() == [0, 0]
    assert (np.diff(curve) >= 0).all()
    assert curve[-1] <= 1


@pytest.mark.parametrize(
    ("weights", "chance"), [([1, 1], 0.7 - 0.2), ([1, 0], 1 - 0.2)], ids=["converts", "censored"]
)
def test_the_loss_is_that_of_what_was_seen(weights, chance):
    loss = SurvivalLikelihood()([[[0.0, 1.0]]], [[[0.2, 0.7]]], np.array([[weights]], "float32"))
    assert float(loss) == pytest.approx(-np.log(chance), abs=1e-5)


def test_decayed_means_pass_over_missing_values_and_later_visits():
    layer = CovariateShortcut()
    layer.build((None, None, 1))
    layer.adapt(np.array([[-1.0], [1.0]]))
    values, months = (
        np.array([[[np.nan], [1], [3], [np.nan]]], "float32"),
        np.array([[0, 6, 18, 900]], "float32"),
    )
    means = [np.average([1, 3], weights=[np.exp(-12 / decay), 1]) for decay in (6, 24)]
    expected = [[0, 0, 0], [1, 1, 1], [3, *means], [3, *means]]
    np.testing.assert_allclose(
        layer.histories(values, months, np.ones((1, 4), "float32"))[0], expected, atol=1e-5
    )
