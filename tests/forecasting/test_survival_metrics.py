import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

from retinacast.data.records import EyeHistory, Visit
from retinacast.forecasting.controls import fit_controls, horizon_controls
from retinacast.forecasting.evaluate import horizon_section
from retinacast.forecasting.predictions import scored_visits
from retinacast.forecasting.survival import Conversions, score_at_horizon
from retinacast.reporting.bootstrap import Resampling
from retinacast.settings import resolve

ON_X = resolve("glim-survival", image_encoder="none", covariates=["x"])


def censored(rows, seed):
    rng = np.random.default_rng(seed)
    rate = np.exp(rng.normal(-4, 1, rows))
    converting, leaving = rng.exponential(1 / rate), rng.uniform(1, 80, rows)
    positive_by = np.where(converting < leaving, converting + 1e-5, np.nan)
    return Conversions(np.minimum(converting, leaving), positive_by), 1 - np.exp(-24 * rate)


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_scikit_survivals(seed):
    pytest.importorskip("sksurv")
    from sksurv import metrics
    from sksurv.nonparametric import kaplan_meier_estimator
    from sksurv.util import Surv

    times, risk = censored(150, seed)
    risk, outcomes = risk.round(1), Surv.from_arrays(times.converted, times.months)
    (ours,) = score_at_horizon(times, {"": risk}, 24, Resampling(range(150), 0)).values()
    months, surviving = kaplan_meier_estimator(times.converted, times.months)
    assert ours["observed_rate"].value == pytest.approx(1 - surviving[months <= 24][-1], abs=0.02)
    assert {name: ours[name].value for name in ("auc", "brier", "concordance")} == pytest.approx(
        {
            "auc": metrics.cumulative_dynamic_auc(outcomes, outcomes, risk, [24])[0][0],
            "brier": metrics.brier_score(outcomes, outcomes, 1 - risk, [24])[1][0],
            "concordance": metrics.concordance_index_ipcw(outcomes, outcomes, risk, tau=24)[0],
        }
    )


def test_a_resample_scores_as_its_rows_repeated_would():
    times, risk = censored(60, 0)
    times = Conversions(np.floor(times.low / 12) * 12, np.ceil(times.high / 12) * 12)
    resampling = Resampling(np.arange(60) // 2, 1)
    rows = np.repeat(np.arange(60), resampling.apply(lambda weights: weights)[1].astype(int))
    (weighted,) = score_at_horizon(times, {"": risk}, 24, resampling).values()
    (repeated,) = score_at_horizon(times.part(rows), {"": risk[rows]}, 24, Resampling(rows, 0)).values()
    for name, draws in weighted.draws.items():
        assert draws[1] == pytest.approx(repeated[name].value, abs=0.01 if name == "observed_rate" else 1e-9)


def seen_every(gap_months, jitter, shape, eyes=20_000):
    """Conversions of eyes with Weibull times, of which 5% leave at each visit, and their true risks."""
    rng = np.random.default_rng(0)
    scale = 120 * np.exp(rng.normal(0, 0.5, eyes))
    converting = scale * rng.weibull(shape, eyes)
    visits = np.cumsum(gap_months * rng.uniform(1 - jitter, 1 + jitter, (eyes, 30)), axis=1)
    attended = np.arange(30) < rng.geometric(0.05, (eyes, 1))
    positive = attended & (visits >= converting[:, None])
    times = Conversions(
        np.where(attended & ~positive, visits, 0).max(axis=1), np.where(positive, visits, np.inf).min(axis=1)
    )
    return times, lambda months: 1 - np.exp(-((months / scale) ** shape))


@pytest.mark.parametrize("shape", [0.7, 1, 2])
@pytest.mark.parametrize(
    ("gap_months", "jitter", "scored"),
    [
        (6, 0, [12, 24, 60]),
        (12, 0.2, [12, 24, 60]),
        (18, 0, [60]),
        (18, 0.1, [60]),
        (18, 0.6, [12, 24, 60]),
        (36, 0, []),
        (36, 0.5, [24, 60]),
    ],
)
def test_a_horizon_is_scored_near_the_truth_or_not_at_all(gap_months, jitter, scored, shape):
    times, true_risks = seen_every(gap_months, jitter, shape)
    eyes = np.arange(len(times.low))
    assert [months for months in (12, 24, 60) if not times.why_unscored(months, eyes)] == scored
    for months in scored:
        true = true_risks(months)
        (scores,) = score_at_horizon(times, {"": true}, months, Resampling(eyes, 0)).values()
        assert scores["observed_rate"].value == pytest.approx(true.mean(), abs=0.015)
        assert scores["brier"].value == pytest.approx((true * (1 - true)).mean(), abs=0.015)


def followed(count, seed):
    """Eyes seen every six months until they leave, whose odds of having converted are exp(x) a year."""
    rng, eyes = np.random.default_rng(seed), []
    for number in range(count):
        x = rng.normal(-2, 1)
        converting = 12 * np.exp(logit(rng.random()) - x)
        later = (Visit(6.0 * n, label=int(6 * n > converting)) for n in range(1, rng.integers(2, 14)))
        eyes.append(EyeHistory(str(number), "OD", (Visit(0, label=0, covariates={"x": x}), *later), "train"))
    return eyes


def true_risks(eyes, months):
    return expit(
        np.array([eye.visits[0].covariates["x"] for eye in eyes])[:, None] + np.log(np.array(months) / 12)
    )


def test_the_controls_allow_for_censoring_and_counting_the_lost_as_negative_would_not():
    eyes = followed(3000, 0)
    true, questions = true_risks(eyes, [12, 60]), list(scored_visits(eyes, ON_X).question)

    def errors(some):
        columns = horizon_controls(fit_controls(scored_visits(some, ON_X), {}, ON_X), questions, {}, [12, 60])
        average, each = (columns[f"control_{name}"].reshape(-1, 2) for name in ("kaplan_meier", "covariates"))
        return average.mean(axis=0) - true.mean(axis=0), each - true

    overall, each = errors(eyes)
    assert np.abs(overall).max() < 0.025
    assert np.abs(each).mean() < 0.015
    kept = [replace(eye, visits=(*eye.visits, Visit(100, label=eye.visits[-1].label))) for eye in eyes]
    assert errors(kept)[1][:, 1].mean() < -0.08


def test_true_risks_score_as_calibrated_and_a_horizon_that_few_reach_is_marked():
    eyes = followed(700, 1)
    visits = scored_visits(eyes, ON_X).assign(flags="", control_kaplan_meier=0.2)
    near, far = (
        horizon_section(visits.assign(horizon=months, risk=true_risks(eyes, [months])[:, 0]), months)
        for months in (24, 73)
    )
    assert near["calibration_slope"]["low"] < 1 < near["calibration_slope"]["high"]
    assert near["excess_risk"]["low"] < 0 < near["excess_risk"]["high"]
    assert (near["verdict"]["outcome"], near["controls"]["kaplan_meier"]["scores"]["auc"]["value"]) == (
        "better",
        pytest.approx(0.5),
    )
    assert (far["scored"], far["auc"]["value"]) == (False, None)
    assert "0 eyes stayed negative" in far["note"]


@settings(max_examples=25)
@given(st.integers(0, 40), st.integers(0, 1000), st.sampled_from([0.0, 1.0, None]))
def test_any_small_cohort_gives_results_that_can_be_saved(count, seed, fixed):
    visits = scored_visits(followed(count, seed), ON_X).assign(flags="")
    visits["risk"] = 0.9 * visits.positive_by.notna() if fixed is None else fixed
    for months in (2, 24):
        section = json.loads(
            json.dumps(horizon_section(visits.assign(horizon=months), months), allow_nan=False)
        )
        assert section["counts"]["eyes_reaching"] >= 10 if section["scored"] else section["note"]
