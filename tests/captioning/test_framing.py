import numpy as np
import pytest

from retinacast.captioning.framing import clashes, framed
from retinacast.data.text.frames import Frame
from retinacast.data.text.phrases import keyword_phrases
from retinacast.data.text.usage import Usage
from retinacast.data.text.vocabulary import Vocabulary
from retinacast.data.text.words import join_words, split_words
from retinacast.models.guided_search import caption_log_probabilities

SMALL_CUP = Frame(("it", "shows"), ("and", "a", "small", "cup"))
LARGE_DISC = Frame(("a", "large", "disc", "with"), ())
ROWS = [
    *[("drusen", "It shows many soft drusen at the macula and a small cup")] * 12,
    *[("drusen", "A large disc with a few drusen")] * 4,
    *[("drusen", "It shows drusen and pigment")] * 4,
    *[("retinal tear", "It shows a tear and a small cup")] * 18,
    ("retinal tear", "A large disc with a tear"),
    ("retinal tear", "A small disc with a tear"),
]


def usage_of(rows):
    texts = [split_words(text, "clinical") for _, text in rows]
    vocabulary = Vocabulary(sorted({word.lower() for text in texts for word in text}))
    return Usage.count(texts, [keyword_phrases(keywords, "clinical") for keywords, _ in rows], vocabulary)


def test_frames_recur_and_keep_nothing_of_their_finding():
    usage = usage_of(ROWS)
    assert usage.frames == [Frame(), SMALL_CUP, LARGE_DISC]
    assert Usage.model_validate_json(usage.model_dump_json()) == usage


def test_there_are_no_frames_once_a_tenth_of_the_rows_have_a_rare_keyword():
    assert usage_of(ROWS + [("scar", "A scar")] * 4 + [("hole", "A hole")] * 5).frames
    assert not usage_of(ROWS + [("scar", "A scar")] * 4 + [("hole", "A hole")] * 4).frames


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ("retinal detachment", "it shows retinal detachment and a small cup"),
        ("no tear, hole, scar", "it shows hole, scar and a small cup. no tear"),
        ("no tear", "it shows no tear and a small cup"),
        ("deep cup, scar", "a large disc with deep cup and scar"),
        ("deep cup, pale disc", "deep cup and pale disc"),
        ("scar, r/o glaucoma", "it shows scar and a small cup. r/o glaucoma"),
        ("CNV?, C/D 0.7", "?CNV. C/D 0.7"),
    ],
)
def test_keywords_go_into_the_likeliest_frame_that_agrees_with_them(keywords, text):
    # The gap and the word after it are at -20, and count for nothing.
    scores = np.array(
        [[-20, -20, 0, 0, 0, 0, 0, 0], [-1, -1, -20, -20, 0, -1, 0, 0], [-1, -1, -1, -1, -20, -20, 0, 0]]
    )
    draft = framed([Frame(), SMALL_CUP, LARGE_DISC], scores, keyword_phrases(keywords, "clinical"))
    assert join_words(draft.words) == text
    assert draft.mean_log_probability == {"it": -0.5, "a": -1}.get(draft.words[0], -np.inf)


@pytest.mark.parametrize(
    ("draft", "keywords", "expected"),
    [
        ("Soft drusen and a small cup", "tear, no scar, small cup", False),
        ("The eye has soft drusen", "dry eye", False),
        ("Soft drusen and a small cup", "large cup", True),
        ("Soft drusen and a small cup", "no drusen", True),
        ("Normal fundus", "tear", True),
    ],
)
def test_a_keyword_is_not_added_to_a_draft_that_says_otherwise(draft, keywords, expected):
    assert clashes(split_words(draft, "clinical"), keyword_phrases(keywords, "clinical")) == expected


def test_a_caption_is_scored_up_to_its_end_and_no_further():
    def step(words, state):
        return np.log(state[0]), state

    state = [np.array([[0.1, 0.2, 0.3, 0.4], [0.1, 0.5, 0.2, 0.2]])]
    scores = caption_log_probabilities(step, state, [[2], [3, 2]], start=0, end=1)
    expected = [[[0.3, 0.2, 1], [0.4, 0.3, 0.2]], [[0.2, 0.5, 1], [0.2, 0.2, 0.5]]]
    np.testing.assert_allclose(np.exp(scores), expected)
