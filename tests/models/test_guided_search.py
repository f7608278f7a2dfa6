"""On a model in which each word depends on the last alone."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from scipy.special import log_softmax

from retinacast.data.text.vocabulary import END, PADDING, START, UNKNOWN
from retinacast.models.beam_search import beam_search
from retinacast.models.consensus import agreement
from retinacast.models.constraints import Constraints, Rules
from retinacast.models.guided_search import grid_beam_search, sample_captions

NO, COMMA, BLEED, WORDS = 4, 5, 6, 10
BANNED = (PADDING, START, UNKNOWN)


def chain(after):
    return lambda latest, state: (after[latest], state), [np.zeros(1)]


def search(after, rules, beams=3, max_words=12, enough_words=0):
    limits = {"max_words": max_words, "enough_words": enough_words, "banned": BANNED}
    constraints = Constraints([rules], len(after), END)
    return grid_beam_search(*chain(after), constraints, start=START, end=END, beams=beams, **limits)[0]


def random_model(seed):
    return log_softmax(np.random.default_rng(seed).normal(0, 2, (WORDS, WORDS)), axis=1)


def holds(words, phrase):
    return any(list(words[n : n + len(phrase)]) == list(phrase) for n in range(len(words)))


@given(
    st.integers(0, 999),
    st.lists(st.lists(st.integers(6, 9), min_size=1, max_size=3), max_size=3),
    st.integers(1, 4),
)
def test_every_candidate_holds_every_required_phrase_and_has_its_own_probability(seed, phrases, beams):
    after = random_model(seed)
    for found in search(after, Rules(phrases), beams):
        assert all(holds(found.words, phrase) for phrase in phrases)
        path = (START, *found.words, *[END] * found.ended)
        assert found.log_probability == pytest.approx(sum(after[pair] for pair in itertools.pairwise(path)))


@given(st.integers(0, 999))
def test_a_denied_word_stands_only_in_a_negation_that_is_a_clause_of_its_own(seed):
    for found in search(random_model(seed), Rules([[NO, BLEED], [7]], [BLEED], [NO], [COMMA], [COMMA])):
        clauses = [list(words) for _, words in itertools.groupby(found.words, COMMA.__eq__)]
        assert [NO, BLEED] in clauses
        assert all(NO in clause[: clause.index(BLEED)] for clause in clauses if BLEED in clause)
        assert any(7 in clause and NO not in clause[: clause.index(7)] for clause in clauses)


@given(st.integers(0, 999))
def test_a_required_phrase_stands_first_or_after_a_word_that_may_open_it(seed):
    for found in search(random_model(seed), Rules([[7, 8]], phrase_openers=[COMMA])):
        assert holds((COMMA, *found.words), (COMMA, 7, 8))


def test_a_phrase_too_long_for_the_caption_leaves_it_unfinished():
    (found,) = search(random_model(0), Rules([[6, 7, 8]]), max_words=2)
    assert (found.words, found.ended) == ((6, 7), False)


def test_wider_beams_do_not_shorten_the_consensus_as_they_do_the_likeliest():
    """One caption in twenty is a single word. The rest have twenty, each in one of two spellings."""
    after = np.full((45, 45), -np.inf)
    after[START, 4:6], after[START, 44], after[42:, END] = np.log(0.475), np.log(0.05), 0
    for word in range(4, 42, 2):
        after[word : word + 2, word + 2 : word + 4] = np.log(0.5)
    (samples,) = sample_captions(*chain(after), start=START, end=END, samples=40, max_words=30)
    assert samples.count((44,)) == 2

    def lengths(beams):
        (likeliest,) = beam_search(*chain(after), start=START, end=END, beams=beams, max_words=30)
        found = [each.words for each in search(after, Rules(), beams, 30, enough_words=20)]
        return len(likeliest.words), len(found[agreement(found, samples, np.ones(45)).argmax()])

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
