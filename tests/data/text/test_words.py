import pytest

from retinacast.data.text.words import as_sentence, join_characters, join_words, split_words, tidy


def test_text_without_spaces_is_split_by_character_and_numbers_stay_whole():
    text = tidy("杯盘比约0.7，OCT正常。")
    assert split_words(text, "clinical", by_character=True) == [*"杯盘比约", "0.7", ",", "OCT", *"正常"]
    assert split_words(text, "letters", by_character=True) == [*"杯盘比约", "OCT", *"正常"]


@pytest.mark.parametrize(
    "text",
    [
        "左眼杯盘比约0.7，黄斑未见出血。OCT正常。",
        "視神経乳頭のカップは0.6です。",
        "ขั้วประสาทตาซีด.",
        "Pale disc, C/D 0.7. No drusen.",
        "시신경 유두 창백.",
    ],
)
def test_a_sentence_comes_back_as_it_was_written(text):
    words = split_words(tidy(text), "clinical", by_character=True)
    assert join_characters(as_sentence(join_words(words))) == text
