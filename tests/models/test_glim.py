"""What must hold of GLIM-Net and C-GLIM-Net with several blocks, whatever their weights."""

from functools import cache

import numpy as np
import pytest

from retinacast.models import build
from retinacast.models.graph import graph_function
from retinacast.models.registry import build_from
from retinacast.models.visits import from_features, image_encoder_of
from retinacast.settings import resolve
from tests.models.forecasters import inputs_for

TINY = {
    "image_size": 32,
    "d_model": 16,
    "heads": 2,
    "feed_forward": 16,
    "encoder_layers": 2,
    "decoder_layers": 2,
}
LINEAR = {"image_encoder": "linear"}
VARIANTS = {
    "glim": ("glim", "paper", {"cnn_width": 2, "cnn_blocks": 1}),
    "c-glim": ("c-glim", "small", LINEAR),
    "default": ("glim", "default", {"image_encoder": "resnet18", "covariates": ["iop"]}),
}


@cache
def model_of(variant):
    name, preset, settings = VARIANTS[variant]
    return build_from(resolve(name, preset, **TINY, **settings), pretrained=False)


@cache
def predictor(variant):
    return graph_function(model_of(variant), model_of(variant).input)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_later_visit_changes_no_earlier_forecast(variant):
    inputs, predict = inputs_for(model_of(variant), 2, 5), predictor(variant)
    before = predict(inputs)
    changes = {"images": lambda x: 255 - x, "labels": lambda x: 1 - x, "months": lambda x: x + 17}
    changes |= {name: lambda x: x + 3 for name in ("covariates", "horizon_months") if name in inputs}
    for name, change in changes.items():
        for visit in range(1, 5):
            changed = inputs[name].copy()
            changed[:, visit] = change(changed[:, visit])
            after = predict({**inputs, name: changed})
            np.testing.assert_array_equal(after[:, :visit], before[:, :visit], f"{name} of visit {visit}")
            assert (after[:, visit] != before[:, visit]).any(), f"{name} of visit {visit} is ignored"


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_and_batch_mates_change_nothing(variant):
    batch, predict = inputs_for(model_of(variant), 3, 8), predictor(variant)
    for real in (slice(0, 3), slice(5, 8)):
        alone = predict({name: values[:1, real] for name, values in batch.items()})
        padded = {name: values.copy() for name, values in batch.items()}
        padded["mask"][0] = 0
        padded["mask"][0, real] = 1
        padded["months"][0, padded["mask"][0] == 0] = np.nan
        np.testing.assert_allclose(predict(padded)[:1, real], alone, atol=1e-5)


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("variant", ["glim", "c-glim"])
def test_any_number_of_visits(variant, count):
    risks = model_of(variant)(inputs_for(model_of(variant), 1, count)).numpy()
    assert risks.shape == ((1, count) if variant == "glim" else (1, count, 2))
    assert ((risks > 0) & (risks < 1)).all()


def test_each_horizon_is_its_own_pass():
    inputs, predict = inputs_for(model_of("c-glim"), 2, 4), predictor("c-glim")
    together = predict(inputs)
    only = np.full_like(inputs["horizon_months"], -1)
    assert not predict({**inputs, "horizon_months": only}).any()
    only[1, 2, 1] = inputs["horizon_months"][1, 2, 1]
    np.testing.assert_allclose(predict({**inputs, "horizon_months": only}), together * (only > 0), atol=1e-6)


@pytest.mark.parametrize("variant", ["glim", "c-glim", "default"])
def test_embedding_photographs_apart_gives_the_whole_models_output(variant):
    model = model_of(variant)
    inputs = inputs_for(model, 1, 3)
    whole = predictor(variant)(inputs)
    inputs["features"] = image_encoder_of(model)(inputs.pop("images")[0]).numpy()[None]
    np.testing.assert_allclose(from_features(model)(inputs), whole, atol=1e-5)


def test_the_released_protocol_sees_later_photographs_but_not_later_labels():
    model = build("glim", "small", **TINY, **LINEAR, sees_future=True)
    inputs = inputs_for(model, 1, 3)
    images, labels = inputs["images"].copy(), inputs["labels"].copy()
    images[0, 2], labels[0, 2] = 255 - images[0, 2], 1 - labels[0, 2]
    first = model(inputs).numpy()[0, 0]
    assert model({**inputs, "images": images}).numpy()[0, 0] != first
    assert model({**inputs, "labels": labels}).numpy()[0, 0] == first


def test_without_both_time_modules_dates_do_not_matter():
    model = build("glim", "small", **TINY, **LINEAR, time_encoding=False, time_attention=False)
    inputs = inputs_for(model, 1, 4)
    np.testing.assert_array_equal(model(inputs), model({**inputs, "months": inputs["months"] * 3}))


def test_a_b_and_delta_reach_all_three_kinds_of_attention():
    model = build("glim", "small", **TINY, **LINEAR, initial_a=1.5, initial_b=4, delta_months=24)
    decoder = model.get_layer("decoder_2")
    for layer in (
        model.get_layer("encoder_1").self_attention,
        decoder.self_attention,
        decoder.cross_attention,
    ):
        months = np.array([[0, 12, 100]], "float32")
        t = layer.apply_time(1.0, layer.gaps(months, months))
        np.testing.assert_allclose(t[0, 0, 0], np.exp([-4, -4.75, -5.5]), rtol=1e-5)


def test_the_l2_penalty_covers_matrices_and_kernels():
    model = build("glim", "small", **TINY, **LINEAR, l2=5e-6)
    squares = sum(np.square(w.numpy()).sum() for w in model.trainable_weights if w.ndim > 1)
    assert sum(float(loss) for loss in model.losses) == pytest.approx(5e-6 * squares, rel=1e-4)
