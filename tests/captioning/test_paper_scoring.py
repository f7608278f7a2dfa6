"""The `paper` preset treats text as Section 4.2 of the paper does."""

from dataclasses import replace

import pandas as pd
import pytest

from retinacast.captioning.datasets import CaptionDatasets
from retinacast.captioning.evaluate import score
from retinacast.data.sources import read_captions
from retinacast.data.text.words import UNKNOWN
from retinacast.settings import resolve
from tests.caption_tables import write_caption_table
from tests.tiny_gpt2 import write_tiny_gpt2


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return read_captions(write_caption_table(tmp_path_factory.mktemp("table"))).records


@pytest.mark.parametrize(("letters_only", "exact"), [(True, 1), (False, 0)])
def test_a_model_that_has_only_letters_can_get_full_marks(letters_only, exact):
    row = {
        "reference": "A 67-year-old man, C/D 0.7.",
        "caption": "A year old man c d.",
        "patient_id": "1",
        "path": "",
    }
    scores = score(pd.DataFrame([row | {"letters_only": letters_only}]))
    assert scores.estimates["exact_match"].value == exact


def test_it_keeps_one_patients_words_and_says_so(examples, capsys):
    examples = [replace(examples[0], description="Mrs Wexirk, Mrs Wexirk"), *examples[1:]]
    data = CaptionDatasets(examples, resolve("captioner", "paper", keyword_encoder="bag-of-words"))
    assert "wexirk" in data.lexicon.words and "will hold training text" in capsys.readouterr().err


@pytest.mark.parametrize("encoder", ["bag-of-words", "gpt2"])
def test_keywords_seen_once_are_all_the_unknown_word(examples, encoder, tmp_path):
    examples = [replace(examples[0], keywords="naevus, red"), *examples[1:]]
    settings = resolve("captioner", "paper", keyword_encoder=encoder, gpt2_weights=write_tiny_gpt2(tmp_path))
    tokens = CaptionDatasets(examples, settings).lexicon.tokenizer.tokens
    assert tokens("naevus") == tokens("zebra") != tokens("red") != tokens("drusen")
    assert encoder == "gpt2" or tokens("naevus") == [UNKNOWN]
