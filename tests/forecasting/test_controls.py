import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from retinacast.data.clips import Question, cut
from retinacast.data.records import SPLITS, EyeHistory, Photograph, Visit
from retinacast.forecasting import controls
from retinacast.forecasting.controls import next_visit_controls, ratio_control
from retinacast.forecasting.predictions import scored_visits
from retinacast.settings import resolve

GLIM = resolve("glim")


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


def fitted_on(eyes, features):
    """As a run keeps them."""
    fitted = controls.fit_controls(scored_visits(eyes, GLIM), features, GLIM)
    return type(fitted).model_validate_json(json.dumps(fitted.model_dump(), allow_nan=False))


def ask(eyes, split):
    visits = scored_visits([eye for eye in eyes if eye.split == split], GLIM)
    return list(visits.question), visits.label


def at_each_visit(*visits):
    clip = cut(EyeHistory("1", "OD", visits), GLIM)
    return [Question(clip, index, 12) for index in range(len(visits))]


def test_saved_controls_find_the_signal_and_match_scikit_learn():
    eyes, features = cohort()
    fitted, (training, known), (test, labels) = (
        fitted_on(eyes, features),
        ask(eyes, "train"),
        ask(eyes, "test"),
    )
    columns = next_visit_controls(fitted, test, features)

    def pressures(questions):
        return [[question.clip.eye.visits[0].covariates["iop"]] for question in questions]

    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(pressures(training), known)
    assert columns["control_covariates"] == pytest.approx(reference.predict_proba(pressures(test))[:, 1])
    assert roc_auc_score(labels, columns["control_photograph"]) > 0.9
    assert fitted.unavailable == {}


def test_test_eyes_change_nothing():
    eyes, features = cohort()
    assert fitted_on(eyes, features) == fitted_on([eye for eye in eyes if eye.split != "test"], features)


def test_the_threshold_is_the_best_on_validation_eyes():
    eyes, features = cohort()
    questions, labels = ask(eyes, "validation")
    columns = next_visit_controls(fitted_on(eyes, features), questions, features)
    risks, threshold = columns["control_covariates"], columns["threshold_of_covariates"]
    false_positive_rate, sensitivity, _ = roc_curve(labels, risks)
    youden = 2 * roc_auc_score(labels, risks >= threshold) - 1
    assert youden == pytest.approx(max(sensitivity - false_positive_rate))


def test_no_control_reads_a_later_visit():
    eyes, features = cohort()
    fitted, first = fitted_on(eyes, features), eyes[0].visits[0]
    laters = Visit(12, label=0), Visit(99, list(features)[-1], 1, covariates={"iop": 50})
    before, after = (next_visit_controls(fitted, at_each_visit(first, v)[:1], features) for v in laters)
    np.testing.assert_equal(before, after)


def test_the_latest_known_label_is_carried_forward():
    questions = at_each_visit(*(Visit(n, label=label) for n, label in enumerate([None, 1, None, 0])))
    assert next_visit_controls(None, questions, {})["control_carried_forward"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("patients", [0, 1, 2, 4, 9])
def test_on_a_tiny_cohort_each_control_is_fitted_or_explained(patients):
    fitted = fitted_on(*cohort(patients))
    assert {"times", "photograph"} <= fitted.regressions.keys() | fitted.unavailable.keys()


def test_a_table_without_the_covariates_loses_only_those_controls():
    eyes, features = cohort()
    fitted, first = fitted_on(eyes, features), eyes[0].visits[0]
    whole, bare = (
        next_visit_controls(fitted, at_each_visit(visit), features)
        for visit in (first, replace(first, covariates={}))
    )
    lost = {name for name in whole.keys() - bare.keys() if name.startswith("control_")}
    assert lost == {"control_covariates", "control_decayed_means"}


def test_the_ratio_control_is_the_latest_ratio_so_far_or_else_the_median(monkeypatch):
    photographs = [Photograph(Path(f"{n}.png")) for n in range(5)]
    ratios = {photographs[1]: 0.2, photographs[2]: 0.7, photographs[4]: 0.3}
    monkeypatch.setattr(
        controls, "measured_ratios", lambda some, _: {p: ratios[p] for p in some if p in ratios}
    )
    questions = at_each_visit(*map(Visit, range(5), photographs))
    assert ratio_control(questions)["control_measured_ratio"].tolist() == [0.3, 0.2, 0.7, 0.7, 0.3]
    assert ratio_control(questions[:1]) == {}


def test_only_the_control_on_change_finds_an_outcome_that_the_rate_of_change_decides():
    rng, eyes, features = np.random.default_rng(0), [], {}
    for number in range(600):
        label, years = int(rng.random() < 0.4), rng.choice([0.5, 4])
        first, latest = (Photograph(Path(f"{number}-{n}.png")) for n in range(2))
        features[latest] = rng.normal(size=3)
        features[first] = features[latest] - years * rng.normal(1 + label, 0.2, 3)
        visits = Visit(0, first), Visit(12 * years, latest), Visit(60, None, label)
        eyes.append(EyeHistory(str(number), "OD", visits, SPLITS[number % 3]))
    test, labels = ask(eyes, "test")
    columns = next_visit_controls(fitted_on(eyes, features), test, features)
    assert roc_auc_score(labels, columns["control_photograph_change"]) > 0.99
    assert roc_auc_score(labels, columns["control_label_and_photograph"]) < 0.6
