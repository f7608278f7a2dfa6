"""Attention and Grad-CAM, on untrained models."""

import numpy as np
import pytest

from retinacast.data.clips import Question, cut
from retinacast.data.sources import read_visits
from retinacast.forecasting.explanation import Explainer
from retinacast.forecasting.forecaster import Forecaster
from retinacast.models.registry import build_from
from retinacast.models.visits import image_encoder_of
from retinacast.settings import resolve
from tests.cohorts import UNCALIBRATED

ENCODERS = {
    "multiscale": ("c-glim", "small", {"image_size": 192, "cnn_width": 2, "d_model": 8}),
    "resnet18": ("glim", "default", {"image_encoder": "resnet18", "image_size": 64, "d_model": 8}),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ENCODERS)
def test_grad_cam_weighs_each_channel_by_its_effect_on_the_logit(small_cohort, encoder):
    """Features are the mean of the last map, so a channel's weight can be found by finite differences."""
    model, preset, overrides = ENCODERS[encoder]
    settings = resolve(model, preset, **overrides)
    forecaster = Forecaster(build_from(settings, pretrained=False), settings, UNCALIBRATED)
    clip = cut(read_visits(small_cohort).records[0], settings, end=3)
    if settings.pretrained_encoder:  # These start near zero, where float32 would blur the differences.
        for kernel in (forecaster.model.get_layer(name).kernel for name in ("feature_projection", "logit")):
            kernel.assign(kernel * 100)
    inputs = forecaster.inputs([Question(clip, clip.shown[-1], 12)])
    count = inputs["features"].shape[-1]
    step = 0.002 * np.abs(inputs["features"]).max()
    nudged = {name: np.repeat(values, 2 * count, axis=0) for name, values in inputs.items()}
    nudged["features"][:, -1] += step * np.vstack([np.eye(count), -np.eye(count)])
    risks = forecaster.sequence_model(nudged).numpy().astype("float64")[:, -1].reshape(2, count)
    weights = -np.diff(np.log(risks / (1 - risks)), axis=0)[0]

    network = image_encoder_of(forecaster.model)
    pixels = np.stack([forecaster.prepared([clip.eye])[clip.eye.visits[2].photograph].pixels()] * 2).astype(
        "float32"
    )
    if encoder == "multiscale":
        maps = network.feature_maps(pixels)[-1]
    else:
        maps = type(network)(network.input, network.get_layer("feature_map").output)(pixels)
    effects = maps.numpy()[0] @ weights

    explainer, logit = Explainer(forecaster, 12.0), forecaster.model.get_layer("logit")
    for sign in (1, -1):  # Whatever lowers the risk raises it once the logit is negated.
        expected = np.maximum(sign * effects, 0)
        np.testing.assert_allclose(explainer.grad_cam(clip), expected / (expected.max() or 1), atol=0.05)
        logit.kernel.assign(-logit.kernel)
    assert effects.any()
    cross_attention = forecaster.model.get_layer("decoder_1").cross_attention
    queries = cross_attention.w_q.numpy()
    cross_attention.w_q.assign(0 * queries)
    assert explainer.attention(clip) is None
    cross_attention.w_q.assign(1e4 * queries)
    attention = explainer.attention(clip)
    assert attention.shape == (3,)
    assert attention.sum() == pytest.approx(1)
