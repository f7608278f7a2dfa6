"""On a model in which each word depends on the last alone."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from scipy.special import log_softmax

from retinacast.data.text.words import END, PADDING, START, UNKNOWN
from retinacast.models.decoding import Rules, agreement, beam_search, by_consensus, sample_captions

COMMA, WORDS = 5, 10


def search(after, rules=None, **how):
    how = {"beams": 3, "max_words": 12, "banned": (PADDING, START, UNKNOWN)} | how
    return beam_search(
        lambda latest, state: (after[latest], state),
        [np.zeros(1)],
        rules and [rules],
        start=START,
        end=END,
        **how,
    )[0]


def random_model(seed):
    return log_softmax(np.random.default_rng(seed).normal(0, 2, (WORDS, WORDS)), axis=1)


def holds(words, phrase):
    return any(words[n : n + len(phrase)] == phrase for n in range(len(words)))


@given(
    st.integers(0, 999),
    st.lists(st.lists(st.integers(6, 9), min_size=1, max_size=3).map(tuple), max_size=3),
    st.integers(1, 4),
    st.sampled_from([0, 8]),
)
def test_every_candidate_holds_every_required_phrase_and_has_its_own_probability(
    seed, phrases, beams, enough
):
    after, rules = random_model(seed), Rules(tuple(phrases), range(WORDS))
    candidates = search(after, rules, beams=beams, enough_words=enough)
    assert candidates
    for found in candidates:
        assert all(holds(found.words, phrase) for phrase in phrases)
        path = (START, *found.words, *[END] * found.ended)
        assert found.log_probability == pytest.approx(sum(after[pair] for pair in itertools.pairwise(path)))


@given(st.integers(0, 999))
def test_a_required_phrase_follows_an_opener_and_its_reserved_words_stand_nowhere_else(seed):
    for found in search(random_model(seed), Rules(((7, 8),), openers=[COMMA], reserved=[7, 8])):
        assert holds((COMMA, *found.words), (COMMA, 7, 8))
        assert found.words.count(7) == found.words.count(8) == 1


def test_a_phrase_too_long_for_the_caption_leaves_it_unfinished():
    (found,) = search(random_model(0), Rules(((6, 7, 8),)), max_words=2)
    assert (found.words, found.ended) == ((6, 7), False)


def test_wider_beams_do_not_shorten_the_consensus_as_they_do_the_likeliest():
    """One caption in twenty is a single word. The rest have twenty, each in one of two spellings."""
    after = np.full((45, 45), -np.inf)
    after[START, 4:6], after[START, 44], after[42:, END] = np.log(0.475), np.log(0.05), 0
    for word in range(4, 42, 2):
        after[word : word + 2, word + 2 : word + 4] = np.log(0.5)
    (samples,) = sample_captions(
        lambda latest, state: (after[latest], state),
        [np.zeros(1)],
        start=START,
        end=END,
        samples=40,
        max_words=30,
    )
    assert samples.count((44,)) == 2

    def lengths(beams):
        found = search(after, beams=beams, max_words=30, enough_words=20)
        return len(found[0].words), len(by_consensus(found, samples, np.ones(45))[0].words)

    assert [lengths(1), lengths(5)] == [(20, 20), (1, 20)]


def test_agreement_is_cider_where_all_words_are_as_rare():
    candidates, sample = [(4, 5, 6, 7), (9, 4, 5, 8, 10, 11, 12, 13, 14), (15,)], (4, 5, 6, 7, 8)
    rarity = np.r_[np.ones(16), np.nan]
    references = {0: [" ".join(map(str, sample))], 1: ["other"]}
    texts = [{0: [" ".join(map(str, words))], 1: ["else"]} for words in candidates]
    expected = [Cider().compute_score(references, each)[1][0] / 10 for each in texts]
    np.testing.assert_allclose(
        agreement(candidates, [(*sample[:2], 16, *sample[2:])], rarity), expected, atol=1e-5
    )


@pytest.mark.parametrize(("chance", "word"), [(0.85, 4), (0.95, UNKNOWN)])
def test_the_unknown_word_is_written_only_where_the_model_is_nearly_sure_of_it(chance, word):
    after = np.full((6, 6), -np.inf)
    after[START, 3:], after[3:, END] = np.log([chance, 0.6 * (1 - chance), 0.4 * (1 - chance)]), 0
    assert search(after, banned=(), only_if_likely=(UNKNOWN,))[0].words == (word,)


@pytest.mark.parametrize(
    ("no_repeat_words", "words", "ended"), [(0, (4, 5, 4, 5, 4, 5), False), (2, (4, 5, 4), True)]
)
def test_a_model_that_loops_is_cut_off_or_kept_from_repeating(no_repeat_words, words, ended):
    after = np.full((6, 6), -20.0)
    after[:, END] = -5
    after[START, 4] = after[4, 5] = after[5, 4] = -0.1
    (found,) = search(after, beams=1, max_words=6, no_repeat_words=no_repeat_words)
    assert (found.words, found.ended) == (words, ended)
