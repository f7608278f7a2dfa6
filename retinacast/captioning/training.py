"""Training a captioner on photographs, keywords and descriptions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
from tokenizers import Tokenizer

from retinacast.captioning import Captioner
from retinacast.console import remark
from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.records import CaptionExample, Split
from retinacast.data.tables.table import counted, some
from retinacast.data.text.descriptions import description_words
from retinacast.data.text.glove import WHERE_TO_GET, read_glove
from retinacast.data.text.keywords import KeywordTokenizer, keyword_words
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.vocabulary import Vocabulary
from retinacast.errors import InputError
from retinacast.models.captioner import build_captioner, training_view
from retinacast.models.gpt2_files import read_gpt2_tokenizer
from retinacast.runs import Trained
from retinacast.settings import CaptionerSettings
from retinacast.training.devices import strategy_for
from retinacast.training.fit import fit


class WordCrossEntropy(keras.losses.Loss):
    """The terms of Eq. 8, one for each word. `CaptionExamples` weighs them."""

    def call(self, next_words: Any, log_likelihoods: Any) -> Any:
        return -log_likelihoods


def train_captioner(
    examples: Sequence[CaptionExample], settings: CaptionerSettings, checkpoint: Path | None = None
) -> Trained:
    """Fit on the training examples, which alone give the vocabulary. Validation chooses the epoch."""
    train, validation = (_with_words(examples, split, settings) for split in ("train", "validation"))
    settings = _without_idle_encoder(train, settings)
    with strategy_for(settings).scope():
        captioner = _untrained(train, settings)
    if settings.standardize:
        _standardize(captioner, train)

    learner = training_view(captioner.model)
    taught, checked = (_examples(captioner, learner, part) for part in (train, validation))
    if cut := sum(len(words) > settings.max_words for words in taught.descriptions):
        remark(f"Note: max_words cuts {counted(cut, 'training description')} at {settings.max_words} words.")
    repeats = max(1, math.ceil(settings.min_epoch_examples / len(train)))
    taught = replace(taught, hide_keywords=settings.hide_keywords, repeats=repeats)
    history = fit(learner, WordCrossEntropy(), taught, checked, settings, checkpoint)
    facts = {"keyword_encoder": settings.keyword_encoder}
    return Trained(captioner.model, history, facts, captioner.lexicon.to_files())


def _with_words(
    examples: Sequence[CaptionExample], split: Split, settings: CaptionerSettings
) -> list[CaptionExample]:
    part = {e: bool(description_words(e, settings)) for e in examples if e.split == split}
    if not any(part.values()):
        raise InputError(f"No description of the {split} split has a word in it.")
    if wordless := [
        e.photograph.origin or str(e.photograph.path) for e, usable in part.items() if not usable
    ]:
        remark(f"Note: Left out {counted(len(wordless), 'description')} with no word: {some(wordless)}.")
    return [example for example in examples if part.get(example)]


def _without_idle_encoder(train: Sequence[CaptionExample], settings: CaptionerSettings) -> CaptionerSettings:
    """With no keywords to learn from, GPT-2 would only cost a download and half a gigabyte in the run."""
    if settings.keyword_encoder == "none" or any(keyword_words(e.keywords, settings.text) for e in train):
        return settings
    if settings.image_encoder == "none":
        raise InputError("No training row has keywords and image_encoder is none, so the model has no input.")
    remark("Note: No training row has keywords, so the model will describe from the photograph alone.")
    return settings.model_copy(update={"keyword_encoder": "none"})


def _untrained(train: Sequence[CaptionExample], settings: CaptionerSettings) -> Captioner:
    words = Vocabulary.count((description_words(e, settings) for e in train), settings.min_word_count)
    if not any(character.isalnum() for word in words.words for character in word):
        raise InputError(
            f"No word stands {settings.min_word_count} times in the training descriptions. "
            "Add rows, or lower min_word_count."
        )
    keywords = Vocabulary.count(keyword_words(e.keywords, settings.text) for e in train)
    pieces: Vocabulary | Tokenizer = keywords
    glove_vectors = None
    if settings.pretrained_gpt2:
        pieces = Tokenizer.from_str(read_gpt2_tokenizer(settings.gpt2_weights))
    elif settings.keyword_encoder == "glove":
        pieces, glove_vectors = _glove(keywords, settings)
    tokenizer = KeywordTokenizer(pieces, settings.text, settings.max_keyword_tokens)

    keras.utils.set_random_seed(settings.seed)
    size = len(pieces) if isinstance(pieces, Vocabulary) else pieces.get_vocab_size()
    model = build_captioner(settings, len(words), size, glove_vectors)
    if settings.pretrained_gpt2:
        _check_gpt2_fits(model, size, settings)
    lexicon = Lexicon(words, keywords, None if settings.keyword_encoder == "none" else tokenizer)
    return Captioner(model, settings, lexicon)


def _check_gpt2_fits(model: keras.Model, tokens: int, settings: CaptionerSettings) -> None:
    embedding = model.get_layer("keyword_encoder").get_layer("gpt2").get_layer("embedding")
    if tokens > embedding.vocabulary_size:
        raise InputError(
            f"The tokenizer of {settings.gpt2_weights} has {tokens} tokens, but its weights have vectors "
            f"for {embedding.vocabulary_size}."
        )
    if settings.max_keyword_tokens >= embedding.positions:
        raise InputError(
            f"With {settings.gpt2_weights}, max_keyword_tokens must be under {embedding.positions}."
        )


def _glove(keywords: Vocabulary, settings: CaptionerSettings) -> tuple[Vocabulary, np.ndarray]:
    if not settings.glove_file:
        raise InputError(f"The keyword encoder glove needs the setting glove_file. {WHERE_TO_GET}.")
    known, vectors = read_glove(Path(settings.glove_file).expanduser(), keywords)
    missing = [word for word in keywords.words if word not in known]
    if len(missing) == len(keywords.words):
        raise InputError(f"{settings.glove_file} has a vector for none of the training keywords.")
    if missing:
        remark(f"Note: GloVe has no vector for {counted(len(missing), 'keyword')}: {some(missing)}.")
    return known, vectors


def _standardize(captioner: Captioner, train: Sequence[CaptionExample]) -> None:
    """Only pretrained features need it: counts are on one scale, and a new encoder learns its own."""
    settings, fusion = captioner.settings, captioner.model.get_layer("fusion")
    if settings.image_encoder not in ("multiscale", "none"):
        fusion.get_layer("image_scaling").adapt(captioner.image_features(train))
    if settings.pretrained_gpt2 or settings.keyword_encoder == "glove":
        fusion.get_layer("keyword_scaling").adapt(captioner.keyword_features([e.keywords for e in train]))


def _examples(captioner: Captioner, learner: keras.Model, part: Sequence[CaptionExample]) -> CaptionExamples:
    """What the learner takes: a frozen encoder's features, or else pixels and tokens."""
    settings, lexicon = captioner.settings, captioner.lexicon
    images, keywords, strings = {}, {}, [*(example.keywords for example in part), ""]
    if "image_features" in learner.input:
        images["image_features"] = captioner.image_features(part)
    views = captioner.prepared(part) if "images" in learner.input else ()
    if "keyword_features" in learner.input:
        keywords["keyword_features"] = captioner.keyword_features(strings)
    elif lexicon.tokenizer is not None:
        keywords = lexicon.tokenizer.batch(strings)
    descriptions = [lexicon.words.encode(description_words(example, settings)) for example in part]
    return CaptionExamples(descriptions, settings.max_words, images, keywords, views=views)
