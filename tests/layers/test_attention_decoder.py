import numpy as np
import pytest
from scipy.special import softmax

from retinacast.layers.attention_decoder import AttentionDecoder
from retinacast.layers.caption_embedding import TokensToWords

VOCABULARY, PLACES, WIDTH = 8, 6, 4
RNG = np.random.default_rng(0)
# 10 is a word that the vocabulary lacks, at place 2. The first row has word 5 twice.
SOURCES = {
    "keyword_words": np.array([[1, 5, 10, 5], [1, 6, 0, 0]], "int32"),
    "required": np.array([[0, 1, 1, 0], [0, 1, 0, 0]], "float32"),
    "keywords": RNG.normal(size=(2, 4, WIDTH)).astype("float32"),
    "image": RNG.normal(size=(2, WIDTH)).astype("float32"),
    "regions": RNG.normal(size=(2, 3, WIDTH)).astype("float32"),
}
WORDS = np.array([[1, 4, 5, 10], [1, 6, 7, 4]], "int32")


@pytest.fixture(scope="module")
def decoder():
    layer = AttentionDecoder(VOCABULARY, PLACES, WIDTH, units=5)
    layer(SOURCES, WORDS)
    layer.set_weights([RNG.normal(0, 0.7, weight.shape) for weight in layer.get_weights()])
    return layer


def test_a_words_probability_is_the_sum_of_writing_it_and_copying_it_from_each_place(decoder):
    output, copying = RNG.normal(size=(2, 1, 1, WIDTH)).astype("float32")
    keyword_words = SOURCES["keyword_words"][:1]
    logits, boosts = (np.array(part[0, 0]) for part in decoder._logits(output, copying, keyword_words))
    np.add.at(logits, keyword_words[0], boosts)

    writing = decoder.word_vectors.numpy() @ output[0, 0] + decoder.word_bias.numpy()
    shares = softmax([*writing, *copying[0, 0]])
    expected = np.pad(shares[:VOCABULARY], (0, PLACES))
    np.add.at(expected, keyword_words[0], shares[VOCABULARY:])
    np.testing.assert_allclose(softmax(logits), expected, atol=1e-5)


def test_only_a_rows_own_new_words_can_be_written(decoder):
    beyond = softmax(decoder(SOURCES, WORDS), axis=-1)[..., VOCABULARY:]
    assert np.argwhere(beyond.max(axis=1) > 1e-20).tolist() == [[0, 2]]


def test_no_later_word_changes_an_earlier_words_logits(decoder):
    before, after = (decoder(SOURCES, words).numpy() for words in (WORDS, np.where([0, 0, 1, 1], 6, WORDS)))
    np.testing.assert_allclose(after[:, :2], before[:, :2], atol=1e-4)
    assert np.abs(after[:, 2] - before[:, 2]).max() > 0.1


def test_padding_the_keywords_changes_nothing(decoder):
    alone = {
        name: part[1:, :2] if part.shape[1] == 4 and name != "image" else part[1:]
        for name, part in SOURCES.items()
    }
    np.testing.assert_allclose(decoder(alone, WORDS[1:]), decoder(SOURCES, WORDS)[1:], atol=1e-4)


def test_a_word_is_the_mean_of_its_tokens():
    states = np.arange(5, dtype="float32").reshape(1, 5, 1) + 1
    words = TokensToWords()(states, np.array([[0, 1, 1, 2, 0]]), np.array([[1, 4, 5, 0]]))
    assert words.numpy().ravel().tolist() == [0, 2.5, 4, 0]
