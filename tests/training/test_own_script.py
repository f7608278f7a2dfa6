"""Data sets, losses and callbacks under stock `compile` and `fit`, and `save_run`."""

import doctest
import random

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retinacast
from retinacast import InputError
from retinacast.callbacks import ActiveConvergence, StagedLearningRate
from retinacast.data.batches import Batches
from retinacast.data.clips import clips_with_targets
from retinacast.data.forecast_examples import ForecastExamples, ImageInput
from retinacast.losses import ForecastCrossentropy, PerTarget
from retinacast.models import build
from retinacast.settings import resolve
from tests.cohorts import QUICK, eye_of


def batches_of(lengths, batch_size, seed=0, pool=1):
    """Eyes with these numbers of forecasts."""
    settings = resolve("glim", "small")
    clips = clips_with_targets([eye_of([0] * n + [n % 2]) for n in lengths], settings, 0)
    images = ImageInput("features", (1,), lambda photograph: np.ones(1))
    return Batches(ForecastExamples(clips, images, settings), batch_size, seed, pool)


def regression():
    inputs = {name: keras.Input((None,), name=name) for name in ("months", "labels", "mask")}
    inputs["features"] = keras.Input((None, 1), name="features")
    unused = 0 * (inputs["months"] + inputs["labels"] + inputs["mask"])
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(inputs["features"])[..., 0] + unused)
    model.compile(keras.optimizers.SGD(0.1), loss=ForecastCrossentropy())
    return model


def test_the_docstrings_examples_run():
    results = doctest.testmod(retinacast.callbacks)
    assert results.attempted and not results.failed


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=12),
    st.integers(1, 5),
    st.integers(0, 9),
    st.integers(1, 3),
)
def test_an_epoch_has_each_example_once_in_shapes_that_keras_expects_from_its_first_two_batches(
    lengths, batch_size, seed, pool
):
    batches = batches_of(lengths, batch_size, seed, pool)
    first = {batches[n][1].shape[1] for n in range(min(2, len(batches)))}
    for kept in (range(len(lengths)), [0]):
        batches.kept = list(kept)
        batches.on_epoch_begin()
        epoch = list(batches)
        assert sorted(n for x, _, _ in epoch for n in x["mask"].sum(axis=1)) == sorted(
            lengths[n] for n in kept
        )
        assert len(first) == 2 or {targets.shape[1] for _, targets, _ in epoch} == first


def test_active_convergence_shrinks_the_data_set_within_one_fit_and_gives_it_back():
    train, steps = batches_of([2] * 20 + [3, 4], 2), []
    count = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: steps.append(0),
        on_train_batch_end=lambda n, logs: steps.append(steps.pop() + 1),
    )
    schedule = [StagedLearningRate([0.1, 0.01], 2), ActiveConvergence(train, [1, 0.25], 2), count]
    logs = regression().fit(train, epochs=4, callbacks=schedule, verbose=0).history
    assert (steps, logs["examples"], len(train)) == ([11, 11, 3, 3], [22, 22, 6, 6], 11)
    assert logs["learning_rate"] == pytest.approx([0.1, 0.1, 0.01, 0.01])


def test_active_convergence_on_another_data_set_than_fits_is_an_error():
    with pytest.raises(ValueError, match="has no effect"):
        hardest = ActiveConvergence(batches_of([1, 2], 2), [1, 0.5], 1)
        regression().fit(batches_of([1, 2], 2), callbacks=[hardest], verbose=0)


def test_padding_changes_no_loss():
    rng = np.random.default_rng(0)
    labels, risks = rng.integers(0, 2, (6, 6)).astype("float32"), rng.uniform(0.05, 0.95, (6, 6))
    real = np.arange(6) < np.arange(1, 7)[:, None]
    weights = (real * 6 / real.sum()).astype("float32")
    expected = -np.log(np.where(labels, risks, 1 - risks))[real].mean()
    for loss in (
        ForecastCrossentropy(),
        PerTarget("binary_crossentropy"),
        PerTarget(keras.ops.binary_crossentropy),
    ):
        assert float(loss(labels, risks, weights)) == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def data(small_cohort):
    return retinacast.datasets(small_cohort, **QUICK, covariates=["iop"])


@pytest.mark.slow
def test_stock_callbacks_work_and_their_checkpoint_becomes_a_run(data, small_cohort, tmp_path):
    model = build("glim", "small", adapt_to=data.train, l2=1e-3)
    model.compile(keras.optimizers.Adam(1e-2), loss=ForecastCrossentropy(), steps_per_execution=16)
    never_better = {"min_delta": 100}
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, **never_better),
        keras.callbacks.EarlyStopping(patience=3, **never_better),
    ]
    history = model.fit(
        data.train, validation_data=data.validation, epochs=30, callbacks=callbacks, verbose=0
    )
    assert history.history["learning_rate"] == pytest.approx([1e-2, 1e-2, 5e-3, 2.5e-3])

    best = keras.saving.load_model(tmp_path / "best.keras")
    assert best.evaluate(data.validation, verbose=0) == pytest.approx(
        min(history.history["val_loss"]), rel=1e-5
    )
    run = retinacast.save_run(best, data, tmp_path / "run", history=history)
    kernels = [weight.numpy() for weight in best.trainable_weights if weight.ndim > 1]
    assert float(sum(run.model.losses)) == pytest.approx(1e-3 * sum((k**2).sum() for k in kernels), rel=1e-4)
    assert len(run.history) == 4
    with pytest.raises(InputError, match="holds a run already"):
        retinacast.save_run(model, data, run.folder)
    with pytest.raises(InputError, match="trained by was 'a script'"):
        retinacast.train(small_cohort, run.folder, **QUICK, covariates=["iop"])


def test_a_model_takes_its_statistics_from_the_training_rows_or_says_that_it_has_none(data, tmp_path):
    inputs, _, _ = data.validation[0]

    def risks(model):
        return [model({**inputs, "covariates": 0 * inputs["months"][..., None] + mmhg}) for mmhg in (12, 40)]

    adapted = build("glim", "small", adapt_to=data.train)
    pressures = [
        v.covariates["iop"] for eye in data.part("train") for v in eye.visits if "iop" in v.covariates
    ]
    assert adapted.get_layer("covariate_embedding").mean.numpy() == pytest.approx([np.mean(pressures)])
    assert np.abs(np.subtract(*risks(adapted))).max() > 1e-3

    build("glim", **QUICK, covariates=["iop"]).save(tmp_path / "unadapted.keras")
    unadapted = keras.saving.load_model(tmp_path / "unadapted.keras")
    with pytest.raises(
        InputError, match="covariate_embedding and covariate_shortcut never saw the training data"
    ):
        retinacast.save_run(unadapted, data, tmp_path / "run")


def test_a_model_that_does_not_suit_its_data_is_refused_by_name(data):
    with pytest.raises(InputError, match="image_size is 32 for the model and 16 for its data"):
        build("glim", "small", adapt_to=data.train, image_size=32)
    with pytest.raises(InputError, match="the `train` of retinacast"):
        build("glim", "small", adapt_to=data.test)


def test_a_model_of_ones_own_becomes_a_run(data, small_cohort, tmp_path):
    inputs = {name: keras.Input((None, *x.shape[2:]), name=name) for name, x in data.train[0][0].items()}
    encoder = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.GlobalAveragePooling2D()])
    colours = retinacast.layers.EachPhotograph(encoder, name="image_embedding")(
        inputs["images"], inputs["mask"]
    )
    others = keras.ops.stack([inputs["months"], inputs["labels"]], axis=-1)
    known = keras.ops.nan_to_num(inputs["covariates"])
    states = keras.layers.GRU(4, return_sequences=True)(keras.layers.Concatenate()([colours, others, known]))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(states)[..., 0])
    run = retinacast.save_run(model, data, tmp_path / "run")
    forecasts = retinacast.forecast(run, small_cohort)
    assert len(forecasts) == 16 and all(0 < row.risk < 1 for row in forecasts)


def test_building_follows_its_seed_and_leaves_the_callers_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    first, again, other = (build("glim", **QUICK, seed=seed).get_weights() for seed in (1, 1, 2))
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])


def test_a_and_b_and_visit_embeddings_can_be_read(small_run, small_cohort):
    learned = retinacast.models.time_parameters(small_run.model)
    weights = small_run.model.weights
    for name in "AB":
        assert sorted(x[name] for x in learned.values()) == sorted(
            w.numpy() for w in weights if w.name == name
        )
    _, _, inputs = next(iter(retinacast.model_inputs(small_run, small_cohort)))
    whole = retinacast.models.visit_embeddings(small_run.model, inputs)
    first = retinacast.models.visit_embeddings(small_run.model, {n: x[:, :1] for n, x in inputs.items()})
    assert whole.shape == (*inputs["mask"].shape, 15)
    np.testing.assert_allclose(first, whole[:, :1], atol=1e-5)
