"""Every layer builds, runs on any length, saves and reloads, and every docstring's example runs."""

import doctest
import importlib
import pkgutil
from functools import cache

import keras
import numpy as np
import pytest

import retinacast.layers
import retinacast.losses
import retinacast.models
from retinacast.layers import (
    DecoderBlock,
    EachPhotograph,
    EncoderBlock,
    MultiScaleEmbedding,
    TimePositionalEncoding,
    TimeSensitiveAttention,
    baseline_parts,
    caption_embedding,
    visit_order,
)
from retinacast.layers.attention_decoder import AttentionDecoder
from retinacast.layers.attention_maps import AttentionMap, GuidedClassifier
from retinacast.layers.base import all_layers
from retinacast.layers.change_embedding import ChangeEmbedding
from retinacast.layers.covariates import CovariateEmbedding, CovariateShortcut, CovariateTrends
from retinacast.layers.gpt2 import GPT2Block, GPT2Embedding
from retinacast.layers.hazard import CumulativeRisk
from retinacast.layers.image_embedding import MultiScaleMap
from retinacast.layers.prefix_bilstm import PrefixBiLSTM
from retinacast.layers.time_condition import CollectPasses, EachPass, TimeCondition
from retinacast.layers.time_encoding import ElapsedMonths, VisitIndex
from retinacast.layers.time_lstm import ConvolutionalDistancedLSTM, DistancedLSTM, OverVisits
from retinacast.layers.trend import WithTrends
from retinacast.layers.visit_embedding import LabelEmbedding, PrincipalComponents
from retinacast.layers.vit import PatchTokens, VisionTransformerBlock

# Shapes without the batch, in which None is any length. NUMBERS are those of words, and so integers.
STATES, EACH, HORIZONS, MAP, NUMBERS = (None, 8), (None,), (None, 2), (4, 4, 3), "numbers"
PICTURE, PICTURES = (16, 16, 3), (None, 16, 16, 3)
ATTENTION = {"initial_a": 0.3, "initial_b": 0.1, "delta_months": 0.5, "causal": False, "score_scale": "head"}
CASES = {
    "encoding": (lambda: TimePositionalEncoding(8), [EACH]),
    "elapsed months": (ElapsedMonths, [EACH, EACH]),
    "visit index": (VisitIndex, [EACH]),
    "attention": (lambda: TimeSensitiveAttention(8, 2, **ATTENTION), [STATES, STATES, EACH, EACH]),
    "encoder": (lambda: EncoderBlock(8, 2, 16, 0.1, ATTENTION), [STATES, EACH, EACH]),
    "decoder": (lambda: DecoderBlock(8, 2, 16, 0.1, ATTENTION), [STATES, STATES, EACH, EACH]),
    "images": (lambda: EachPhotograph(MultiScaleEmbedding(2, 5, blocks=1, stem_stride=2)), [PICTURES, EACH]),
    "change": (lambda: ChangeEmbedding(4, cnn_width=0, places=2), [PICTURES, EACH, EACH]),
    "labels": (lambda: LabelEmbedding(4, learned=True), [EACH, EACH]),
    "covariates": (lambda: CovariateEmbedding(4), [STATES]),
    "shortcut": (CovariateShortcut, [HORIZONS, EACH, EACH]),
    "covariate trends": (CovariateTrends, [HORIZONS, EACH, EACH]),
    "feature trends": (WithTrends, [STATES, EACH]),
    "components": (lambda: PrincipalComponents(3), [STATES]),
    "hazard": (lambda: CumulativeRisk((0.5, 2)), [(None, 1), (None, 2), (None, 3)]),
    "condition": (lambda: TimeCondition("log"), [STATES, STATES, EACH, EACH, HORIZONS]),
    "each pass": (EachPass, [STATES, EACH, HORIZONS]),
    "collect passes": (
        lambda: lambda risks, *asked: CollectPasses()(EachPass()(risks, *asked), *asked),
        [EACH, EACH, HORIZONS],
    ),
    "latest photograph": (visit_order.LatestPhotograph, [STATES]),
    "latest label": (visit_order.LatestLabel, [EACH, EACH]),
    "visit times": (visit_order.VisitTimes, [EACH, EACH]),
    "ignoring": (visit_order.Ignoring, [EACH, EACH]),
    "deepgf": (lambda: OverVisits("variable-interval", 2, 0.5), [STATES, EACH, EACH]),
    "tlstm": (lambda: OverVisits("time-modulated", 2, 0.5), [STATES, EACH, EACH]),
    "dlstm": (lambda: DistancedLSTM(2, 0.5), [STATES, EACH, EACH]),
    "convolutional dlstm": (lambda: ConvolutionalDistancedLSTM(2, 0.5), [(None, 16 * 16 * 3), EACH, EACH]),
    "attention map": (lambda: AttentionMap(2, 1), [PICTURE]),
    "guided classifier": (lambda: GuidedClassifier(2, 4), [PICTURE, (16, 16, 1)]),
    "response normalisation": (baseline_parts.ResponseNormalization, [MAP]),
    "instance pooling": (lambda: baseline_parts.InstancePooling(4), [(5, 8)]),
    "two heads": (lambda: baseline_parts.TwoHeads(3), [STATES]),
    "global attention": (baseline_parts.GlobalAttention, [MAP]),
    "category attention": (lambda: baseline_parts.CategoryAttention(3, 2), [MAP]),
    "polar": (baseline_parts.PolarTransform, [MAP]),
    "patches": (lambda: PatchTokens(registers=2), [MAP]),
    "vit block": (lambda: VisionTransformerBlock(2, mlp_width=6, swiglu=True, epsilon=0.1), [(5, 8)]),
    "gpt2 embedding": (lambda: GPT2Embedding(9, 5, 4), [NUMBERS, EACH]),
    "gpt2 block": (lambda: GPT2Block(2, epsilon=0.1), [STATES, EACH]),
    "keyword mean": (caption_embedding.KeywordMean, [STATES, EACH]),
    "bag of words": (lambda: caption_embedding.BagOfWords(9), [NUMBERS, EACH]),
    "tokens to words": (caption_embedding.TokensToWords, [STATES, NUMBERS, NUMBERS]),
    "feature scaling": (caption_embedding.FeatureScaling, [(8,)]),
    "regions": (lambda: caption_embedding.RegionEmbedding(4), [(5, 8)]),
    "multi-scale map": (lambda: MultiScaleMap(2, 4), [PICTURE]),
    "bilstm": (lambda: PrefixBiLSTM(9, 4, 3, 2), [(8,), NUMBERS]),
    "attention decoder": (
        lambda: (
            lambda keywords, required, words: AttentionDecoder(9, 5, 4, 4)(
                {"keyword_words": keywords, "required": required}, words
            )
        ),
        [NUMBERS, EACH, NUMBERS],
    ),
}
MODULES = [
    importlib.import_module(f"retinacast.layers.{module.name}")
    for module in pkgutil.iter_modules(retinacast.layers.__path__)
]
PUBLIC = [getattr(own, name) for own in (retinacast.layers, retinacast.losses) for name in own.__all__]


@cache
def model_of(case):
    make, shapes = CASES[case]
    inputs = [keras.Input(EACH, dtype="int32") if own == NUMBERS else keras.Input(own) for own in shapes]
    return keras.Model(inputs, make()(*inputs))


@pytest.mark.filterwarnings("ignore:You are using a softmax over axis")
@pytest.mark.parametrize("case", CASES)
def test_a_reloaded_layer_gives_the_same_output(case, tmp_path):
    model, rng = model_of(case), np.random.default_rng(0)
    model.set_weights([weight + rng.uniform(0, 0.1, weight.shape) for weight in model.get_weights()])
    model.save(tmp_path / "layer.keras")
    reloaded = keras.saving.load_model(tmp_path / "layer.keras")
    for length in (1, 5) if any(None in each.shape[1:] for each in model.inputs) else (1,):
        sizes = [(2, *(size or length for size in each.shape[1:])) for each in model.inputs]
        values = [
            rng.integers(1, 5, size) if each.dtype == "int32" else rng.uniform(0.1, 1, size)
            for each, size in zip(model.inputs, sizes, strict=True)
        ]
        outputs = (keras.tree.flatten(own(values)) for own in (model, reloaded))
        for ours, theirs, declared in zip(*outputs, model.outputs, strict=True):
            assert np.isfinite(ours).all() and ours.shape.is_compatible_with(declared.shape)
            np.testing.assert_array_equal(ours, theirs)


def test_every_layer_is_among_the_cases():
    classes = {value for module in MODULES for value in vars(module).values() if isinstance(value, type)}
    registered = classes & set(keras.saving.get_custom_objects().values())
    assert len(registered) > 40
    assert registered <= {type(layer) for case in CASES for layer in all_layers(model_of(case))}


@pytest.mark.parametrize("public", [*PUBLIC, retinacast.models.SequenceModel])
def test_a_public_class_has_its_arguments_and_an_example(public):
    assert "Args:" in public.__doc__ and ">>>" in public.__doc__


def test_the_docstrings_examples_run():
    results = [doctest.testmod(module) for module in (*MODULES, retinacast.losses, retinacast.models.base)]
    assert sum(each.attempted for each in results) > len(PUBLIC)
    assert not any(each.failed for each in results)
