import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score
from typer.testing import CliRunner

import retinacast
from retinacast.cli.main import app
from retinacast.experiments.evaluation import cross_validation
from retinacast.forecasting import figures
from retinacast.forecasting.controls import NEXT_VISIT_TITLES
from tests.cohorts import eagerly, read_rows, write_rows

TINY = {
    "image_encoder": "linear",
    "view": "whole",
    "image_size": 16,
    "d_model": 16,
    "augment": False,
    "batch_size": 16,
    "learning_rate": 0.01,
    "epochs": 12,
}
CAMERAS = ("<b>x</b>", "=1+1")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, draw):
    """100 eyes of three visits. Only the first photograph's colour tells of the third label.

    The controls see only the latest photograph, so at the second visit they can only guess.
    """
    folder, rng, rows = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0), []
    for number in range(100):
        converts = number % 2
        for visit in range(3):
            blue = 30 + 120 * converts if visit == 0 else rng.uniform(60, 120)
            rows.append(
                {
                    "patient_id": f"={number}+1",
                    "eye": "OD",
                    "months": round(12 * visit + rng.uniform(0, 6), 1),
                    "image": draw(folder / f"{number}_{visit}.png", blue, rng),
                    "label": ("", 0, converts)[visit],
                    "camera": CAMERAS[number // 2 % 2],
                    "iop": round(rng.normal(16, 3), 1),
                }
            )
    return write_rows(folder / "visits.csv", rows)


@pytest.fixture(scope="module")
def run(clinic):
    """It goes without the one control that sees the first photograph, so that it has controls to beat."""
    with pytest.MonkeyPatch.context() as patch:
        titles = {name: title for name, title in NEXT_VISIT_TITLES.items() if name != "photograph_change"}
        patch.setattr("retinacast.forecasting.controls.NEXT_VISIT_TITLES", titles)
        return retinacast.train(clinic, clinic.parent / "run", preset="small", test_share=0.4, **TINY)


@pytest.fixture(scope="module")
def scored(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("scored")
    done = CliRunner().invoke(app, ["evaluate", str(run.folder), "--out", str(out), "--by", "Camera"])
    assert done.exit_code == 0, done.exception
    metrics = json.loads((out / "metrics.json").read_text(encoding="utf-8"))
    return SimpleNamespace(
        out=out, printed=done.stdout, metrics=metrics, rows=read_rows(out / "predictions.csv")
    )


@pytest.fixture(autouse=True)
def _no_further_curves(monkeypatch):
    """Drawing takes most of an evaluation's time, and `scored`, which is set up earlier, has the curves."""
    monkeypatch.setattr(figures, "next_visit_curves", lambda *_: {})


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def held_out_rows(run, clinic):
    return [row for row in read_rows(clinic) if run.patients[row["patient_id"]] == "test"]


def test_metrics_are_scikit_learns_on_the_written_predictions(scored, run):
    metrics, rows = scored.metrics, scored.rows
    labels, risks = column(rows, "label"), column(rows, "risk")
    assert metrics["auc"]["value"] == pytest.approx(roc_auc_score(labels, risks))
    assert metrics["auc"]["low"] <= metrics["auc"]["value"] <= metrics["auc"]["high"]
    assert metrics["brier"]["value"] == pytest.approx(brier_score_loss(labels, risks))
    assert metrics["sensitivity"]["value"] == recall_score(labels, risks >= run.facts.threshold)
    withheld = metrics["all"]["labels_withheld"]["scores"]["brier"]["value"]
    assert withheld == pytest.approx(brier_score_loss(labels, column(rows, "risk_labels_withheld")))
    assert withheld != metrics["brier"]["value"]

    now = [row for row in rows if row["current_label"] == "0"]
    for name, control in metrics["negative_now"]["controls"].items():
        expected = roc_auc_score(column(now, "label"), column(now, f"control_{name}"))
        assert control["scores"]["auc"]["value"] == pytest.approx(expected)


def test_each_test_forecast_counts_once_and_every_visit_is_accounted_for(scored, run):
    test = [f"'{patient}" for patient, split in run.patients.items() if split == "test"]
    made = sorted((row["patient_id"], row["visits"]) for row in scored.rows)
    assert made == sorted((patient, visits) for patient in test for visits in "12")
    cohort = scored.metrics["cohort"]
    assert cohort["visits"] == 120 == len(made) + sum(cohort["excluded_visits"].values())
    assert scored.metrics["negative_now"]["counts"] == {
        "patients": 40,
        "eyes": 40,
        "forecasts": 40,
        "events": 20,
    }


def test_a_model_that_learns_from_history_beats_its_controls(scored):
    verdict = scored.metrics["negative_now"]["verdict"]
    assert verdict["outcome"] == "better" and verdict["sentence"] in scored.printed
    section = scored.metrics["negative_now"]
    excess = section["scores"]["excess_risk"]
    assert abs(excess["value"]) < 0.1
    slope = section["scores"]["calibration_slope"]
    are_right = excess["low"] <= 0 <= excess["high"] and slope["low"] <= 1 <= slope["high"]
    assert ("miscalibration" in section) != are_right
    page = (scored.out / "report.html").read_text(encoding="utf-8")
    assert ('"verdict better"><b>Eyes never yet positive' in page) == are_right
    assert scored.printed.rstrip().endswith(str(scored.out / "report.html"))


def test_a_run_without_the_control_on_change_says_so(scored):
    assert "--folds" in scored.metrics["unavailable_controls"]["photograph_change"]


def test_controls_that_know_more_are_marked_and_the_papers_protocol_has_no_verdict(scored):
    controls = scored.metrics["all"]["controls"]
    assert {name for name, its in controls.items() if its["knows_more_than_model"]} == {
        "times",
        "covariates",
        "decayed_means",
    }
    assert "verdict" not in scored.metrics["paper_protocol"]


@pytest.mark.slow
def test_a_model_trained_on_shuffled_labels_is_no_better_than_its_controls(clinic, tmp_path):
    rows = read_rows(clinic)
    for row, label in zip(rows[2::3], np.random.default_rng(0).permutation(100) % 2, strict=True):
        row["label"] = label
    table = write_rows(clinic.with_name("shuffled.csv"), rows)
    run = retinacast.train(table, tmp_path / "run", preset="small", test_share=0.4, **TINY)
    metrics = retinacast.evaluate(run, out=tmp_path)
    for section in ("negative_now", "all"):
        assert "no better than its controls" in metrics[section]["verdict"]["sentence"]


def test_the_page_is_sound_and_users_text_stays_text(scored, browser):
    page = browser.open_sound(scored.out / "report.html")
    assert page.images == 10
    headings = (
        "eyes that have never been positive",
        "already positive",
        "The paper’s protocol",
        "By camera",
        *CAMERAS,
    )
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)
    assert {row["by_camera"] for row in scored.rows} == {"<b>x</b>", "'=1+1"}
    assert 3 <= browser.printed_pages(scored.out / "report.html") <= 6


def test_another_table_is_scored_without_the_patients_seen_in_training(run, clinic, tmp_path):
    seen = next(patient for patient, split in run.patients.items() if split == "train")
    rows = read_rows(clinic)
    others = [
        row | {"patient_id": f"new {row['patient_id']}"}
        for row in rows
        if run.patients[row["patient_id"]] == "test"
    ]
    table = write_rows(
        clinic.with_name("other.csv"), others[:30] + [r for r in rows if r["patient_id"] == seen]
    )
    metrics = retinacast.evaluate(run, table, out=tmp_path)
    assert (metrics["design"], metrics["all"]["counts"]["patients"]) == ("other_table", 10)
    assert metrics["patients_seen_in_training"] == 1
    assert "without the 1 patient seen in training" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_moved_run_scores_its_own_table_as_before_once_that_is_named(run, clinic, scored, tmp_path):
    moved = shutil.copytree(run.folder, tmp_path / "moved")
    table = shutil.copy(clinic, clinic.with_name("renamed.csv"))
    metrics = retinacast.evaluate(moved, table, out=tmp_path)
    assert metrics["all"] == scored.metrics["all"] and metrics["design"] == "test_split"


def test_with_no_event_the_report_says_what_is_undefined(run, clinic, tmp_path):
    rows = [row | {"label": 0 if n else ""} for n, row in enumerate(held_out_rows(run, clinic)[:2])]
    metrics = retinacast.evaluate(run, write_rows(clinic.with_name("one.csv"), rows), out=tmp_path)
    assert metrics["auc"]["value"] is None and "both a positive and a negative" in metrics["auc"]["note"]
    assert [metrics[key]["verdict"]["outcome"] for key in ("negative_now", "all")] == ["undefined"] * 2
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "undefined" in page and "<small>no interval</small></td>" in page


def test_risks_that_are_far_too_high_for_another_clinic_are_called_so(run, clinic, tmp_path, capsys):
    rows = held_out_rows(run, clinic)
    for row in [row for row in rows if row["label"] == "1"][6:]:
        row["label"] = 0
    metrics = retinacast.evaluate(run, write_rows(clinic.with_name("rare.csv"), rows), out=tmp_path)
    now = [row for row in read_rows(tmp_path / "predictions.csv") if row["current_label"] == "0"]
    mean = column(now, "risk").mean()
    assert metrics["negative_now"]["scores"]["excess_risk"]["value"] == pytest.approx(mean - 0.15)
    sentence = f"The risks are too high here: they average {mean:.1%}, and 15.0% of outcomes were positive."
    assert sentence in capsys.readouterr().out
    assert sentence in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_mistakes_are_refused_and_nothing_is_written(run, clinic, tmp_path):
    unlabelled = [row | {"label": ""} for row in held_out_rows(run, clinic)[:6]]
    mistakes = {
        "Did you mean 'camera'": {"by": ["camra"]},
        "nothing to score": {"table": write_rows(clinic.with_name("unlabelled.csv"), unlabelled)},
        "is a file": {"out": clinic},
        "need a TABLE": {"options": retinacast.TableOptions(skip_bad_rows=True)},
        "Folds must number": {"folds": 101},
    }
    for message, arguments in mistakes.items():
        with pytest.raises(retinacast.InputError, match=message):
            retinacast.evaluate(run, **{"out": tmp_path / "out"} | arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@eagerly
def test_cross_validation_tests_each_patient_in_one_fold(clinic, tmp_path, capsys):
    settings = [f"{name}={value}" for name, value in (TINY | {"epochs": 1}).items()]
    cross_validation.main(clinic, tmp_path, folds=2, preset="small", assignments=settings)
    rows = read_rows(tmp_path / "predictions.csv")
    assert len(rows) == 200 and len({(row["patient_id"], row["fold"]) for row in rows}) == 100
    metrics = json.loads((tmp_path / "metrics.json").read_text(encoding="utf-8"))
    folds = [[row for row in rows if row["fold"] == fold] for fold in "12"]
    each = [roc_auc_score(column(fold, "label"), column(fold, "risk")) for fold in folds]
    assert metrics["auc_within_folds"]["value"] == pytest.approx(np.mean(each))
    assert "Model, labels withheld" in capsys.readouterr().out
