"""The risk of converting by a date, from a table without photographs, through every command."""

import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import retinacast
from retinacast import InputError
from retinacast.data.clips import Question, cut
from retinacast.data.tables.reading import write_clean
from retinacast.experiments.studies import survival_checks
from retinacast.forecasting.forecaster import Forecaster
from tests.cohorts import QUICK, read_rows, write_rows

MEASURED = {"image_encoder": "none", "covariates": ["cup"]}
SMALL = {**MEASURED, "d_model": 16, "feed_forward": 16, "learning_rate": 3e-3}
slow = pytest.mark.slow


def table_of(path, eyes):
    write_clean(
        path, [replace(e, visits=tuple(replace(v, columns={"cup": "-"}) for v in e.visits)) for e in eyes]
    )
    return write_rows(path, [{k: v for k, v in row.items() if k != "image"} for row in read_rows(path)])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(
        tmp_path_factory.mktemp("fields") / "visits.csv", survival_checks.measured_cohort(200, 0)[1]
    )


@pytest.fixture(scope="module")
def run(table):
    return retinacast.train(table, table.parent / "run", model="glim-survival", members=2, epochs=8, **SMALL)


def test_check_takes_a_table_without_photographs_and_gives_the_follow_up(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "patient_id,eye,months,label\n1,OD,0,0\n1,OD,30,1\n1,OD,70,\n2,OD,0,0\n"
    )
    result = retinacast.check(table)
    assert "image_encoder=none" in result.reading.notes[-1]
    spans = [result.summary[f"{name}_follow_up_months"] for name in ("median", "longest")]
    assert (spans, result.summary["eyes_followed_for_2_years"]) == ([15, 30], 1)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("glim", {}, "(?s)No image column.*image_encoder=none"),
        ("glim", {"image_encoder": "none"}, "covariates must name"),
        ("glim", {**MEASURED, "confirm_conversion": True}, "is for the model glim-survival"),
        ("glim-survival", {**SMALL, "loss": "binary_crossentropy"}, "no loss but a SurvivalLikelihood"),
        ("glim-survival", {**MEASURED, "monitor": "val_auc"}, "no next visit's AUC"),
    ],
)
def test_what_cannot_be_trained_is_refused(table, tmp_path, model, settings, message):
    with pytest.raises(InputError, match=message):
        retinacast.train(table, tmp_path, model=model, **settings)


def test_each_member_weighs_its_own_resample_of_patients(table):
    data = retinacast.datasets(table, model="glim-survival", members=3, **MEASURED)
    clips = data.train.examples.clips
    totals = data.train.examples.batch(range(len(clips))).weights.sum(axis=(1, 2))
    left_out = {}
    for clip, own in zip(clips, totals, strict=True):
        assert left_out.setdefault(clip.eye.patient_id, (own == 0).tolist()) == (own == 0).tolist()
    assert (np.abs(np.mean(list(left_out.values()), axis=0) - 1 / np.e) < 0.15).all()
    assert len(np.unique(totals.T, axis=0)) == 3
    assert np.ptp(data.validation[0][2], axis=-1).max() == 0


@slow
def test_forecasts_rise_with_time_and_lie_within_their_intervals(run, table, tmp_path):
    rows = retinacast.forecast(run, table, tmp_path / "risks.csv", months=[6, 12, 24, 60])
    assert list(read_rows(tmp_path / "risks.csv")[0])[3:6] == ["risk", "risk_low", "risk_high"]
    assert all(row.risk is None and "has been positive" in row.flags[0] for row in rows if row.last_label)
    low, risk, high = np.array([(r.risk_low, r.risk, r.risk_high) for r in rows if not r.last_label]).T
    assert ((low <= risk) & (risk <= high) & (low < high)).all()
    assert (np.diff(risk.reshape(-1, 4)) > 0).all()
    clip = cut(run.training_records()[0], run.settings)
    assert (
        Forecaster.from_run(run).predict([Question(clip, v, 0.01) for v in clip.shown[:2]]).risk.max() < 0.01
    )


@slow
def test_a_later_visit_changes_no_earlier_risk(run):
    forecaster, eye = Forecaster.from_run(run), max(run.training_records(), key=lambda eye: len(eye.visits))
    clips = [cut(eye, run.settings, 0, end) for end in (3, len(eye.visits))]
    questions = [Question(clip, visit, 24.0) for clip in clips for visit in range(3)]
    short, whole = np.split(forecaster.predict([*questions, Question(clips[1], 1, 60.0)]).to_numpy()[:6], 2)
    np.testing.assert_allclose(short, whole, rtol=1e-4)


@slow
def test_evaluate_scores_the_horizons_and_writes_what_a_paper_needs(run, tmp_path, program):
    status, printed = program("evaluate", run.folder, "--months", "24,900", "--out", tmp_path)
    near, far = json.loads((tmp_path / "metrics.json").read_text())["horizons"].values()
    assert (status, far["scored"], "Not scored" in printed) == (0, False, True)
    assert near["auc"]["value"] > 0.9
    assert set(near["controls"]) == {"kaplan_meier", "covariates", "decayed_means"}
    rows = [row for row in read_rows(tmp_path / "horizon-predictions.csv") if row["months_ahead"] == "24"]
    assert np.mean([float(row["risk"]) for row in rows]) == pytest.approx(near["mean_risk"]["value"])
    eyes = next(row for row in read_rows(tmp_path / "cohort-by-split.csv") if row["characteristic"] == "Eyes")
    assert sum(int(eyes[split]) for split in ("train", "validation", "test")) == int(eyes["all"]) == 200
    assert (tmp_path / "figures" / "kaplan-meier-24-months.svg").exists()
    retinacast.evaluate(run, out=tmp_path, months=12)
    assert not list(tmp_path.glob("figures/*24*"))


@slow
def test_a_page_has_the_interval_and_no_photograph(run, table, tmp_path):
    rows = read_rows(table)
    positive = next(row for row in rows if row["label"] == "1")
    own = [
        row for row in rows if row["patient_id"] == positive["patient_id"] and row["eye"] == positive["eye"]
    ]
    chosen = write_rows(tmp_path / "two.csv", [own[0] | {"patient_id": "A"}, *own])
    retinacast.forecast(run, chosen, report=tmp_path)
    negative, converted = ((tmp_path / f"eye-000{n}.html").read_text(encoding="utf-8") for n in (1, 2))
    assert "95% interval" in negative
    assert "Grad-CAM" not in negative
    assert "has been positive" in converted


@slow
@pytest.mark.parametrize("name", ["saved", "model.onnx"])
def test_an_export_gives_the_runs_risks(run, table, tmp_path, name):
    note = retinacast.export(run, tmp_path / name).read_text(encoding="utf-8")  # It compares the two itself.
    assert "converting within" in note
    assert set(next(retinacast.model_inputs(run, table))[2]) == {"months", "labels", "mask", "covariates"}


@slow
def test_recalibrating_corrects_another_clinics_risks_on_patients_kept_back(run, tmp_path):
    def read_larger(eye):
        visits = tuple(replace(v, covariates={"cup": v.covariates["cup"] + 0.08}) for v in eye.visits)
        return replace(eye, patient_id=f"B{eye.patient_id}", visits=visits)

    other = table_of(tmp_path / "other.csv", map(read_larger, survival_checks.measured_cohort(400, 1)[1]))
    shared = shutil.copytree(run.folder, tmp_path / "shared", ignore=shutil.ignore_patterns("split.csv"))
    new = retinacast.recalibrate(shared, other, tmp_path / "new")
    row = next(
        r for r in new.facts.recalibration if (r.forecasts, r.score) == ("Within 24 months", "Mean risk")
    )
    before, after, observed = (float(text.split()[0]) for text in (row.before, row.after, row.goal))
    assert before - observed > 0.08
    assert abs(after - observed) < 0.04
    assert new.facts.threshold != run.facts.threshold
    assert set(new.patients.values()) == {"validation", "test"}
    metrics = retinacast.evaluate(new, out=tmp_path / "scores", months=24)
    assert metrics["horizons"]["24"]["mean_risk"]["value"] == pytest.approx(after, abs=1e-3)
    assert "recalibrated on" in metrics["trained_on"]
    with pytest.raises(InputError, match="--overwrite"):
        retinacast.recalibrate(run, other, new.folder)
    (mine := tmp_path / "mine").mkdir()
    (mine / "model-card.md").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        retinacast.recalibrate(run, other, mine)


@slow
def test_what_cannot_be_recalibrated_is_refused(run, table, tmp_path):
    few = table_of(tmp_path / "few.csv", survival_checks.measured_cohort(12, 2)[1])
    for source, out, message in (
        (table, tmp_path / "new", "was fitted on"),
        (few, tmp_path / "new", "too small"),
        (few, run.folder, "never replaced"),
    ):
        with pytest.raises(InputError, match=message):
            retinacast.recalibrate(run, source, out, overwrite=True)


@pytest.mark.parametrize(
    "name", ["c-glim", pytest.param("tlstm", marks=slow), pytest.param("glim", marks=slow)]
)
def test_other_forecasters_start_as_a_regression_on_the_measurements(name, table):
    data = retinacast.datasets(table, model=name, **SMALL)
    model = retinacast.models.build(name, adapt_to=data.train)
    inputs, labels, weights = data.test.examples.batch(range(len(data.test.examples)))
    assert "images" not in model.input
    assert roc_auc_score(labels[weights > 0], model(inputs).numpy()[weights > 0]) > 0.9


@slow
@pytest.mark.filterwarnings("error:.*keys in the dict must match")
def test_members_share_the_photographs_encoder_and_reload(small_cohort, tmp_path):
    data = retinacast.datasets(small_cohort, model="glim", members=2, covariates=["iop"], **QUICK)
    model = retinacast.models.build("glim", "small", adapt_to=data.train)
    model.save(tmp_path / "model.keras")
    inputs = data.test[0][0]
    risks = keras.saving.load_model(tmp_path / "model.keras")(inputs).numpy()
    np.testing.assert_allclose(risks, model(inputs), atol=1e-6)
    assert np.ptp(risks, axis=-1).max() > 0
    assert retinacast.models.visit_embeddings(model, inputs).shape == (*inputs["mask"].shape, 16)
