"""The `paper` preset treats text as Section 4.2 of the paper does."""

from dataclasses import replace

import pytest

from retinacast.captioning import Caption, Captioner
from retinacast.captioning.training import CaptionDatasets
from retinacast.data.sources import read_captions
from retinacast.data.text.descriptions import description_words, write_description
from retinacast.data.text.vocabulary import UNKNOWN
from retinacast.experiments.sweeps.caption_scoring import caption_scores
from retinacast.experiments.sweeps.jobs import Scoring
from retinacast.settings import resolve
from tests.caption_tables import write_caption_table
from tests.tiny_gpt2 import write_tiny_gpt2


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return read_captions(write_caption_table(tmp_path_factory.mktemp("table"))).records


def test_a_perfect_model_gets_full_marks(examples, monkeypatch):
    monkeypatch.setenv("PATH", "")  # For Java's METEOR is slow to start.
    settings = resolve("captioner", "paper")
    examples = [
        replace(e, description=f"A 67-year-old man, C/D 0.7. {e.description}", age=None) for e in examples
    ]

    class Perfect(Captioner):
        def describe(self, examples, beams):
            texts = (write_description(description_words(e, settings), e, settings) for e in examples)
            return [Caption("", "", text, 1) for text in texts]

    scores = caption_scores(Perfect(None, settings, None), examples, Scoring("captions", 1))["scores"]
    assert [scores[name]["value"] for name in ("bleu_4", "sentence_bleu_4", "exact_match")] == [1, 1, 1]


@pytest.mark.parametrize("encoder", ["bag-of-words", "gpt2"])
def test_keywords_seen_once_are_all_the_unknown_word(examples, encoder, tmp_path):
    examples = [replace(examples[0], keywords="naevus, red"), *examples[1:]]
    settings = resolve("captioner", "paper", keyword_encoder=encoder, gpt2_weights=write_tiny_gpt2(tmp_path))
    tokens = CaptionDatasets(examples, settings).lexicon.tokenizer.tokens
    assert tokens("naevus") == tokens("zebra") != tokens("red") != tokens("drusen")
    assert encoder == "gpt2" or tokens("naevus") == [UNKNOWN]
