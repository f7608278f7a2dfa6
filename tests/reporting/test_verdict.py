import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from retinacast.errors import InputError
from retinacast.forecasting.evaluate import judge_forecasts, next_visit_section, verdict_on
from retinacast.forecasting.metrics import score_forecasts
from retinacast.reporting import subgroups
from retinacast.reporting.bootstrap import ControlScore, Estimate, judge
from tests.experiments.sweeps.test_scores import made_up_predictions


def control(score, spread):
    lead = 0.8 - score
    return ControlScore(f"control {score}", Estimate(score), Estimate(lead, lead - spread, lead + spread))


@pytest.mark.parametrize(
    ("controls", "outcome"),
    [
        ([(0.5, 0.1), (0.7, 0.05)], "better"),
        ([(0.5, 0.1), (0.78, 0.05)], "no_better"),
        ([(0.7, 0.2), (0.75, 0.01)], "no_better"),
        ([(0.5, 0.1), (0.9, 0.05)], "worse"),
    ],
)
def test_better_means_a_clear_lead_over_every_control(controls, outcome):
    verdict = judge("AUC", Estimate(0.8), {str(score): control(score, spread) for score, spread in controls})
    assert (verdict["outcome"], verdict["best_control"]) == (outcome, str(controls[1][0]))
    assert ("no better" in verdict["sentence"]) == (outcome != "better")


@pytest.mark.parametrize(
    ("slope", "shift", "wrong"),
    [
        (1, 0, ""),
        (1, 1, "too high"),
        (1, -1, "too low"),
        (3, 0, "spread too far"),
        (0.4, 0, "spread too little"),
    ],
)
def test_a_runs_verdict_and_its_report_agree_on_how_the_risks_are_wrong(slope, shift, wrong):
    rng = np.random.default_rng(1)
    logits = rng.normal(0, 1.5, 400)
    rows = made_up_predictions(rng.random(400) < expit(logits), expit(slope * logits + shift))
    assert verdict_on(rows, ())["miscalibration"] == wrong
    sentence = next_visit_section(rows, "threshold", (), ()).get("miscalibration", "")
    assert sentence.partition(" here")[0].removeprefix("The risks are ") == wrong


def test_too_little_evidence_is_never_better():
    controls = {"guess": control(0.5, 0.01)}
    assert judge("AUC", Estimate(0.8), controls, too_few="two patients convert")["outcome"] == "undefined"
    assert judge("AUC", Estimate(None, note="no events"), controls)["outcome"] == "undefined"
    assert judge("AUC", Estimate(0.8), {})["outcome"] == "undefined"


def test_a_lead_that_comes_only_from_pooling_folds_is_not_better():
    labels, folds, patients = np.arange(200) % 2, np.arange(200) // 100, list(map(str, range(200)))
    risks = 0.1 + 0.2 * labels + np.random.default_rng(0).uniform(0, 0.25, 200)

    def outcome(folds_known):
        model, shifted = (
            score_forecasts(labels, its, patients, folds=folds_known) for its in (risks, risks + 0.4 * folds)
        )
        return judge_forecasts(model, {"shifted": ("The same ranking", shifted)})["outcome"]

    assert (outcome(None), outcome(folds)) == ("better", "no_better")


@given(
    st.lists(st.none() | st.integers(0, 99).map(float), min_size=1, max_size=60)
    | st.lists(st.none() | st.text("abc<", min_size=1) | st.floats(0, 9), min_size=1, max_size=60)
)
def test_every_row_is_in_one_group(cells):
    assert np.sum(list(subgroups.by_value(cells).values()), axis=0).tolist() == [1] * len(cells)


def test_groups_worked_by_hand():
    def sizes(groups):
        return {name: int(rows.sum()) for name, rows in groups.items()}

    assert sizes(subgroups.by_value(range(1, 10))) == {"up to 3": 3, "over 3, up to 6": 3, "over 6": 3}
    assert sizes(subgroups.by_horizon([6, 6.1, 12, 60])) == {
        "up to 6 months": 1,
        "over 6, up to 12 months": 2,
        "over 48 months": 1,
    }


def test_a_column_is_found_whatever_its_case():
    assert subgroups.match_columns(["Camera Type", "camera_type"], ["camera_type", "sex"]) == ["camera_type"]
    with pytest.raises(InputError, match="Did you mean 'camera'"):
        subgroups.match_columns(["camra"], ["camera", "sex"])
