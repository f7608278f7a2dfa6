from itertools import pairwise

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from retinacast.data.simulation import simulate, simulate_truth
from retinacast.errors import InputError
from tests.cohorts import read_rows


@pytest.fixture(scope="module")
def large():
    return simulate_truth(eyes=3000, conversion_rate=0.5, scenario="history")


def forecasts(eyes):
    """(eye, index, now, then) for each visit that is negative and has a next one."""
    pairs = ((eye, index, *pair) for eye in eyes for index, pair in enumerate(pairwise(eye.visits)))
    return [row for row in pairs if not row[2].label]


@pytest.mark.parametrize(("eyes", "rate"), [(1, 0), (1, 1), (30, 0), (30, 0.4), (30, 1)])
def test_every_eye_starts_negative_and_the_stated_share_converts_for_good(eyes, rate):
    truth = simulate_truth(eyes=eyes, conversion_rate=rate, scenario="history")
    labels = np.array([[visit.label for visit in eye.visits] for eye in truth.eyes])
    assert labels.shape == (eyes, 6)
    assert (labels[:, 0].sum(), labels[:, -1].sum()) == (0, round(eyes * rate))
    assert (np.diff(labels) >= 0).all()


def test_neither_the_first_cup_nor_the_pressure_nor_the_calendar_tells_who_converts(large):
    converts = [eye.visits[-1].label for eye in large.eyes]
    for clue in (
        [eye.visits[0].cup_to_disc for eye in large.eyes],
        [eye.visits[0].iop_mmhg or 15.5 for eye in large.eyes],
        [eye.visits[-1].months for eye in large.eyes],
    ):
        assert roc_auc_score(converts, clue) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("date_known", [True, False])
def test_the_ceilings_lie_apart_and_a_learner_with_the_same_information_ends_just_under_each(
    large, date_known
):
    def table(eyes):
        rows = forecasts(eyes)
        columns = [
            (then.months - now.months if date_known else 0, now.cup_to_disc, index, change, speed, now.months)
            for eye, index, now, then in rows
            for change in [now.cup_to_disc - eye.visits[0].cup_to_disc]
            for speed in [change / max(now.months, 1e-9)]
        ]
        return np.array(columns), [then.label for *_, then in rows]

    scored = large.eyes[:600]
    (inputs, labels), (test_inputs, test_labels) = table(large.eyes[600:]), table(scored)
    ceilings = large.ceilings(((eye.patient_id, eye.eye) for eye in scored), date_known=date_known)
    assert (np.diff(list(ceilings.values())) > 0.05).all()
    for name, known in (("latest_visit", 2), ("undated_visits", 4), ("dated_visits", 6)):
        learner = HistGradientBoostingClassifier(max_iter=40, max_depth=4).fit(inputs[:, :known], labels)
        learned = roc_auc_score(test_labels, learner.decision_function(test_inputs[:, :known]))
        assert ceilings[name] - 0.03 < learned < ceilings[name] + 0.01


@pytest.mark.parametrize("date_known", [True, False])
def test_the_best_risk_is_calibrated(large, date_known):
    rows = forecasts(large.eyes[:1000])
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


def test_an_unknown_scenario_and_the_ceilings_of_the_other_one_are_refused():
    with pytest.raises(InputError, match=r"scenario.*history"):
        simulate_truth(eyes=2, scenario="histroy")
    with pytest.raises(InputError, match='scenario="history"'):
        simulate_truth(eyes=2).ceilings()


def test_the_ceiling_for_noisy_cups_falls_from_that_of_exact_ones_as_the_error_grows(large):
    rng, eyes = np.random.default_rng(0), {(eye.patient_id, eye.eye): eye for eye in large.eyes[:50]}

    def ceiling(error):
        cups = {key: [rng.normal(v.cup_to_disc, error) for v in eye.visits] for key, eye in eyes.items()}
        return large.noisy_ceiling(cups, error)

    exact = large.ceilings(eyes, date_known=False)["dated_visits"]
    assert exact + 0.01 > ceiling(0.003) > exact - 0.04 > ceiling(0.05) > 0.65


def test_later_gradings_follow_every_eye_as_long_and_agree_with_its_true_risk(tmp_path, monkeypatch):
    monkeypatch.setattr("retinacast.data.simulation.folder._draw_eye", lambda *_: [])
    cohort = simulate(tmp_path, eyes=1500, conversion_rate=0.5, scenario="history", graded_years=2)
    rows = read_rows(cohort.visits)
    assert len(rows) == 3000 and not any(row["image"] for row in rows)
    pairs = [
        (int(row["label"]), cohort.best_risk(eye.patient_id, eye.eye, 5, 24))
        for eye, row in zip(cohort.truth.eyes, rows[1::2], strict=True)
    ]
    assert abs(np.subtract(*np.mean(pairs, axis=0))) < 0.015 and np.mean(pairs) > 0.6
