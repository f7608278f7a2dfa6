"""Every layer of the forecaster builds, runs on any number of visits, saves and reloads."""

import keras
import numpy as np
import pytest

from retinacast.layers import (
    DecoderBlock,
    EncoderBlock,
    MultiScaleEmbedding,
    TimePositionalEncoding,
    TimeSensitiveAttention,
)
from retinacast.layers.covariates import CovariateEmbedding, CovariateShortcut
from retinacast.layers.hazard import CumulativeRisk
from retinacast.layers.time_condition import EachPass, TimeCondition
from retinacast.layers.visit_embedding import EachPhotograph, LabelEmbedding, PrincipalComponents

STATES, EACH = (None, 8), (None,)
ATTENTION = {"initial_a": 0.3, "initial_b": 0.1, "delta_months": 0.5, "causal": False, "score_scale": "head"}
CASES = {
    "encoding": (lambda: TimePositionalEncoding(8), [EACH]),
    "attention": (lambda: TimeSensitiveAttention(8, 2, **ATTENTION), [STATES, STATES, EACH, EACH]),
    "encoder": (lambda: EncoderBlock(8, 2, 16, 0.1, ATTENTION), [STATES, EACH, EACH]),
    "decoder": (lambda: DecoderBlock(8, 2, 16, 0.1, ATTENTION), [STATES, STATES, EACH, EACH]),
    "images": (lambda: EachPhotograph(MultiScaleEmbedding(2, 5)), [(None, 32, 32, 3), EACH]),
    "labels": (lambda: LabelEmbedding(4, learned=True), [EACH, EACH]),
    "covariates": (lambda: CovariateEmbedding(4), [STATES]),
    "shortcut": (CovariateShortcut, [STATES, EACH, EACH]),
    "hazard": (lambda: CumulativeRisk([0.5, 2]), [(None, 1), (None, 2), (None, 3)]),
    "passes": (EachPass, [STATES, EACH, (None, 2)]),
    "components": (lambda: PrincipalComponents(3), [STATES]),
    "condition": (lambda: TimeCondition("log"), [STATES, STATES, EACH, EACH, (None, 2)]),
}


@pytest.mark.parametrize(("make", "shapes"), CASES.values(), ids=CASES)
def test_a_reloaded_layer_gives_the_same_output(make, shapes, tmp_path):
    rng = np.random.default_rng(0)
    inputs = [keras.Input(shape) for shape in shapes]
    model = keras.Model(inputs, make()(*inputs))
    model.set_weights([weight + rng.uniform(0, 0.1, weight.shape) for weight in model.get_weights()])
    model.save(tmp_path / "layer.keras")
    reloaded = keras.saving.load_model(tmp_path / "layer.keras")
    for visits in (1, 5):
        values = [rng.uniform(0.1, 1, (2, visits, *shape[1:])).astype("float32") for shape in shapes]
        for ours, theirs in zip(*(keras.tree.flatten(m(values)) for m in (model, reloaded)), strict=True):
            np.testing.assert_array_equal(ours, theirs)
