import itertools

import numpy as np
import pytest
from scipy.special import log_softmax

from retinacast.data.text.words import END, PADDING, START, UNKNOWN
from retinacast.losses import CaptionCrossentropy
from retinacast.models.captioner import build_captioner, from_frozen_features, part_of
from retinacast.models.decoding import BiLSTMSteps, beam_search
from retinacast.settings import resolve

VOCABULARY, MAX_WORDS, ROWS = 7, 4, 12
BANNED = [PADDING, START, UNKNOWN]
KEYWORDS = {
    "token_ids": np.random.default_rng(0).integers(4, 20, (ROWS, 4)).astype("int32"),
    "mask": np.ones((ROWS, 4), "float32"),
}


@pytest.fixture(scope="module")
def model():
    sizes = {"reinforcement": (8,), "word_width": 4, "forward_units": 6, "backward_units": 6}
    settings = resolve("captioner", "small", image_encoder="none", keyword_encoder="bag-of-words", **sizes)
    model = build_captioner(settings, VOCABULARY, 20)
    rng = np.random.default_rng(3)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 1, weight.shape))
    return model


@pytest.fixture(scope="module")
def search(model):
    steps, features = BiLSTMSteps(model), part_of(model, "keyword_encoder")(KEYWORDS).numpy()

    def search(beams, rows=slice(None)):
        state = steps.start({"keyword_features": features[rows]})
        found = beam_search(
            steps, state, start=START, end=END, beams=beams, max_words=MAX_WORDS, banned=BANNED
        )
        return [candidates[0] for candidates in found]

    return search


def log_probabilities(model, words, rows=slice(None)):
    inputs = {name: array[rows] for name, array in KEYWORDS.items()}
    return log_softmax(model(inputs | {"words": np.asarray(words, "int32")}).numpy(), axis=-1)


def test_no_later_word_changes_an_earlier_words_probabilities(model):
    words = np.random.default_rng(0).integers(4, VOCABULARY, (ROWS, 6))
    before = log_probabilities(model, words)
    for place in range(1, 6):
        changed = words.copy()
        changed[:, place:] = 4 + (words[:, place:] % 3)
        after = log_probabilities(model, changed)
        np.testing.assert_allclose(after[:, :place], before[:, :place], atol=1e-5)
        assert np.abs(after[:, place] - before[:, place]).max() > 0.1


def test_training_on_whole_captions_equals_one_example_for_each_prefix(model):
    sentences = np.array([[START, 4, 6, 5, END], [START, 5, END, 0, 0]], "int32")
    features = part_of(model, "keyword_encoder")(KEYWORDS).numpy()[:2]
    words = np.where(sentences[:, 1:] > 0, sentences[:, :-1], 0)
    logits = from_frozen_features(model)({"keyword_features": features, "words": words})
    terms = -CaptionCrossentropy(reduction=None)(sentences[:, 1:], logits, words > 0)
    expected = np.zeros(words.shape)
    for row, last in np.argwhere(words):
        alone = log_probabilities(model, sentences[[row], : last + 1], [row])
        expected[row, last] = alone[0, -1, sentences[row, last + 1]]
    np.testing.assert_allclose(terms, expected, atol=1e-5)


def test_one_beam_is_greedy(model, search):
    words = np.full((ROWS, 1), START)
    for place in range(MAX_WORDS):
        scores = log_probabilities(model, words)[:, -1]
        scores[:, BANNED + [END] * (place == 0)] = -np.inf
        words = np.column_stack([words, scores.argmax(axis=1)])
    greedy = [tuple(itertools.takewhile(lambda word: word != END, row[1:])) for row in words.tolist()]
    assert [found.words for found in search(1)] == greedy
    assert len(set(greedy)) > 2


def test_a_wide_beam_finds_the_best_of_all_sequences(model, search):
    captions = [c for n in range(1, MAX_WORDS + 1) for c in itertools.product(range(4, VOCABULARY), repeat=n)]
    table = np.array([[START, *caption, END, *[0] * (MAX_WORDS - len(caption))] for caption in captions])
    sentences = np.tile(table, (ROWS, 1))
    scores = log_probabilities(model, sentences[:, :-1], np.repeat(np.arange(ROWS), len(captions)))
    terms = np.take_along_axis(scores, sentences[:, 1:, None], axis=2)[..., 0] * (sentences[:, 1:] > 0)
    totals = terms.sum(axis=1).reshape(ROWS, -1)

    wide = search(200)
    assert [found.words for found in wide] == [captions[best] for best in totals.argmax(axis=1)]
    np.testing.assert_allclose([found.log_probability for found in wide], totals.max(axis=1), atol=1e-4)
    assert [found.words for found in wide] != [found.words for found in search(1)]


def test_a_caption_is_the_same_alone_or_in_a_batch(search):
    assert [search(3, [row])[0].words for row in range(ROWS)] == [found.words for found in search(3)]
