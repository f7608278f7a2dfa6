"""The table of predictions, and what `evaluate` and `recalibrate` leave out of it or refuse."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import retinacast
from retinacast import InputError
from retinacast.data.clips import Question, cut
from retinacast.forecasting import figures
from retinacast.forecasting.evaluate import score
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.predictions import at_horizon, never_positive, predictions, scored_visits
from retinacast.forecasting.validation import record_test
from retinacast.settings import resolve
from tests.cohorts import eye_of, read_rows, rows_from, write_rows

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "57ad926"
OTHER_CLINIC = SAVED / "simulated" / "other-clinic.csv"


@pytest.fixture(scope="module")
def run():
    return retinacast.Run.open(SAVED / "survival")


@pytest.fixture(scope="module")
def eyes(run):
    return run.training_records()


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    monkeypatch.setattr(figures, "next_visit_curves", lambda *_: {})


@pytest.mark.parametrize("model", ["glim", "c-glim", "glim-survival"])
def test_every_forecasters_first_section_has_only_eyes_never_yet_positive(model):
    visits = scored_visits([eye_of([0, 0, 1, 0, 1, 0]), eye_of([1, 0, 1], patient="2")], resolve(model))
    first = never_positive(visits.assign(horizon=np.nan))
    assert first[["patient_id", "visit", "label"]].to_numpy().tolist() == [["1", 0, 0], ["1", 1, 1]]
    assert len(visits) == (2 if model == "glim-survival" else 7)


def test_a_risk_does_not_depend_on_what_else_is_asked(run, eyes):
    forecaster, rng = Forecaster.from_run(run), np.random.default_rng(0)
    clips = [cut(eye, run.settings) for eye in eyes[:4]]
    questions = [Question(c, visit, rng.uniform(1, 60)) for c in clips for visit in c.shown for _ in range(2)]
    chosen = rng.permutation(len(questions))[:5]
    alone = [forecaster.predict([questions[n]]).risk.item() for n in chosen]
    np.testing.assert_allclose(forecaster.predict(questions).risk[chosen], alone, rtol=1e-4)


def test_the_table_scores_the_same_after_a_csv_file(run, eyes):
    table = predictions(Forecaster.from_run(run), eyes[:60], [24])
    again = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    for select in (never_positive, lambda rows: at_horizon(rows, 24)):
        for column in ("risk", "control_decayed_means"):
            assert score(select(again), column)["auc"].value == pytest.approx(
                score(select(table), column)["auc"].value
            )


def test_a_run_calls_tested_the_horizons_that_evaluate_scores(run, eyes):
    """Visits every 18 months can't test 12."""
    spaced = [
        replace(e, visits=tuple(replace(v, months=18.0 * n) for n, v in enumerate(e.visits))) for e in eyes
    ]
    forecaster = Forecaster(run.model, run.settings, run.facts.model_copy(deep=True))
    record_test(forecaster, spaced)
    months = [0.4, 12, 17.6, 27, 36, 400]
    table = predictions(forecaster, spaced, months)
    scored = [ahead for ahead in months if score(at_horizon(table, ahead)) is not None]
    assert scored == [ahead for ahead in months if forecaster.facts.is_tested(ahead)] == [17.6, 36]


def test_a_visit_that_forecast_gives_no_risk_for_is_counted_and_not_scored(run, tmp_path):
    rows = read_rows(OTHER_CLINIC)
    first = next(row for row in rows if row["iop"] and row["label"] == "0")
    first["iop"] = 70
    table = write_rows(tmp_path / "typo.csv", rows)
    metrics = retinacast.evaluate(run, table, out=tmp_path, months=12)
    assert metrics["cohort"]["excluded_visits"]["no_risk"] > 0
    for name in ("predictions.csv", "horizon-predictions.csv"):
        scored = {(row["patient_id"], row["eye"]) for row in read_rows(tmp_path / name)}
        assert scored and (first["patient_id"], first["eye"]) not in scored


def test_a_column_unlike_trainings_stops_both_commands_until_it_is_accepted(run, tmp_path):
    rows = [row | {"iop": row["iop"] and -float(row["iop"])} for row in read_rows(OTHER_CLINIC)]
    table = write_rows(tmp_path / "negated.csv", rows)
    for command in (retinacast.evaluate, retinacast.recalibrate):
        with pytest.raises(InputError, match="--accept-column"):
            command(run, table, out=tmp_path / "out")
    metrics = retinacast.evaluate(run, table, out=tmp_path / "out", months=12, accept_columns=["iop"])
    assert metrics["negative_now"]["counts"]["forecasts"] > 100


def test_a_model_that_ranks_a_clinics_eyes_the_wrong_way_round_is_not_recalibrated(run, tmp_path):
    rows = read_rows(OTHER_CLINIC)
    converting = {(row["patient_id"], row["eye"]) for row in rows if row["label"] == "1"}
    for row in rows:  # In training, eyes with high pressure converted.
        row["iop"] = 12 if (row["patient_id"], row["eye"]) in converting else 21
    with pytest.raises(InputError, match="in reverse order"):
        retinacast.recalibrate(
            run, write_rows(tmp_path / "t.csv", rows), tmp_path / "new", accept_columns=["iop"]
        )
    assert not (tmp_path / "new").exists()


def test_recalibrating_leaves_out_the_patients_seen_in_training(run, tmp_path):
    others = [row | {"patient_id": f"B{row['patient_id']}"} for row in read_rows(OTHER_CLINIC)]
    table = write_rows(tmp_path / "both.csv", [*read_rows(SAVED / "simulated" / "clinic.csv"), *others])
    new = retinacast.recalibrate(run, table, tmp_path / "new")
    seen = {patient for patient, split in run.patients.items() if split != "test"}
    assert {patient for patient, split in new.patients.items() if split == "train"} == seen
    assert {eye.split for eye in new.training_records()} == {"train", "validation", "test"}


def test_a_black_frame_is_as_if_there_were_no_photograph(tmp_path):
    run, rows = retinacast.Run.open(SAVED / "penalty"), rows_from(SAVED / "simulated" / "visits.csv")
    Image.new("RGB", (96, 96)).save(black := tmp_path / "black.png")
    place = next(n for n, row in enumerate(rows) if run.patients[row["patient_id"]] == "test")
    results = []
    for image in (black, ""):
        rows[place]["image"] = image
        table = write_rows(tmp_path / "visits.csv", rows)
        metrics = retinacast.evaluate(run, table, out=tmp_path / "scores")
        batch = retinacast.datasets(table, **run.settings.model_dump()).test[0]
        results.append((read_rows(tmp_path / "scores" / "predictions.csv"), metrics["cohort"], batch))
    np.testing.assert_equal(*results)
    assert results[0][1]["excluded_visits"]["no_photograph"] == 1


def test_a_photograph_whose_view_is_a_guess_is_not_trained_on(tmp_path, capsys):
    rows = rows_from(SAVED / "simulated" / "visits.csv")
    pixels = np.asarray(Image.open(rows[0]["image"]))
    half = pixels[:, : pixels.shape[1] // 2]
    # With its mirror image, either half of an eye has no disc, or two.
    Image.fromarray(np.hstack([half, half[:, ::-1]])).save(mirrored := tmp_path / "mirrored.png")
    results = []
    for image in (mirrored, ""):
        rows[0]["image"] = image
        data = retinacast.datasets(write_rows(tmp_path / "visits.csv", rows), preset="small", augment=False)
        results.append(
            [part[n] for part in (data.train, data.validation, data.test) for n in range(len(part))]
        )
    np.testing.assert_equal(*results)
    assert "view is only a guess: mirrored.png" in capsys.readouterr().err
