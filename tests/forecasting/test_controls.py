import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from retinacast.data.records import SPLITS, EyeHistory, Photograph, Visit
from retinacast.forecasting.control_inputs import Question
from retinacast.forecasting.controls import apply_controls, fit_controls


def cohort(patients=150):
    """Eyes of two visits, whose pressure and first image feature tell of the second label."""
    rng = np.random.default_rng(0)
    eyes, features = [], {}
    for number in range(patients):
        label, photograph = int(rng.random() < 0.4), Photograph(Path(f"{number}.png"))
        features[photograph] = rng.normal(size=6) + 3 * label * np.eye(6)[0]
        first = Visit(0, photograph, 0, covariates={"iop": rng.normal(15 + 4 * label, 3)})
        visits = (first, Visit(rng.uniform(3, 30), None, label))
        eyes.append(EyeHistory(str(number), "OD", visits, SPLITS[number % 3]))
    return eyes, features


def saved(controls):
    return type(controls).model_validate_json(json.dumps(controls.model_dump(), allow_nan=False))


def ask(eyes, split):
    chosen = [eye for eye in eyes if eye.split == split]
    return [Question(eye, 0, eye.visits[1].months) for eye in chosen], [e.visits[1].label for e in chosen]


def test_saved_controls_find_the_signal_and_match_scikit_learn():
    eyes, features = cohort()
    fitted = saved(fit_controls(eyes, features))
    (training, known), (test, labels) = ask(eyes, "train"), ask(eyes, "test")
    answers, unavailable = apply_controls(fitted, test, features)

    def pressures(questions):
        return [[question.eye.visits[0].covariates["iop"]] for question in questions]

    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(pressures(training), known)
    assert answers["covariates"].risks == pytest.approx(reference.predict_proba(pressures(test))[:, 1])
    assert roc_auc_score(labels, answers["photograph"].risks) > 0.9
    assert unavailable == {}


def test_test_eyes_change_nothing():
    eyes, features = cohort()
    assert fit_controls(eyes, features) == fit_controls([e for e in eyes if e.split != "test"], features)


def test_the_threshold_is_the_best_on_validation_eyes():
    eyes, features = cohort()
    questions, labels = ask(eyes, "validation")
    risks, threshold, _ = apply_controls(fit_controls(eyes, features), questions, features)[0]["covariates"]
    false_positive_rate, sensitivity, _ = roc_curve(labels, risks)
    assert 2 * roc_auc_score(labels, risks >= threshold) - 1 == pytest.approx(
        max(sensitivity - false_positive_rate)
    )


def test_no_control_reads_a_later_visit():
    eyes, features = cohort()
    fitted, (questions, _) = fit_controls(eyes, features), ask(eyes, "test")
    later = Visit(99, next(iter(features)), 1, covariates={"iop": 50})
    changed = [q._replace(eye=replace(q.eye, visits=(q.eye.visits[0], later))) for q in questions]
    before, after = (apply_controls(fitted, asked, features)[0] for asked in (questions, changed))
    assert all(np.array_equal(before[name].risks, after[name].risks) for name in before)


def test_the_latest_known_label_is_carried_forward():
    eye = EyeHistory("1", "OD", tuple(Visit(i, label=label) for i, label in enumerate([None, 1, None, 0, 1])))
    answers, _ = apply_controls(None, [Question(eye, visit, 1) for visit in range(4)], {})
    assert answers["carried_forward"].risks.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("patients", [0, 1, 2, 4, 9])
def test_on_a_tiny_cohort_each_control_is_fitted_or_explained(patients):
    fitted = saved(fit_controls(*cohort(patients)))
    assert {"times", "photograph"} <= fitted.regressions.keys() | fitted.unavailable.keys()


def test_a_table_without_the_covariates_loses_only_that_control():
    eyes, features = cohort()
    bare = replace(eyes[0], visits=(replace(eyes[0].visits[0], covariates={}),))
    answers, unavailable = apply_controls(fit_controls(eyes, features), [Question(bare, 0, 12)], features)
    assert unavailable == dict.fromkeys(("covariates", "decayed_means"), "the table has no value of iop")
    assert len(answers) == 5
