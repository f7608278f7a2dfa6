import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.text.glove import read_glove
from retinacast.data.text.keywords import parse_keywords
from retinacast.data.text.lexicon import KeywordLine, Lexicon, Usage
from retinacast.data.text.words import END, START, UNKNOWN, Vocabulary
from retinacast.errors import InputError
from retinacast.settings import resolve

WORDS = Vocabulary(["age", "related", "drusen", "+", "-", ","])


def lexicon(**settings):
    return Lexicon(WORDS, WORDS, WORDS, Usage(), resolve("captioner", "small", **settings))


@pytest.mark.parametrize(
    ("keywords", "tokens"),
    [
        ("Age-related drusen", (4, 5)),
        ("zebra, DRUSEN", (6,)),
        ("drusen +", (6, 7)),
        ("drusen -", (6, 8)),
        ("", ()),
    ],
)
def test_keywords_follow_a_start_token_without_unknown_words_or_punctuation(keywords, tokens):
    assert lexicon(max_keyword_tokens=2).line(parse_keywords(keywords)).token_ids == (START, *tokens)


@given(st.text("ab é青,;.-1", max_size=20))
def test_every_word_of_a_required_phrase_has_a_number_that_spells_it(text):
    keywords = parse_keywords(f"drusen {text}")
    line = lexicon(decoder="attention", max_keyword_tokens=6).line(keywords, keywords)
    assert len(line.words) == len(line.is_required) <= 7 and max(line.token_places) < len(line.words)
    for phrase in line.required:
        numbers = line.encode(phrase, WORDS)
        assert UNKNOWN not in numbers and tuple(line.decode(numbers, WORDS)) == phrase


def test_a_batch_shifts_words_and_gives_a_cut_description_no_end():
    pairs = [(KeywordLine(), text) for text in (["age"], ["age", "related", "drusen", "+"])]
    batch = CaptionExamples(pairs, lexicon(), max_words=3).batch([0, 1])
    assert batch.inputs["words"].tolist() == [[START, 4, 0], [START, 4, 5]]
    assert batch.targets.tolist() == [[4, END, 0], [4, 5, 6]]
    np.testing.assert_allclose(batch.weights, [[0.4, 0.4, 0], [0.4, 0.4, 0.4]])


def test_keywords_are_hidden_only_in_training():
    pairs = [(lexicon().line(parse_keywords("drusen")), ["drusen"])]
    examples = CaptionExamples(pairs, lexicon(), hide_keywords=0.25, repeats=2000)
    assert examples.batch(range(2000)).inputs["mask"][:, 1].all()
    shown = examples.batch(range(2000), np.random.default_rng(0)).inputs["mask"][:, 1]
    assert shown.mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_glove_gives_each_word_its_vector(header, tmp_path):
    (tmp_path / "glove.txt").write_text(f"{header}eye 1 2\n, 0 0\ndrusen -3 0.5\n")
    words, vectors = read_glove(tmp_path / "glove.txt")
    assert words.words == ("eye", "drusen")
    assert vectors[words.encode(["drusen", "zebra"])].tolist() == [[-3, 0.5], [0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "nlp.stanford.edu"),
        (b"", "holds no GloVe vectors"),
        (b"PK\x03\x04\xff\xfe", "not a text file"),
        (b"eye 1 2\nlens 1\n", "line 2: expected a word and 2 numbers"),
        (b"eye 1 nan\n", "line 1"),
    ],
)
def test_a_file_that_is_not_glove_is_refused(content, message, tmp_path):
    if content is not None:
        (tmp_path / "glove.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_glove(tmp_path / "glove.txt")
