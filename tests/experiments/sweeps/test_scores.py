"""Paired differences between the predictions of two rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from retinacast.experiments.sweeps.scores import (
    Predictions,
    load_predictions,
    mean_difference,
    save_predictions,
)
from retinacast.forecasting.metrics import ranking
from retinacast.reporting.bootstrap import Resampling


def made_up_predictions(labels, risks, prefix=""):
    """Each patient has two eyes, and each eye one forecast."""
    eyes = [(f"{prefix}{n // 2:04d}", ("OD", "OS")[n % 2]) for n in range(len(labels))]
    same = {"visit": 0, "months": 0.0, "horizon": np.nan, "months_ahead": 12.0, "current_label": 0.0}
    same |= {"at_risk": True, "threshold": 0.5, "threshold_negative_now": 0.5}
    return pd.DataFrame(eyes, columns=["patient_id", "eye"]).assign(**same, label=labels * 1.0, risk=risks)


def row_of(*tables, metric="auc"):
    return Predictions(dict(enumerate(tables)), "risk", "forecasting", [metric])


def test_predictions_come_back_exactly(tmp_path):
    table = pd.DataFrame({"id": ["0041", "NA", "=1"], "risk": [1e-300, np.nan, 1 / 3], "none": np.nan})
    save_predictions(table, tmp_path / "table.json")
    pd.testing.assert_frame_equal(load_predictions(tmp_path / "table.json"), table, check_exact=True)


def test_a_difference_is_on_the_forecasts_that_both_rows_made_in_whatever_order():
    rng, labels = np.random.default_rng(0), np.arange(100) % 3 == 0
    ours, theirs = (made_up_predictions(labels, expit(labels + rng.normal(size=100))) for _ in range(2))
    for metric, score in (("auc", roc_auc_score), ("loss", log_loss)):
        first, other = row_of(ours[:80], metric=metric), row_of(theirs[20:][::-1], metric=metric)
        difference, _, count = first.minus(other, metric)
        expected = score(labels[20:80], ours.risk[20:80]) - score(labels[20:80], theirs.risk[20:80])
        assert (difference.value, count) == (pytest.approx(expected), 60)
    assert row_of(ours[:20]).minus(row_of(theirs[20:]), "auc") is None
    difference, *_ = row_of(ours).minus(row_of(theirs.assign(label=1 - theirs.label)), "auc")
    assert (difference.value, "different outcomes" in difference.note) == (None, True)


def test_all_negative_eyes_include_those_that_were_positive_earlier():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3 == 0
    table = made_up_predictions(labels, rng.uniform(size=90))
    table = table.assign(current_label=np.repeat([0, 1, np.nan], [60, 20, 10]), at_risk=table.index < 30)
    for metric, count in (("auc_negative_now", 30), ("auc_all_negative", 60), ("auc", 90)):
        (estimate,) = row_of(table, metric=metric).estimates(metric)
        assert estimate.value == pytest.approx(roc_auc_score(labels[:count], table.risk[:count]))


def test_a_row_that_skipped_a_visit_is_paired_by_date_and_not_by_count():
    rng, labels = np.random.default_rng(0), np.arange(40) % 3 == 0
    yearly = [
        made_up_predictions(labels, rng.uniform(size=40)).assign(visit=n, months=12.0 * n) for n in range(3)
    ]
    ours, theirs = (pd.concat(t, ignore_index=True) for t in (yearly, [yearly[0], yearly[2].assign(visit=1)]))
    difference, _, count = row_of(ours).minus(row_of(theirs), "auc")
    assert (difference.value, count) == (0, 80)


def test_pairing_finds_a_lead_that_the_rows_own_intervals_hide():
    rng, labels = np.random.default_rng(0), np.arange(200) % 3 == 0
    shared = rng.normal(size=200)
    ours, theirs = (row_of(made_up_predictions(labels, expit(skill * labels + shared))) for skill in (1.1, 1))
    assert ours.estimates("auc")[0].low < theirs.estimates("auc")[0].value
    assert ours.minus(theirs, "auc")[0].low > 0


def test_seeds_with_different_splits_share_one_resampling_of_their_patients():
    rng, labels = np.random.default_rng(0), np.arange(100) % 3 == 0
    ours, theirs = (made_up_predictions(labels, expit(labels + rng.normal(size=100))) for _ in range(2))
    halves = np.arange(100) < 60, np.arange(100) >= 40
    difference, *_ = row_of(*(ours[h] for h in halves)).minus(row_of(*(theirs[h] for h in halves)), "auc")
    resampling = Resampling(ours.patient_id)
    draws = [
        aucs(resampling, labels, ours.risk, h) - aucs(resampling, labels, theirs.risk, h) for h in halves
    ]
    expected = mean_difference(np.array(draws), 50)
    assert (difference.low, difference.high) == pytest.approx((expected.low, expected.high))


def aucs(resampling, labels, risks, tested=True):
    return resampling.apply(lambda weights: ranking(weights * tested, labels, np.asarray(risks))[0])


def share_of_intervals_with_zero(trials, seeds, luck, patients=60):
    """Two rows that are equally good, though each misreads patients in its own way.

    A patient's two eyes are alike, and a training's skill varies by `luck`.
    """
    rng, held = np.random.default_rng(0), 0
    resampling = Resampling(np.repeat(np.arange(patients), 2), resamples=200)

    def alike():
        return np.repeat(rng.normal(size=patients), 2) + 0.5 * rng.normal(size=2 * patients)

    for _ in range(trials):
        labels, hard, draws = alike() > 0.5, alike(), np.zeros((seeds, 201))
        for sign, misread in ((1, alike()), (-1, alike())):
            for own in draws:
                risks = expit(rng.normal(2, luck) * labels + hard + 0.5 * misread + 0.3 * alike())
                own += sign * aucs(resampling, labels, risks)
        difference = mean_difference(draws, patients)
        held += difference.low <= 0 <= difference.high
    return held / trials


@pytest.mark.parametrize(("seeds", "luck"), [(1, 0), (3, 0.5)])
def test_the_interval_of_two_equally_good_rows_holds_zero_about_95_times_in_100(seeds, luck):
    assert 0.925 <= share_of_intervals_with_zero(1000, seeds, luck) <= 0.975


def test_the_plotted_time_matrix_is_the_layers():
    from retinacast.experiments.sweeps.figures import time_matrix
    from retinacast.layers import TimeSensitiveAttention

    layer, gaps = (
        TimeSensitiveAttention(2, 1, initial_a=1.5, initial_b=-1, delta_months=24),
        np.array([0, 6, 60], "float32"),
    )
    layer.build((None, None, 2))
    np.testing.assert_allclose(
        time_matrix(1.5, -1, 24, gaps),
        layer.apply_time(1.0, layer.gaps(gaps[None], gaps[None]))[0, 0, 0],
        rtol=1e-5,
    )
