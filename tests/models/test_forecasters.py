"""What must hold of every forecaster, baseline and control, whatever their weights."""

from functools import cache

import numpy as np
import pytest

from retinacast.errors import InputError
from retinacast.models.registry import build_from
from retinacast.models.visits import from_features, image_encoder_of
from retinacast.settings import MODELS, resolve, validate
from retinacast.settings.baselines import BASELINES
from tests.models.forecasters import VARIANTS, built, inputs_for


@cache
def model_of(variant):
    """With weights large enough for every input to show in the output."""
    model, rng = built(variant), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if weight.ndim > 1:
            depthwise = weight.ndim == 4 and weight.shape[-1] == 1
            inputs = np.prod(weight.shape[: 2 if depthwise else -1])
            weight.assign(rng.normal(0, inputs**-0.5, weight.shape))
    if variant == "cabnet":  # Its signal dies out until the normalisations have seen some pictures.
        for layer in image_encoder_of(model).layers:
            layer.momentum = 0.0
        model(inputs_for(model, 2, 4), training=True)
    return model


def visits(variant, eyes, count):
    return inputs_for(model_of(variant), eyes, count)


def test_every_model_is_among_the_variants():
    assert {name for name, _, _ in VARIANTS.values()} == set(MODELS) - {"captioner"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_later_visit_changes_no_earlier_forecast(variant):
    changes = {"images": lambda x: 255 - x, "labels": lambda x: 1 - x, "months": lambda x: x + 17}
    changes |= {name: lambda x: x + 3 for name in {"covariates", "horizon_months"} & VARIANTS[variant][2]}
    cases = [(name, visit) for name in changes for visit in (1, 2, 3)]
    inputs = {
        name: np.repeat(values, 1 + len(cases), axis=0) for name, values in visits(variant, 1, 4).items()
    }
    for row, (name, visit) in enumerate(cases, start=1):
        inputs[name][row, visit:] = changes[name](inputs[name][row, visit:])
    before, *afters = model_of(variant)(inputs).numpy()
    for (name, visit), after in zip(cases, afters, strict=True):
        np.testing.assert_allclose(
            after[:visit], before[:visit], atol=5e-7, err_msg=f"{name} of visit {visit}"
        )
        assert (abs(after[visit] - before[visit]) > 1e-6).any() == (name in VARIANTS[variant][2]), (
            name,
            visit,
        )


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_and_batch_mates_change_nothing(variant):
    eye, batch = (
        visits(variant, 1, 3),
        {name: values[:, ::-1].copy() for name, values in visits(variant, 4, 6).items()},
    )
    places = ([0, 1, 2], [3, 4, 5], [0, 2, 5])
    for row, real in enumerate(places):
        batch["mask"][row], batch["months"][row] = 0, np.nan
        for name, values in eye.items():
            batch[name][row, real] = values[0]
    batch["months"][3].sort()
    alone, padded = (model_of(variant)(inputs).numpy() for inputs in (eye, batch))
    assert np.isfinite(padded).all()
    for row, real in enumerate(places):
        np.testing.assert_allclose(padded[row, real], alone[0], atol=1e-5)


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"change"}))
def test_embedding_photographs_apart_gives_the_whole_models_output(variant):
    model, inputs = model_of(variant), visits(variant, 1, 3)
    whole = model(inputs)
    inputs["features"] = image_encoder_of(model)(inputs.pop("images")[0]).numpy()[None]
    np.testing.assert_allclose(from_features(model)(inputs), whole, atol=1e-5)


@pytest.mark.parametrize("variant", ["deep-cnn", "photograph-regression"])
def test_a_single_image_model_forecasts_from_the_latest_photograph(variant):
    inputs = visits(variant, 1, 3)
    inputs["images"][0, 2] = 0
    first, second, third = model_of(variant)(inputs).numpy()[0]
    assert first != second == third


def test_the_label_carried_forward_is_the_latest_known():
    inputs = visits("carry-forward", 1, 6) | {"labels": np.array([[-1, 1, -1, 0, -1, 1]], "float32")}
    assert model_of("carry-forward")(inputs).numpy().tolist() == [[0, 1, 1, 0, 0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "millions"),
    # DeiT-S has 22 M, and Xception and MobileNet without their heads have 20.9 M and 3.2 M.
    [("mil-vt", 21.8), ("cog-net", 20.9 + 0.5), ("cabnet", 3.2 + 2 * 1024**2 / 1e6)],
)
def test_the_paper_size_is_the_published_backbones(model, millions):
    assert build_from(resolve(model, "paper")).count_params() / 1e6 == pytest.approx(millions, rel=0.02)


@pytest.mark.parametrize("model", BASELINES)
def test_every_preset_is_valid_and_reads_back(model):
    for preset in ("default", "paper", "small", "tumor-cifar"):
        settings = resolve(model, preset)
        assert validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("cabnet", {"image_encoder": "resnet18"}, "cabnet takes the image_encoder own"),
        ("cabnet", {"covariates": "iop"}, "reads no covariates"),
        ("deepgf", {"use_labels": True}, "reads no labels"),
        ("deepgf", {"view": "polar"}, "draws its own polar image"),
        ("transformer", {"time_encoding": True}, "use glim"),
        ("glim", {"cnn_width": 0}, "only where the image encoder is change"),
        ("glim", {"target_visit": 5}, "between 2 and clip_visits"),
        ("glim", {"target_replication": True, "clip_visits": 6, "target_visit": 5}, "no target_visit"),
        ("c-glim", {"target_replication": True}, "forecasts of the next visit"),
        ("glim-survival", {"target_replication": True}, "forecasts of the next visit"),
    ],
)
def test_a_setting_that_a_model_cannot_honour_is_refused(model, settings, message):
    with pytest.raises(InputError, match=message):
        resolve(model, "small", **settings)
