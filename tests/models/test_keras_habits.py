"""Stock metrics, losses, class weights, dtype policies, masks and XLA, on our models and data sets."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import retinacast
from retinacast.errors import InputError
from retinacast.layers.prefix_bilstm import PrefixBiLSTM
from retinacast.losses import CaptionCrossentropy, ForecastCrossentropy, SurvivalLikelihood
from retinacast.models import SequenceModel, build, visits
from retinacast.settings import resolve
from tests.cohorts import write_rows
from tests.models.forecasters import VARIANTS, built, inputs_for

MEASURED = {"preset": "small", "image_encoder": "none", "covariates": ["md"], "d_model": 8, "feed_forward": 8}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Eyes with three to seven visits, of which a fifth are ungraded."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(40):
        for visit in range(rng.integers(3, 8)):
            md = -visit * (patient % 3) + rng.normal()
            label = "" if visit and rng.random() < 0.2 else int(md < -4)
            rows.append({"patient_id": patient, "eye": "OD", "months": 11 * visit, "md": md, "label": label})
    return write_rows(tmp_path_factory.mktemp("habits") / "visits.csv", rows)


def scored(model, batches):
    """The label, risk and sample weight of each forecast that has a label."""
    parts = [
        (y[weights > 0], model(x).numpy()[weights > 0], weights[weights > 0]) for x, y, weights in batches
    ]
    return map(np.concatenate, zip(*parts, strict=True))


@pytest.mark.parametrize("name", ["glim", "c-glim"])
def test_stock_metrics_and_losses_give_the_true_values(name, table):
    data = retinacast.datasets(table, model=name, **MEASURED, l2=0)
    model = build(name, "small", adapt_to=data.train)
    model.compile(
        loss=keras.losses.BinaryCrossentropy(),
        metrics=["accuracy", keras.metrics.AUC(20_001, name="auc"), keras.metrics.TrueNegatives(name="tn")],
        weighted_metrics=["acc"],
        run_eagerly=name == "c-glim",  # Its graph is slow to trace.
    )
    logs = model.evaluate(data.validation, return_dict=True, verbose=0)
    labels, risks, weights = scored(model, data.validation)
    assert len(labels) < 0.8 * sum(y.size for _, y, _ in data.validation)
    losses = -np.log(np.where(labels, risks, 1 - risks))
    assert logs == pytest.approx(
        {
            "loss": (weights * losses).sum() / len(data.validation.examples),
            "accuracy": metrics.accuracy_score(labels, risks > 0.5),
            "acc": metrics.accuracy_score(labels, risks > 0.5, sample_weight=weights),
            "auc": metrics.roc_auc_score(labels, risks),
            "tn": ((labels == 0) & (risks <= 0.5)).sum(),
        },
        abs=1e-3,
    )
    if name == "glim":
        assert logs["loss"] == pytest.approx(metrics.log_loss(labels, risks), abs=1e-4)


def test_class_weight_multiplies_the_sample_weights_in_that_fit_alone(table):
    batches = retinacast.datasets(table, **MEASURED).validation
    inputs = visits.visit_inputs(resolve("glim", "small", **MEASURED))
    times = keras.ops.expand_dims(inputs["months"] + inputs["labels"] + inputs["mask"], -1) / 100
    model = SequenceModel(inputs, visits.risks_from(times + keras.ops.nan_to_num(inputs["covariates"])))
    model.compile(keras.optimizers.SGD(0.0), "binary_crossentropy")
    labels, risks, _ = scored(model, batches)
    losses = -np.log(np.where(labels, risks, 1 - risks))
    for class_weight, factors in ((None, 1), ({0: 0.5, 1: 7}, np.where(labels, 7, 0.5)), (None, 1)):
        logs = model.fit(batches, validation_data=batches, class_weight=class_weight, verbose=0).history
        assert logs["loss"] == pytest.approx([(factors * losses).mean()], rel=1e-3)
        assert logs["val_loss"] == pytest.approx([losses.mean()], rel=1e-3)


@pytest.mark.parametrize(("reduction", "reduce"), [("sum_over_batch_size", np.mean), ("sum", np.sum)])
def test_without_sample_weights_the_mask_and_the_horizons_say_what_counts(reduction, reduce):
    model = built("c-glim")
    model.compile(loss=keras.losses.MeanSquaredError(reduction), metrics=["mae"], run_eagerly=True)
    inputs = inputs_for(model, 2, 3)
    inputs["mask"][0, 1:], inputs["horizon_months"][1, :, 1] = 0, -1
    risks = model(inputs).numpy()
    errors = 1 - np.append(risks[0, 0], risks[1, :, 0])
    logs = model.test_on_batch(inputs, np.ones_like(risks), return_dict=True)
    assert logs["mae"] == pytest.approx(errors.mean(), rel=1e-4)
    assert logs["loss"] - float(sum(model.losses)) == pytest.approx(reduce(errors**2), rel=1e-4)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_accuracy_of_words_leaves_out_padding(jit_compile):
    logits = keras.Input((None, 3))
    model = SequenceModel(logits, keras.layers.Identity()(logits))
    model.compile(loss=CaptionCrossentropy(), metrics=["accuracy"], jit_compile=jit_compile)
    written, wanted = np.array([[1, 2, 2, 0], [2, 0, 0, 0]]), np.array([[1, 2, 1, 0], [2, 0, 0, 0]])
    logs = model.test_on_batch(np.eye(3)[written], wanted, (wanted > 0) / 2, return_dict=True)
    assert logs["accuracy"] == 0.75


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_checkpoint_comes_back_compiled(tmp_path):
    model = built("times-regression")
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"], run_eagerly=True)
    batch = inputs_for(model, 2, 3), np.ones((2, 3)), np.array([[1.0, 1, 0], [1, 0, 0]])
    model.train_on_batch(*batch)
    model.save(tmp_path / "checkpoint.keras")
    loaded = keras.saving.load_model(tmp_path / "checkpoint.keras")
    for each in (model, loaded):
        each.reset_metrics()
    assert loaded.test_on_batch(*batch) == pytest.approx(model.test_on_batch(*batch))
    assert loaded.optimizer.iterations.numpy() == 1


def test_the_hazard_head_refuses_what_would_bias_it():
    model = built("glim-survival")
    with pytest.raises(InputError, match="no loss but a SurvivalLikelihood"):
        model.compile(loss="binary_crossentropy")
    model.compile(loss=SurvivalLikelihood())
    with pytest.raises(InputError, match="has no classes"):
        model.fit(inputs_for(model, 1, 2), np.zeros((1, 2, 2)), class_weight={1: 5})


def test_a_model_without_its_statistics_is_not_fitted():
    model = build("glim", **MEASURED)
    model.compile(loss=ForecastCrossentropy())
    with pytest.raises(InputError, match=r"covariate_embedding.*adapt_to=data\.train"):
        model.fit(inputs_for(model, 1, 2), np.zeros((1, 2)))


@pytest.fixture
def set_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


# float16 is slow on a CPU, so it is tried where our own arithmetic could overflow or underflow.
MIXED = [(name, "mixed_bfloat16") for name in VARIANTS if not name.startswith("without")]
MIXED += [
    (name, "mixed_float16") for name in ("glim", "c-glim", "glim-survival", "dlstm", "ag-cnn", "change")
]


@pytest.mark.parametrize(
    ("variant", "policy"),
    [pytest.param(*case, marks=() if "glim" in case[0] else pytest.mark.slow) for case in MIXED],
)
def test_every_forecaster_trains_in_mixed_precision_with_exact_times(variant, policy, set_policy):
    set_policy(policy)
    model = built(variant)
    inputs = inputs_for(model, 2, 3)
    inputs["months"] = np.array([[0, 7, 257], [0, 1, 300]], "float32")
    with tf.GradientTape() as tape:
        risks = model(inputs, training=True)
        loss = ForecastCrossentropy()(tf.ones_like(risks), risks)
    assert risks.dtype == "float32" and np.isfinite(loss)
    gradients = [tf.convert_to_tensor(each) for each in tape.gradient(loss, model.trainable_weights)]
    assert all(np.isfinite(each).all() for each in gradients)
    assert not gradients or any(np.any(each) for each in gradients)
    # No 16-bit float can tell these times apart, had they been rounded before the first was subtracted.
    later = inputs | {"months": inputs["months"] + 8192}
    np.testing.assert_array_equal(model(later), model(inputs))


@pytest.mark.parametrize("decoder", ["bilstm", "attention"])
def test_the_captioner_has_gradients_in_mixed_precision(decoder, set_policy):
    set_policy("mixed_float16")
    model = build("captioner", "small", decoder=decoder, image_size=32, cnn_width=2)
    shapes = {name: [2, *(size or 3 for size in each.shape[1:])] for name, each in model.input.items()}
    with tf.GradientTape() as tape:
        logits = model({name: np.ones(shape) for name, shape in shapes.items()}, training=True)
        loss = CaptionCrossentropy()(np.ones((2, 3)), logits)
    assert 0 < tf.linalg.global_norm(tape.gradient(loss, model.trainable_weights)) < np.inf


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", ["c-glim", "glim-survival", "dlstm", "tlstm"])
def test_a_boolean_mask_is_taken_like_a_numeric_one(variant):
    model = built(variant)
    inputs = inputs_for(model, 2, 3)
    inputs["mask"][0, 2] = 0
    for kind in ("bool", "int32"):
        changed = inputs | {"mask": inputs["mask"].astype(kind)}
        for given in (changed, keras.tree.map_structure(tf.constant, changed)):
            np.testing.assert_array_equal(model(given), model(inputs))


@pytest.mark.filterwarnings("error")
def test_a_keras_layer_with_a_mask_can_feed_the_head():
    tokens = keras.Input((None, 2))
    states = keras.layers.Dense(2)(keras.layers.Masking()(tokens))
    assert SequenceModel(tokens, visits.risks_from(states))(np.ones((1, 3, 2))).shape == (1, 3)


@pytest.fixture
def gpu(monkeypatch):
    """Keras chooses XLA where TensorFlow lists a GPU."""
    devices = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: devices)


def test_on_a_gpu_xla_is_used_only_when_asked_for_and_possible(gpu):
    def uses_xla(model, **arguments):
        model.compile(loss=ForecastCrossentropy(), **arguments)
        return model.jit_compile

    glim, dlstm = built("transformer"), built("dlstm")
    assert uses_xla(keras.Model(glim.input, glim.output))
    assert not uses_xla(glim) and uses_xla(glim, jit_compile=True)
    assert not uses_xla(keras.Model(dlstm.input, dlstm.output))
    with pytest.warns(UserWarning, match="doesn't support `jit_compile=True`"):
        assert not uses_xla(dlstm, jit_compile=True)


def test_on_a_gpu_the_bilstm_is_kept_from_xla(gpu):
    context, words = keras.Input((2,)), keras.Input((None,), dtype="int32")
    model = keras.Model([context, words], PrefixBiLSTM(5, 2, 2, 2)(context, words))
    model.compile(loss="mse")
    assert not model.jit_compile


def test_a_summary_in_a_pipe_is_whole(program, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status, printed = program("summary", "glim", "--preset", "small")
    rows = [line for line in printed.splitlines() if line.startswith("│ ")]
    assert status == 0 and "Param #" in printed and "Connected to" in printed and "…" not in printed
    assert rows and all(row.count("│") == 5 for row in rows)
