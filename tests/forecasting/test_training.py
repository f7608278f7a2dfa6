"""What a forecaster learns from a simulated cohort."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import retinacast
from retinacast.data.sources import read_visits
from retinacast.data.splits import assign_splits
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.forecasts import forecast_eyes
from retinacast.forecasting.predictions import predictions
from retinacast.forecasting.training import ForecastDatasets
from retinacast.settings import resolve
from retinacast.training.fit import fit_new_model
from tests.cohorts import eagerly

OF_TEST = {"scores", "verdicts", "tested_months"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    cohort = retinacast.simulate(folder / "cohort", eyes=90, conversion_rate=0.5, image_size=128)
    return retinacast.train(cohort.visits, folder / "run", model="c-glim", preset="small", image_size=32)


@pytest.fixture(scope="module")
def held_out(run):
    return [eye for eye in run.training_records() if eye.split == "test"]


@pytest.mark.slow
def test_risk_rises_with_the_horizon_for_eyes_that_convert(run, held_out):
    converting = [eye for eye in held_out if eye.converts]
    before = [replace(eye, visits=tuple(v for v in eye.visits if not v.label)) for eye in converting]
    forecasts = forecast_eyes(run, Forecaster.from_run(run), before, [3, 12, 24, 48])
    risks = np.reshape([row.risk for row in forecasts], (-1, 4))
    assert len(risks) >= 5
    assert (np.diff(risks) > 0).all()
    assert (risks[:, -1] - risks[:, 0]).mean() > 0.1


@pytest.mark.slow
def test_one_model_serves_graded_and_ungraded_eyes(run, held_out):
    table = predictions(Forecaster.from_run(run), held_out)
    assert roc_auc_score(table.label, table.risk) > 0.9
    assert roc_auc_score(table.label, table.risk_labels_withheld) > 0.8


@pytest.mark.slow
def test_a_and_b_are_learned_in_every_attention_layer(run):
    for name, initial in (("A", run.settings.initial_a), ("B", run.settings.initial_b)):
        values = [float(weight.numpy()) for weight in run.model.weights if weight.name == name]
        assert len(set(values)) == 3
        assert all(abs(value - initial) > 1e-5 for value in values)


@pytest.mark.slow
@eagerly
def test_of_the_default_preset_only_the_test_scores_depend_on_the_test_patients(small_cohort, downloaded):
    eyes = assign_splits(read_visits(small_cohort).records, 0.3, 0.3, 0)
    settings = resolve(
        "glim", "default", image_encoder="resnet18", image_size=32, epochs=2, covariates=["iop"]
    )

    def trained(eyes):
        model, history = downloaded(fit_new_model, data := ForecastDatasets(eyes, settings))
        return data.finish(model, history, settings)

    with_test, without = trained(eyes), trained([eye for eye in eyes if eye.split != "test"])
    np.testing.assert_equal(with_test.model.get_weights(), without.model.get_weights())
    assert with_test.facts.model_dump(exclude=OF_TEST) == without.facts.model_dump(exclude=OF_TEST)
    assert with_test.history[1]["loss"] < with_test.history[0]["loss"]
