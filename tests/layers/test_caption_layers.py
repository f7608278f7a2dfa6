import keras
import numpy as np
import pytest

from retinacast.layers.caption_embedding import BagOfWords, FeatureScaling, KeywordMean
from retinacast.layers.gpt2 import GPT2Block, GPT2Embedding, MaskedSelfAttention
from retinacast.layers.prefix_bilstm import PrefixBiLSTM

WORDS = np.array([[1, 5, 6, 4, 5], [1, 4, 0, 0, 0], [1, 6, 6, 0, 0]], "int32")
MASK = (WORDS > 0).astype("float32")
STATES = np.random.default_rng(0).normal(size=(3, 5, 4)).astype("float32")
CONTEXT = STATES[:, 0]
CASES = {
    "embedding": (lambda: GPT2Embedding(7, 9, 4), [WORDS, MASK]),
    "attention": (lambda: MaskedSelfAttention(2), [STATES, MASK]),
    "block": (lambda: GPT2Block(2, epsilon=0.1), [STATES, MASK]),
    "mean": (KeywordMean, [STATES, MASK]),
    "bag": (lambda: BagOfWords(7), [WORDS, MASK]),
    "scaling": (FeatureScaling, [CONTEXT]),
    "decoder": (lambda: PrefixBiLSTM(7, 3, 4, 2), [CONTEXT, WORDS]),
}


def randomised(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.7, weight.shape) for weight in model.get_weights()])
    return model


@pytest.mark.parametrize(("make", "values"), CASES.values(), ids=CASES)
def test_a_reloaded_layer_gives_the_same_output(make, values, tmp_path):
    inputs = [keras.Input(value.shape[1:], dtype=value.dtype.name) for value in values]
    model = randomised(keras.Model(inputs, make()(*inputs)))
    model.save(tmp_path / "layer.keras")
    assert model(values).shape[1:] == model.output.shape[1:]
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "layer.keras")(values), model(values))


def test_shared_prefixes_equal_a_plain_bilstm_on_each_prefix():
    layer = PrefixBiLSTM(7, 3, 4, 4)
    layer(CONTEXT, WORDS)
    shared = randomised(layer)(CONTEXT, WORDS).numpy()

    plain = keras.layers.Bidirectional(keras.layers.LSTM(4))
    plain.build((None, None, 4 + 3))
    kernels = np.split(np.vstack([layer.context_gates.kernel, layer.word_gates.kernel]), 2, axis=1)
    biases = [bias + np.repeat([0, 1, 0, 0], 4) for bias in np.split(layer.context_gates.bias.numpy(), 2)]
    cells = (layer.forward_pass.cell, layer.backward_cell)
    for lstm, kernel, cell, bias in zip(
        (plain.forward_layer, plain.backward_layer), kernels, cells, biases, strict=True
    ):
        lstm.set_weights([kernel, cell.recurrent_kernel.numpy(), bias])

    vectors = layer.embedding.embeddings.numpy()
    for row, last in np.argwhere(WORDS):
        steps = np.hstack([np.tile(CONTEXT[row], (last + 1, 1)), vectors[WORDS[row, : last + 1]]])  # Eq. 11
        np.testing.assert_allclose(shared[row, last], plain(steps[None])[0], atol=1e-5)


def test_pooling_leaves_out_the_start_token_and_padding():
    np.testing.assert_allclose(KeywordMean()(STATES, MASK)[2], STATES[2, 1:3].mean(axis=0), atol=1e-6)
    assert not KeywordMean()(STATES[:, :1], MASK[:, :1]).numpy().any()
    assert BagOfWords(7)(WORDS, MASK).numpy().tolist()[::2] == [[0, 0, 0, 0, 1, 2, 1], [0, 0, 0, 0, 0, 0, 2]]


def test_scaling_ignores_absent_rows_and_keeps_them_absent():
    features = np.array([[1, 10], [3, 14], [0, 0]], "float32")
    layer = FeatureScaling()
    layer.build(features.shape)
    layer.adapt(features)
    np.testing.assert_allclose(layer(features), [[-1, -1], [1, 1], [0, 0]])
