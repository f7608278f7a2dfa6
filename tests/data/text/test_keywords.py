import pytest

from retinacast.data.text.glove import read_glove
from retinacast.data.text.keywords import KeywordTokenizer
from retinacast.data.text.vocabulary import START, Vocabulary
from retinacast.errors import InputError


def test_keywords_follow_a_start_token_without_unknown_words_or_punctuation():
    tokenizer = KeywordTokenizer(Vocabulary(["age", "related", "drusen"]), "clinical", max_tokens=2)
    batch = tokenizer.batch(["Age-related drusen", "zebra, DRUSEN", ""])
    assert batch["token_ids"].tolist() == [[START, 4, 5], [START, 6, 0], [START, 0, 0]]
    assert batch["mask"].sum(axis=1).tolist() == [3, 2, 1]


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
